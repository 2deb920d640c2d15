"""A filter or a computed column as a tree of plain data, and its value on a batch of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.data.hive import repeated
from shardfit.data.query.operations import COMPARISONS, OPERATIONS, ROUNDED, Values
from shardfit.errors import DataError
from shardfit.formula.columns import as_numbers, value_type
from shardfit.formula.expressions import columns_of, evaluate_numbers

_NEAR = 1e-12  # Far more than the last bit of a logarithm can grow to.
_BY_LEVEL = {*COMPARISONS, "In"}
_WITH_SCALARS = {*_BY_LEVEL, "Add", "Subtract", "Multiply", "Divide", "TryDivide"}


class UnprovedError(DataError):
    """Spark might give other rows or values than shardfit would. The message says why."""


@dataclass(frozen=True, eq=False)
class Computation:
    """`function` is one of `OPERATIONS`, or one that `_evaluate` names.

    `value` is a column's name, a literal, a formula's expression, or an operation's last argument.
    """

    function: str
    type: pa.DataType
    arguments: tuple["Computation", ...] = ()
    value: Any = None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        if self.function == "Column":
            return (self.value,)
        return tuple(dict.fromkeys(name for each in self.arguments for name in each.columns))

    @cached_property
    def size(self) -> int:
        return 1 + sum(each.size for each in self.arguments)

    @cached_property
    def is_rounded(self) -> bool:
        is_float = pa.types.is_floating(self.type)
        return self.function in ROUNDED or (is_float and any(a.is_rounded for a in self.arguments))

    @property
    def conjuncts(self) -> tuple["Computation", ...]:
        return self.arguments if self.function == "And" else (self,)

    def __call__(self, rows: pa.RecordBatch) -> pa.Array:
        try:
            return _array(self, rows)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise UnprovedError(
                f"The plan meets a case that only Spark decides ({error})."
            ) from None

    def holds(self, rows: pa.RecordBatch) -> Any:
        """Where a condition is true, and so neither false nor null."""
        values = self(rows)
        known = values.fill_null(False) if values.null_count else values
        # NumPy unpacks bits ten times as fast as Arrow.
        bits = np.unpackbits(np.frombuffer(known.buffers()[1] or b"", np.uint8), bitorder="little")
        return bits[known.offset : known.offset + len(known)].view(bool)


def joined(function: str, conditions: list[Computation]) -> Computation:
    """`And` or `Or` over any number of conditions, without nesting."""
    flat = [c for one in conditions for c in (one.arguments if one.function == function else [one])]
    return flat[0] if len(flat) == 1 else Computation(function, pa.bool_(), tuple(flat))


def _array(node: Computation, rows: pa.RecordBatch) -> pa.Array:
    values = _evaluate(node, rows)
    return repeated(values, rows.num_rows) if isinstance(values, pa.Scalar) else values


def _plain(values: Values) -> Values:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _evaluate(node: Computation, rows: pa.RecordBatch) -> Values:
    function, arguments = node.function, node.arguments
    if function == "Literal":
        return node.value
    if function == "Column":  # Files may store it in a narrower type. A null type asks for none.
        values = rows.column(node.value)
        is_alike = node.type in (value_type(values.type), pa.null())
        return values if is_alike else values.cast(node.type)
    if function == "Formula":
        values = (_array(argument, rows) for argument in arguments)
        columns = dict(zip(columns_of(node.value), values, strict=True))
        numbers = np.broadcast_to(evaluate_numbers(node.value, columns, {}), rows.num_rows)
        return pa.array(numbers != 0, mask=np.isnan(numbers))
    if function in ("And", "Or", "Coalesce", "CaseWhen"):
        return _in_turn(node, rows)
    last = () if node.value is None else (node.value,)
    if function not in _WITH_SCALARS:
        return OPERATIONS[function](*(_plain(_array(a, rows)) for a in arguments), *last)
    first, *others = _array(arguments[0], rows), *(_evaluate(a, rows) for a in arguments[1:])
    if function not in _BY_LEVEL:
        return OPERATIONS[function](*map(_plain, (first, *others)), *last)
    if pa.types.is_dictionary(first.type) and all(isinstance(o, pa.Scalar) for o in others):
        return OPERATIONS[function](first.dictionary, *others, *last).take(first.indices)
    if any(each.is_rounded for each in arguments):
        _refuse_ties(node, first, _array(arguments[1], rows))
    return OPERATIONS[function](*map(_plain, (first, *others)), *last)


def _refuse_ties(comparison: Computation, a: pa.Array, b: pa.Array) -> None:
    """The last bit must not decide. A logarithm that is 0 is exact everywhere."""
    left, right = as_numbers(a), as_numbers(b)
    with np.errstate(all="ignore"):
        is_near = np.abs(left - right) < _NEAR * np.maximum(1, np.abs(left))
    if all(each.function.startswith("Log") or not each.is_rounded for each in comparison.arguments):
        is_near &= (left != 0) | (right != 0)
    if is_near.any():
        raise pa.ArrowInvalid("a comparison that rounding could turn")


def _in_turn(node: Computation, rows: pa.RecordBatch) -> pa.Array:
    """Spark computes a later argument only for the rows that the earlier ones leave open."""

    def value(argument: Computation, is_open: Any) -> pa.Array:
        try:
            return _plain(_array(argument, rows))
        except pa.ArrowInvalid:
            others_null = pa.array(np.arange(rows.num_rows), mask=~np.asarray(is_open()))
            return _plain(_array(argument, rows.take(others_null)))

    first, *later = node.arguments
    if node.function == "CaseWhen":  # Conditions and their values by turns, and then the default.
        result, left = pa.nulls(rows.num_rows, node.type), pa.repeat(True, rows.num_rows)
        for condition, chosen in zip(node.arguments[:-1:2], node.arguments[1::2], strict=True):
            here = pc.and_(left, value(condition, lambda: left).fill_null(False))  # noqa: B023
            result = pc.if_else(here, value(chosen, lambda: here), result)  # noqa: B023
            left = pc.and_not(left, here)
        return pc.if_else(left, value(node.arguments[-1], lambda: left), result)
    combine, is_open = _COMBINED[node.function]
    result = _plain(_array(first, rows))
    for argument in later:
        result = combine(result, value(argument, lambda: is_open(result)))  # noqa: B023
    return result


_COMBINED = {
    "And": (pc.and_kleene, lambda so_far: so_far.fill_null(True)),
    "Or": (pc.or_kleene, lambda so_far: pc.invert(so_far.fill_null(False))),
    "Coalesce": (pc.coalesce, pc.is_null),
}
