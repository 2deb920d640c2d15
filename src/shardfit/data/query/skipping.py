"""Finding the files and row groups that cannot hold a row for which a condition is true."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.data.query.computation import Computation
from shardfit.data.scan import Scan
from shardfit.formula.expressions import Call, Column, Constant
from shardfit.numerics import Array

# A column's least and greatest value in each row group; null where they are not known.
Extremes = Callable[[str], tuple[pa.Array, pa.Array]]

_SYMBOLS = {
    "EqualTo": "==",
    "LessThan": "<",
    "LessThanOrEqual": "<=",
    "GreaterThan": ">",
    "GreaterThanOrEqual": ">=",
}
_NAMES = {symbol: name for name, symbol in _SYMBOLS.items()}
_MIRRORED = str.maketrans("<>", "><")


def as_limit(node: Computation) -> tuple[str, Computation | Constant] | None:
    """If this is `column symbol constant`, or its mirror image, the symbol and the constant."""
    is_stored = all(each.function == "Column" for each in node.arguments)
    if isinstance(call := node.value, Call) and call.function in _NAMES and is_stored:
        symbol, sides = call.function, list(call.arguments)
        kinds = [{Column: "Column", Constant: "Literal"}.get(type(side)) for side in sides]
    elif node.function in _SYMBOLS:
        symbol, sides = _SYMBOLS[node.function], list(node.arguments)  # type: ignore[arg-type]
        kinds = [side.function for side in node.arguments]
    else:
        return None
    if kinds == ["Literal", "Column"]:
        return symbol.translate(_MIRRORED), sides[0]  # type: ignore[return-value]
    return (symbol, sides[1]) if kinds == ["Column", "Literal"] else None  # type: ignore[return-value]


def may_hold(node: Computation, extremes: Extremes) -> Array | bool:
    """For each row group, or for all of them."""
    if node.function in ("And", "Or"):
        combine = np.logical_and if node.function == "And" else np.logical_or
        return functools.reduce(combine, (may_hold(each, extremes) for each in node.arguments))
    if (limit := as_limit(node)) is None or is_nan(limit[1]):
        return True
    (name,), (symbol, constant) = node.columns, limit
    low, high = extremes(name)
    tests = {"<": [(symbol, low)], ">": [(symbol, high)], "=": [("<=", low), (">=", high)]}
    results = (
        _compared(node, test, constant)(pa.record_batch([values], [name]))
        for test, values in tests[symbol[0]]
    )
    return np.all([np.asarray(result.fill_null(True)) for result in results], axis=0)


def is_nan(constant: Computation | Constant) -> bool:
    is_float = isinstance(constant, Computation) and pa.types.is_floating(constant.type)
    return is_float and bool(pc.is_nan(constant.value).as_py())


def _compared(node: Computation, symbol: str, constant: Computation | Constant) -> Computation:
    if isinstance(constant, Constant):
        column = next(side for side in node.value.arguments if side is not constant)
        return replace(node, value=Call(symbol, (column, constant)))
    column = next(side for side in node.arguments if side is not constant)
    return replace(node, function=_NAMES[symbol], arguments=(column, constant))


def without_other_folders(
    scan: Scan, condition: Computation, by_file: Mapping[str, pa.Array]
) -> Scan:
    """`by_file` has the partition columns, one value for each file."""
    kept = np.ones(len(scan.files), bool)
    for part in condition.conjuncts:
        if part.columns and by_file.keys() >= set(part.columns):
            kept &= part.holds(pa.RecordBatch.from_pydict(dict(by_file)))[: len(kept)]
    return scan.keeping(np.flatnonzero(kept).tolist() or [0])  # One file still gives the types.
