"""Spark SQL's operations on Arrow values, by Catalyst's names.

Where Spark's answer depends on its settings, as an overflow's does, they raise `ArrowInvalid`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from shardfit.formula.columns import as_numbers

Values = Any  # An Arrow array, or a scalar for every row.


def is_nan(values: Values) -> Values:
    return pc.is_nan(values).fill_null(False) if types.is_floating(values.type) else False


def _equal(a: Values, b: Values) -> Values:
    """NaN equals itself."""
    if not types.is_floating(a.type) or _is_number(b):
        return pc.equal(a, b)
    return pc.or_(pc.equal(a, b), pc.and_(pc.is_nan(a), pc.is_nan(b)))


def _at_most(a: Values, b: Values) -> Values:
    """NaN is above every number."""
    if not types.is_floating(a.type) or _is_number(b):
        return pc.less_equal(a, b)
    return pc.or_(pc.less_equal(a, b), pc.is_nan(b))


def _is_number(values: Values) -> bool:
    return isinstance(values, pa.Scalar) and values.is_valid and not math.isnan(values.as_py())


def _among(values: Values, members: pa.Array) -> Values:
    """A miss is null if the list holds a null. Arrow tells apart zeros, and NaNs, by their bits."""
    is_float = types.is_floating(values.type)
    if is_float:
        values, members = (pc.add(each, pa.scalar(0, values.type)) for each in (values, members))
    found = pc.is_in(values, value_set=members.drop_null())
    if is_float and pc.any(pc.is_nan(members)).as_py():
        found = pc.or_(found, is_nan(values))
    return _only(pc.and_(pc.is_valid(values), found if members.null_count else True), found)


def _only(condition: Values, values: Values) -> Values:
    return pc.if_else(condition, values, pa.scalar(None, values.type))


def _dividing(operation: Callable[[Values, Values], Values], strict: bool) -> Callable[..., Values]:
    def divide(a: Values, b: Values) -> Values:
        if isinstance(b, pa.Scalar) and b.as_py():
            return operation(a, b)
        is_zero = pc.and_(pc.equal(b, pa.scalar(0, b.type)), pc.is_valid(a))
        if strict and pc.any(is_zero).as_py():
            raise pa.ArrowInvalid("division by zero")
        return operation(a, _only(pc.invert(is_zero), b))

    return divide


def _remainder(a: Values, b: Values) -> Values:
    """It has the sign of `a`, so the divisor's sign does not matter. -1 could overflow."""
    left, right = (each.fill_null(1).to_numpy() for each in (a, b))
    with np.errstate(all="ignore"):
        rest = np.fmod(left, np.where(right == -1, right.dtype.type(1), right))
    return _only(pc.and_(a.is_valid(), b.is_valid()), pa.array(rest, a.type))


def _logarithm(function: Callable[..., Any], above: float = 0.0) -> Callable[[Values], Values]:
    """NumPy's are several times quicker than Arrow's."""

    def logarithm(values: Values) -> Values:
        numbers = as_numbers(values)
        with np.errstate(all="ignore"):
            result = pa.array(function(numbers))
        if not values.null_count and not (numbers <= above).any():
            return result
        return _only(pc.invert(pc.less_equal(values, above)), result)

    return logarithm


def _power(a: Values, b: Values) -> Values:
    """Unlike C, Java has no power of 1 that is NaN or infinite."""
    is_undefined = pc.and_(pc.equal(pc.abs(a), 1.0), pc.invert(pc.is_finite(b)))
    return pc.if_else(is_undefined, math.nan, pc.power(a, b))


