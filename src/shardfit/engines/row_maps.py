"""Functions that compute new columns from old ones, and the schema of their result."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from shardfit.data.csv.source import CsvSource
from shardfit.data.source import Source
from shardfit.engines.local.threads import in_threads
from shardfit.numerics import Array
from shardfit.sql.dialects import SqlDialect
from shardfit.sql.program import Program


class RowMap(Protocol):
    """Plain data that computes new columns of floats from some old ones, row by row.

    If it has `labels`, an Arrow array, its floats are places in that, and users get the labels.
    If it has `least_rows`, calls are dear, and a frame in memory comes in batches that long.
    """

    @property
    def columns(self) -> Sequence[str]: ...

    @property
    def outputs(self) -> Sequence[str]: ...

    def __call__(self, columns: Mapping[str, pa.Array], rows: int) -> Array:
        """One row of the array for each output, with NaN for null."""


@runtime_checkable
class SqlRowMap(RowMap, Protocol):
    """One that Spark may compute by itself."""

    def in_sql(self, sql: Program, fields: Mapping[str, pa.Field]) -> Sequence[str]:
        """The outputs, given each column's name and type there. May raise InexpressibleError."""


def labels_of(function: RowMap) -> pa.Array | None:
    return getattr(function, "labels", None)


def output_type(function: RowMap) -> pa.DataType:
    labels = labels_of(function)
    return pa.float64() if labels is None else labels.type


def as_arrays(function: RowMap, outputs: Array) -> list[pa.Array]:
    arrays, labels = [pa.array(each, from_pandas=True) for each in outputs], labels_of(function)
    return arrays if labels is None else [labels.take(at.cast(pa.int32())) for at in arrays]


def label_in_sql(dialect: SqlDialect, place: str, labels: pa.Array) -> str:
    def literal(label: Any) -> str:
        if isinstance(label, datetime.date):
            return f"DATE '{label}'"
        if isinstance(label, int):
            return str(label) if isinstance(label, bool) else f"CAST({label} AS BIGINT)"
        return dialect.literal(label)

    whens = (f"WHEN {at} THEN {literal(label)}" for at, label in enumerate(labels.to_pylist()))
    return f"CASE {place} {' '.join(whens)} END"


def extended_schema(
    source: Source, function: RowMap, each: Callable[[Any, Any], list[Any]] = in_threads
) -> pa.Schema:
    """One type for each column, and then the outputs. For CSV that takes a pass, with `each`."""
    if isinstance(source, CsvSource):
        source.settle_types(function.columns, each)
    types = (source.field(name).type for name in source.names)
    plain = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types)
    outputs = ((name, output_type(function)) for name in function.outputs)
    return pa.schema([*zip(source.names, plain, strict=True), *outputs])
