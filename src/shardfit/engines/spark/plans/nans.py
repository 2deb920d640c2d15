"""Filters that keep a NaN only if Spark does not skip its row group, as statistics overlook NaN.

Spark and `may_hold` skip alike under plain limits. Under any other test, Spark must decide.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardfit.data.query.computation import Computation, joined
from shardfit.data.query.operations import COMPARISONS
from shardfit.data.query.skipping import Extremes, as_limit, is_nan, may_hold
from shardfit.engines.spark.plans.plan import literal

_TESTS = {*COMPARISONS, "In", "EqualNullSafe"}


def refusing_doubtful_nans(condition: Computation, extremes: Extremes) -> Computation:
    """It raises `UnprovedError` on a row that is kept only by such a test of a NaN."""
    limits = list(filter(_is_of_limits, condition.conjuncts))
    others = [part for part in condition.conjuncts if part not in limits]
    surely = [
        sure
        for part in others
        if (sure := _unknown_at_nan(part)) is not part and not _spares_every_group(part, extremes)
    ]
    if not surely:
        return condition
    both = joined("And", others), joined("And", surely)
    return joined("And", [*limits, Computation("RefusingNaN", pa.bool_(), both)])


def _is_of_limits(node: Computation) -> bool:
    if node.function in ("And", "Or"):
        return all(map(_is_of_limits, node.arguments))
    return (limit := as_limit(node)) is not None and not is_nan(limit[1])


def _unknown_at_nan(node: Computation) -> Computation:
    """With null for each test of a stored NaN against constants. The same node if it has none."""
    if node.function in ("And", "Or", "Not"):
        arguments = tuple(map(_unknown_at_nan, node.arguments))
        return node if arguments == node.arguments else replace(node, arguments=arguments)
    for side in node.arguments if node.function in _TESTS and len(node.columns) == 1 else ():
        stored = side.arguments[0] if side.function == "Cast" else side
        if stored.function == "Column" and pa.types.is_floating(stored.type):
            at_nan = Computation("IsNaN", pa.bool_(), (stored,))
            return Computation("CaseWhen", pa.bool_(), (at_nan, literal(None, pa.bool_()), node))
    return node


def _spares_every_group(node: Computation, extremes: Extremes) -> bool:
    """Under `x != constant`, Spark skips only the groups that seem to hold nothing else."""
    equal = node.arguments[0]
    if node.function != "Not" or equal.function != "EqualTo" or not _is_of_limits(equal):
        return False
    sides = [replace(equal, function=side) for side in ("LessThan", "GreaterThan")]
    return bool(np.all(may_hold(joined("Or", sides), extremes)))
