"""A best fit on the edge of the family's range, such as a risk of 1 under the log link.

Each row whose response lies on the edge is a linear constraint on the coefficients. Few of them
bind, so they are fetched only when a step crosses them: a cutting-plane method (Kelley 1960).
"""

from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import spsolve

from shardfit.design.vetting import row_count
from shardfit.errors import listing
from shardfit.estimators.estimate import Edge
from shardfit.estimators.problem import Problem
from shardfit.numerics import Array
from shardfit.numerics.line_search import Point
from shardfit.numerics.linear import submatrix
from shardfit.numerics.quadratic import constrained_minimum
from shardfit.protocol.requests.derivatives import DerivativeSums
from shardfit.protocol.requests.edge import RowsAtEdge
from shardfit.protocol.solver import NewtonSolver

_MARGIN = 1e-10  # Of a usual linear predictor: far above its rounding, far below any precision.
_BINDING = 100  # A row within this many margins is on the edge.
_DAMPING = 1e-7  # A row on the edge may have no curvature. This moves no optimum.
_FEWEST_NAMED = 5  # The values of fewer rows would put single rows in a saved model.


class Boundary:
    """The constraints found so far, and steps that keep them."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._margin = _MARGIN * (
            abs(problem.null.constants()[0] + problem.null.mean_offset) or 1.0
        )
        self._normals, self._bounds = np.empty((0, len(problem.free))), np.empty(0)

    @property
    def width(self) -> float:
        """How near the edge a row must be to count as on it; 0 until some row has been."""
        return _BINDING * self._margin * bool(len(self._bounds))

    def fetch(self, beta: Array, within: float) -> float:
        """Learn the tightest constraints at `beta`, and count all the rows so near the edge."""
        if not self._problem.family.edge_means:
            return 0.0
        found = self._problem.centers.ask(RowsAtEdge(self._problem.family, beta, within))
        self._normals = np.vstack([self._normals, found.normals])
        self._bounds = np.append(self._bounds, found.bounds)
        return found.rows

    def point(self, solver: NewtonSolver, beta: Array, sums: DerivativeSums) -> Point:
        """The point with the best Newton step that breaks no known constraint."""
        point, free = solver.point_from(beta, sums), solver.free
        is_flat = bool(solver.family.edge_means) and point.change > 1 / _DAMPING
        if not ((self.width or is_flat) and np.isfinite(sums.loss)):
            return point
        normals = self._normals[:, free]
        row = abs(sums.curvature) / self._problem.centers.census.stored_rows or 1.0
        hessian = submatrix(point.information.matrix(), free)
        damping = np.abs(hessian.diagonal()) + row * solver.reach[free] ** 2
        room = self._bounds + self._margin - self._normals @ beta
        best = constrained_minimum(
            sums.gradient[free], hessian + np.diag(_DAMPING * damping), normals, room
        )
        if best is None:
            return replace(point, loss=np.inf)
        step = np.zeros(len(beta))
        step[free] = best
        change = solver.change(step, beta, sums.loss, sums.curvature)
        return replace(point, loss=sums.loss, step=step, change=change)

    def is_crossed_by(self, point: Point) -> bool:
        """Whether the step breaks constraints, which are then known."""
        return bool(self.fetch(point.target, self._margin / 2))

    def binding_rows(self, beta: Array) -> float:
        return self.fetch(beta, _BINDING * self._margin)

    def edge(self, beta: Array, rows: float) -> Edge:
        normals = self._normals[self._normals @ beta - self._bounds < self.width]
        means = self._problem.family.edge_means
        count = row_count(round(rows))
        shared = _shared_values(self._problem, normals, numbers=rows >= _FEWEST_NAMED)
        return Edge(
            normals,
            f"{count} {'have' if rows != 1 else 'has'} a fitted mean of "
            f"{' or '.join(f'{mean:g}' for mean in means)}" + f" ({shared})" * bool(shared),
        )


def _shared_values(problem: Problem, normals: Array, numbers: bool) -> str:
    """The levels in which the binding rows lie, and any number that they all share."""
    design = problem.centers.design
    layout, matrix = design.layout, design.to_formula()
    rows = np.reshape(spsolve(matrix.T.tocsc(), normals.T), (layout.width, -1)).T
    if len(layout.constant_columns):  # A normal is a row or its negative.
        rows = rows / rows[:, layout.constant_columns].sum(axis=1, keepdims=True)
    words = []
    for group in layout.groups:
        own = group.columns[group.columns >= 0]
        if len(group.factors) == 1 and not group.numbers:
            (name,), levels = group.factors, design.levels[group.factors[0]]
            cells = np.where(group.columns >= 0, np.abs(rows[:, group.columns]), 0.5).argmax(axis=1)
            if len(found := np.unique(cells)) < len(levels):
                words.append(f"`{name}` is {listing((levels[cell] for cell in found), 4)}")
        elif numbers and group.numbers and not group.factors and len(layout.constant_columns):
            values = rows[:, own[0]]
            if np.ptp(values) <= _MARGIN * problem.solver.reach[own[0]]:
                words.append(f"`{layout.names[own[0]]}` is {round(values[0], 9) + 0:.6g}")
    return "; ".join(words[:6])
