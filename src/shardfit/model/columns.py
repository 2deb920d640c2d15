"""What an Arrow column means to a model: numbers, or codes into a list of levels."""

from collections.abc import Collection
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa

from shardfit.errors import DataError, suggestion
from shardfit.numerics import Array

Level = str | int | float | bool

_TEXT_TYPES = {"string", "large_string", "string_view"}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Kind(str, Enum):
    INTEGER = "integer"
    FLOAT = "float"
    BOOLEAN = "boolean"
    TEXT = "text"
    DATE = "date"
    TIMESTAMP = "timestamp"


def require_column(name: str, names: Collection[str], role: str | None = None) -> None:
    """`role` says who asks for the column, such as "weights" or "formula"."""
    if name not in names:
        asker = f" ({role})" if role else ""
        raise DataError(f"The data has no column `{name}`{asker}. {suggestion(name, names)}")


def kind_of(field: pa.Field) -> Kind:
    stored = _value_type(field.type)
    if pa.types.is_floating(stored) or pa.types.is_decimal(stored) or pa.types.is_null(stored):
        return Kind.FLOAT
    if pa.types.is_integer(stored):
        return Kind.INTEGER
    if pa.types.is_boolean(stored):
        return Kind.BOOLEAN
    if is_text(stored):
        return Kind.TEXT
    if pa.types.is_date(stored):
        return Kind.DATE
    if pa.types.is_timestamp(stored):
        return Kind.TIMESTAMP
    nested = "the nested type" if pa.types.is_nested(stored) else "the type"
    raise DataError(
        f"`{field.name}` has {nested} {stored}, which a model cannot use. Convert it to "
        "numbers, text, booleans, dates or timestamps, or leave it out."
    )


def is_text(stored: pa.DataType) -> bool:
    return str(_value_type(stored)) in _TEXT_TYPES


def as_numbers(values: pa.Array | Array) -> Array:
    """Float64 with NaN for null; it may be a read-only view of the input.

    As in R, dates count days and timestamps count seconds since 1970 UTC.
    """
    if isinstance(values, np.ndarray):
        return values.astype(np.float64, copy=False)
    stored = values.type
    if pa.types.is_floating(stored) or pa.types.is_integer(stored):
        return values.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    if values.null_count == len(values):
        return np.full(len(values), np.nan)
    if pa.types.is_dictionary(stored):
        return np.append(as_numbers(values.dictionary), np.nan)[_indices(values)]
    if pa.types.is_boolean(stored):
        return as_numbers(values.cast(pa.uint8()))
    if pa.types.is_decimal(stored):
        # Arrow's direct cast can miss by one unit in the last place; its text parser cannot.
        return as_numbers(values.cast(pa.string()).cast(pa.float64()))
    if pa.types.is_date(stored):
        return as_numbers(values.cast(pa.date32(), safe=False).cast(pa.int32()))
    if pa.types.is_timestamp(stored):
        return _seconds(values)
    raise DataError(f"Expected numbers but found {stored} values. Convert the column to numbers.")


def as_codes(values: pa.Array | Array, kind: Kind) -> tuple[Array, list[Level]]:
    """Codes into a list of distinct levels, some perhaps unused; -1 is null or NaN."""
    if isinstance(values, np.ndarray):
        values = pa.array(values)
    if not pa.types.is_dictionary(values.type):
        exact = is_text(values.type) or pa.types.is_integer(values.type)
        values = (values if exact else pa.array(as_numbers(values))).dictionary_encode()
    entries = _levels(values.dictionary, kind)
    levels = [level for level in dict.fromkeys(entries) if level is not None]
    codes = _indices(values)
    if len(levels) < len(entries):
        code_of = {level: code for code, level in enumerate(levels)}
        recoded = [-1 if entry is None else code_of[entry] for entry in entries]
        codes = np.array([*recoded, -1], dtype=np.int32)[codes]
    return codes, levels


def _value_type(stored: pa.DataType) -> pa.DataType:
    return stored.value_type if pa.types.is_dictionary(stored) else stored


def _indices(values: pa.DictionaryArray) -> Array:
    indices = values.indices.cast(pa.int32())
    return (indices.fill_null(-1) if indices.null_count else indices).to_numpy()


def _seconds(timestamps: pa.Array) -> Array:
    ticks = timestamps.cast(pa.int64())
    per_second = _TICKS_PER_SECOND[timestamps.type.unit]
    # Split first, so that an instant gives the same number in every unit.
    whole, rest = np.divmod(ticks.fill_null(0).to_numpy(), per_second)
    missing = ticks.is_null().to_numpy(zero_copy_only=False)
    return np.where(missing, np.nan, whole + rest / per_second)


def _levels(dictionary: pa.Array, kind: Kind) -> list[Any]:
    if is_text(dictionary.type):
        return dictionary.to_numpy(zero_copy_only=False).tolist()
    if kind is Kind.INTEGER and pa.types.is_integer(dictionary.type):
        return dictionary.to_pylist()
    numbers = as_numbers(dictionary).tolist()
    return [level_of(number, kind) if number == number else None for number in numbers]


def level_of(number: float, kind: Kind) -> Level:
    """The level that a number stands for in a column of this kind."""
    if kind is Kind.DATE:
        return str(np.datetime64(int(number), "D"))
    if kind is Kind.TIMESTAMP:
        return str(np.datetime64(round(number * 1e6), "us")).rstrip("0").rstrip(".")
    if kind is Kind.BOOLEAN and number in (0, 1):
        return bool(number)
    if kind is Kind.FLOAT:
        return number + 0.0  # Turns -0.0 into 0.0.
    plain = int(number) if number.is_integer() else number
    return str(plain) if kind is Kind.TEXT else plain