def cast(values: Values, kind: pa.DataType) -> Values:
    if types.is_floating(kind):
        if types.is_decimal(values.type):
            return _only(values.is_valid(), pa.array(as_numbers(values)))
        return values.cast(kind, safe=False)
    if types.is_floating(values.type):
        whole = pc.trunc(values.cast(pa.float64()))
        if pc.any(pc.invert(pc.less(pc.abs(whole), 2.0**63))).as_py():
            raise pa.ArrowInvalid("a number that is no integer")
        values = whole.cast(pa.int64(), safe=False)
    elif types.is_decimal(kind) and types.is_integer(values.type):
        values = values.cast(pa.decimal256(76, kind.scale))  # Arrow asks for room for any integer.
    return values.cast(kind)


def can_cast(source: pa.DataType, kind: pa.DataType) -> bool:
    """Whether `cast` gives what Spark does."""
    is_whole, is_number = (
        types.is_integer(source),
        types.is_floating(kind) or types.is_integer(kind),
    )
    if types.is_decimal(source):
        return kind == pa.float64() or (types.is_decimal(kind) and kind.scale >= source.scale)
    if is_whole or source == pa.bool_():
        return is_number or kind == pa.string() or (is_whole and types.is_decimal(kind))
    return bool(source == kind or (types.is_floating(source) and is_number))


_ln = _logarithm(np.log)
# These take a scalar on either side.
COMPARISONS: dict[str, Callable[..., Values]] = {
    "EqualTo": _equal,
    "LessThanOrEqual": _at_most,
    "GreaterThanOrEqual": lambda a, b: _at_most(b, a),
    "LessThan": lambda a, b: pc.invert(_at_most(b, a)),
    "GreaterThan": lambda a, b: pc.invert(_at_most(a, b)),
}
# Java's result may differ from these in the last bit.
ROUNDED: dict[str, Callable[..., Values]] = {
    "Log": _ln,
    "Log2": _logarithm(lambda x: np.log(x) / math.log(2)),
    "Log10": _logarithm(np.log10),
    "Log1p": _logarithm(np.log1p, -1.0),
    "Logarithm": lambda base, x: pc.divide(_ln(x), _strictly_nonzero(_ln(base))),
    "Exp": pc.exp,
    "Pow": _power,
}
OPERATIONS: dict[str, Callable[..., Values]] = {
    **COMPARISONS,
    **ROUNDED,
    "EqualNullSafe": lambda a, b: pc.coalesce(_equal(a, b), pc.and_(a.is_null(), b.is_null())),
    "In": _among,
    "IsNull": pc.is_null,
    "IsNotNull": pc.is_valid,
    "IsNaN": is_nan,
    "NaNvl": lambda a, b: pc.if_else(is_nan(a), b, a),
    "Not": pc.invert,
    "Add": pc.add_checked,
    "Subtract": pc.subtract_checked,
    "Multiply": pc.multiply_checked,
    "UnaryMinus": pc.negate_checked,
    "Abs": pc.abs_checked,
    "Sqrt": pc.sqrt,
    "Divide": _dividing(pc.divide, strict=True),
    "Remainder": _dividing(_remainder, strict=True),
    "TryDivide": _dividing(pc.divide, strict=False),
    "TryRemainder": _dividing(_remainder, strict=False),
    "AtLeastNNonNulls": lambda *given: _filled(*given),
    "Cast": cast,
    "RefusingNaN": lambda kept, surely: _refusing_nan(kept, surely),
}


def _strictly_nonzero(values: Values) -> Values:
    if pc.any(pc.equal(values, 0.0)).as_py():
        raise pa.ArrowInvalid("a logarithm to the base 1")
    return values


def _filled(*given: Any) -> Values:
    *columns, least = given
    counts = (pc.invert(values.is_null(nan_is_null=True)).cast(pa.int32()) for values in columns)
    return pc.greater_equal(functools.reduce(pc.add, counts), least)


def _refusing_nan(kept: Values, surely: Values) -> Values:
    """`surely` is true where the condition holds whatever a NaN is taken to be."""
    if pc.any(pc.and_not(kept, surely.fill_null(False))).as_py():
        raise pa.ArrowInvalid("a NaN that the filter keeps, unless Spark skips its row group")
    return kept
