"""The well-conditioned coordinates in which fitting happens, and the way back."""

import functools
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from shardfit.model.layout import Group, Layout
from shardfit.numerics import Array
from shardfit.numerics.linear import cholesky, independent_columns, solve_factored, submatrix

# Mix the dense columns only if one has less than this share of its variation to itself.
_ILL_CONDITIONED = 1e-4
_RESOLVABLE = 1e-14
LEANING = 0.01  # A term that makes up this share of a combination matters to it.

Cell = frozenset[tuple[str, int]]


@dataclass(frozen=True, eq=False)
class Basis:
    """Blocks hold each column less its `shift`, and then the dense ones times `mixing`."""

    shift: Array
    mixing: Array | None = None  # Lower triangular, with a unit diagonal.

    @classmethod
    def centred(cls, layout: Layout, middles: Array) -> "Basis":
        """Centre the numbers of every group whose cells the model's factors already span."""
        spans = _Indicators(layout)
        shift = np.zeros(layout.width)
        for group in layout.groups:
            if group.numbers and all(spans.of(group, cell) for cell, _ in group.cells()):
                columns = group.columns[group.columns >= 0]
                shift[columns] = middles[columns]
        return cls(shift)

    def decorrelated(self, layout: Layout, gram: Array, noise: Array, wild: Array) -> "Basis":
        """Orthogonalise nearly collinear dense columns, such as a year and its square.

        A cross-product squares the condition number; after this, it is as accurate as a QR fit.
        A column may only seem spanned, for an outlier that it shares with a `wild` one.
        """
        dense = layout.dense_columns
        gram = gram[np.ix_(dense, dense)]
        free = independent_columns(gram, noise[dense], _RESOLVABLE)
        factor = cholesky(submatrix(gram, free))
        if factor is None:
            return self
        is_own = factor.diagonal() ** 2 > _ILL_CONDITIONED * gram.diagonal()[free]
        drowned = _drowned(gram, factor, free, wild[dense])
        if is_own.all() and not drowned:
            return self
        mixing, plain = np.eye(len(dense)), np.eye(len(factor))
        residuals = solve_triangular(factor / factor.diagonal(), plain, lower=True)
        # The others stay as they are, or an outlier's pull on their means would swamp them.
        mixing[np.ix_(free, free)] = np.where(is_own[:, None], plain, residuals)
        for row, fit in drowned.items():
            mixing[row] -= fit
        return Basis(self.shift, mixing)

    def to_formula(self, layout: Layout) -> sparse.csr_matrix:
        """The matrix that turns fitted coefficients into those of the formula's columns."""
        spans = _Indicators(layout)
        entries = [(column, column, 1.0) for column in range(layout.width)]
        for group in layout.groups:
            for cell, column in group.cells():
                if self.shift[column]:
                    span = spans.of(group, cell)
                    entries += [(at, column, -self.shift[column] * n) for at, n in span.items()]
        rows, columns, values = zip(*entries, strict=True) if entries else ((), (), ())
        shape = (layout.width, layout.width)
        matrix = sparse.csr_matrix((values, (rows, columns)), shape=shape)
        if self.mixing is None:
            return matrix
        mixed = sparse.coo_matrix(self.mixing.T - np.eye(len(self.mixing)))
        dense = layout.dense_columns
        return matrix + matrix @ sparse.csr_matrix(
            (mixed.data, (dense[mixed.row], dense[mixed.col])), shape=shape
        )


def _drowned(gram: Array, factor: Array, free: Array, wild: Array) -> dict[int, Array]:
    """The spanned columns that lean on a wild one, each with its regression on the earlier ones."""
    sizes, found = np.sqrt(gram.diagonal()), {}
    for row in np.flatnonzero(~free).tolist() if wild.any() else ():
        earlier, fit = np.flatnonzero(free[:row]), np.zeros(len(gram))
        fit[earlier] = solve_factored(factor[: len(earlier), : len(earlier)], gram[earlier, row])
        if wild[row] or (np.abs(fit) * sizes)[wild].max() > LEANING * sizes[row]:
            found[row] = fit
    return found


class _Indicators:
    """Writes the indicator of a cell as a sum of the design's dummy columns, where it can."""

    def __init__(self, layout: Layout) -> None:
        self._references = layout.references
        self._sizes = {f: n for g in layout.groups for f, n in zip(g.factors, g.sizes, strict=True)}
        self._plain = [group for group in layout.groups if not group.numbers]
        self._constant = layout.constant_columns.tolist()
        self._dense = set(layout.dense)
        self._known: dict[Cell, dict[int, int]] = {}

    def of(self, group: Group, cell: int) -> dict[int, int]:
        """What a shift of this column subtracts: from a dense row, a constant."""
        return self._span(frozenset() if group in self._dense else _levels_of(group, cell))

    @functools.cached_property
    def _dummies(self) -> dict[Cell, int]:
        return {_levels_of(g, cell): column for g in self._plain for cell, column in g.cells()}

    def _span(self, cell: Cell) -> dict[int, int]:
        if cell not in self._known:
            self._known[cell] = self._find(cell)
        return self._known[cell]

    def _find(self, cell: Cell) -> dict[int, int]:
        if not cell:
            return dict.fromkeys(self._constant, 1)
        if cell in self._dummies:
            return {self._dummies[cell]: 1}
        for factor, level in sorted(cell):
            if level == self._references[factor]:
                rest = cell - {(factor, level)}
                others = (other for other in range(self._sizes[factor]) if other != level)
                parts = [self._span(rest), *(self._span(rest | {(factor, k)}) for k in others)]
                if all(parts):
                    total = Counter(parts[0])
                    for part in parts[1:]:
                        total.subtract(part)
                    return dict(total)
        return {}


def _levels_of(group: Group, cell: int) -> Cell:
    levels = []
    for factor, size in zip(group.factors, group.sizes, strict=True):
        cell, level = divmod(cell, size)
        levels.append((factor, level))
    return frozenset(levels)
