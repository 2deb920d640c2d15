"""Small cells: levels, outcomes and columns that, alone or in pairs, hold only a few rows."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardfit.design.layout import Group
from shardfit.design.vetting import row_count
from shardfit.engines.sites.footprints import Footprint, examine, variables_of
from shardfit.engines.sites.policy import Policy, RefusalError
from shardfit.formula.expressions import Column
from shardfit.formula.transforms.statistics import AskMoments, Moments
from shardfit.numerics import Array
from shardfit.protocol.engine import Engine
from shardfit.protocol.request import Replies

_KEPT_VALUES = 8
_COMMON = 0.1  # A value that this share of the rows have can be guessed, and subtracted.
_NEGLIGIBLE = 1e-5  # Of a standard deviation: noise this small hides no row.


@dataclass
class ColumnProfile:
    moments: Moments
    frequent: Counter[float]  # The commonest values, and the extremes.

    def __iadd__(self, other: "ColumnProfile") -> "ColumnProfile":
        moments, counts = self.moments + other.moments, self.frequent + other.frequent
        kept = {*dict(counts.most_common(_KEPT_VALUES)), moments.low, moments.high}
        return ColumnProfile(moments, Counter({value: counts[value] for value in kept}))

    def baselines(self, min_rows: int) -> set[float]:
        """The values that a sum can be made to ignore, as `pmax(age, 97)` less 97 ignores 97."""
        (commonest, count), moments = self.frequent.most_common(1)[0], self.moments
        shared = {end for end in (moments.low, moments.high) if self.frequent[end] >= min_rows}
        return {0.0, *shared, *[commonest] * (count >= max(min_rows, _COMMON * moments.weight))}


@dataclass(frozen=True)
class _Subset:
    """The rows of a cell in which a column differs from a baseline."""

    cell: int
    column: int
    baseline: float
    slack: float
    words: str


def profiles(engine: Engine, footprint: Footprint) -> dict[Group, ColumnProfile]:
    """Of each numeric column of the unfolded design."""
    layout = footprint.unfolded.layout
    groups = {str(g.columns[0]): g for g in layout.groups if g.numbers and not g.factors}
    found = examine(engine, functools.partial(_profile, footprint, list(groups)), layout.width)
    return {group: found[column] for column, group in groups.items()}


def _profile(footprint: Footprint, columns: list[str], batch: pa.RecordBatch) -> Replies:
    matrix, found = footprint.block(batch, unfolded=True).matrix(), Replies()
    for column in columns:
        values, counts = np.unique(matrix[:, int(column)], return_counts=True)
        kept = [*np.argsort(counts)[-_KEPT_VALUES:], 0, -1] if len(values) else []
        frequent = Counter(dict(zip(values[kept].tolist(), counts[kept].tolist(), strict=True)))
        found[column] = ColumnProfile(AskMoments().of(values, 1.0 * counts), frequent)
    return found


def refuse_small_cells(
    engine: Engine, footprint: Footprint, numeric: dict[Group, ColumnProfile], policy: Policy
) -> None:
    """A cross-product holds a sum for each pair of columns, and so for each pair of cells."""
    subsets = list(_subsets(footprint, numeric, policy))
    counts = examine(engine, functools.partial(_pair_counts, footprint, subsets), len(subsets))
    of_column = variables_of(footprint.unfolded.layout)
    variables = [(*of_column[s.cell], *of_column[s.column]) for s in subsets]
    is_outcome = np.array([footprint.is_outcome(names) for names in variables])
    least = np.where(is_outcome, policy.least_events, policy.min_rows)
    limits = np.where(is_outcome[:, None] | is_outcome, policy.least_events, policy.min_rows)
    is_small = (counts.diagonal() > 0) & (counts.diagonal() < least)
    pairs = np.triu((counts > 0) & (counts < limits) & ~is_small & ~is_small[:, None])
    cells = [[i] for i in np.flatnonzero(is_small)] + np.argwhere(pairs).tolist()
    findings = [
        f"{row_count(int(counts[cell[0], cell[-1]]))} "
        f"where {' and '.join(subsets[i].words for i in cell)}"
        for cell in cells
    ]
    # The response is named only if it is at fault alone, since it can seldom be coarsened.
    blamed = [[i for i in cell if not is_outcome[i]] or cell for cell in cells]
    names = [name for cell in blamed for i in cell for name in variables[i]]
    keys = {"min_events" if is_outcome[cell].any() else "min_rows" for cell in cells}
    for group, count in _third_values(footprint, numeric, policy):
        names += of_column[group.columns[0]]
        findings.append(
            f"{row_count(round(count))} where `{names[-1]}` has neither of its two usual values"
        )
        keys.add("min_rows")
    if findings:
        raise RefusalError(
            f"Some sums would rest on too few rows (the policy's {' and '.join(sorted(keys))}):",
            names,
            list(dict.fromkeys(findings)),
        )


def _subsets(
    footprint: Footprint, numeric: dict[Group, ColumnProfile], policy: Policy
) -> Iterator[_Subset]:
    layout = footprint.unfolded.layout
    plain = {frozenset(group.numbers): group for group in numeric}
    dummies = {g.levels_of(c): at for g in layout.groups if not g.numbers for c, at in g.cells()}
    for group in layout.groups:
        for cell, _ in group.cells():
            levels, dummy = sorted(group.levels_of(cell)), dummies[group.levels_of(cell)]
            words = [f"`{name}` is `{layout.levels[name][code]}`" for name, code in levels]
            if not group.numbers:
                yield _Subset(dummy, 0, 0.0, 0.0, " and ".join(words) or "any row is used")
                continue
            alone = plain[frozenset(group.numbers)]
            profile, column = numeric[alone], int(alone.columns[0])
            slack = _NEGLIGIBLE * np.sqrt(profile.moments.squares / profile.moments.weight)
            for value in sorted(profile.baselines(policy.min_rows)):
                differs = f"`{layout.names[column]}` is not {value:g}"
                yield _Subset(dummy, column, value, slack, " and ".join([*words, differs]))


def _pair_counts(footprint: Footprint, subsets: list[_Subset], batch: pa.RecordBatch) -> Array:
    columns = footprint.block(batch, unfolded=True).matrix().T.copy()
    members = np.empty((len(subsets), columns.shape[1]), np.float32)
    for row, s in zip(members, subsets, strict=True):
        row[:] = (columns[s.cell] != 0) & (np.abs(columns[s.column] - s.baseline) > s.slack)
    return np.asarray(members @ members.T, float)


def _third_values(
    footprint: Footprint, numeric: dict[Group, ColumnProfile], policy: Policy
) -> Iterator[tuple[Group, float]]:
    """Squares less sums cancel two values, so a formula could hide a row among 0s and 1s."""
    computed = {v.name for v in footprint.inputs.variables if not isinstance(v.expression, Column)}
    for group, profile in numeric.items():
        others = profile.moments.weight - sum(n for _, n in profile.frequent.most_common(2))
        if 0 < others < policy.min_rows and computed & {name for name, _ in group.numbers}:
            yield group, others
