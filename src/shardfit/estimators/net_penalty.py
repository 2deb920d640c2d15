"""The elastic net's objective, and proximal Newton steps on it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from shardfit.estimators.problem import Problem
from shardfit.numerics import Array
from shardfit.numerics.lasso import lasso_minimum
from shardfit.numerics.newton import Point
from shardfit.requests.derivatives import Derivatives, Slopes
from shardfit.requests.objective import Space

_DAMPING = 1e-9  # Keeps rounding from driving steps among collinear columns. It moves no optimum.


@dataclass(frozen=True, eq=False)
class NetPenalty:
    """Its points hold the formula's own coefficients, on which the penalty falls.

    Only the intercept, which is free, stays that of the centred columns: that keeps their accuracy.
    """

    space: Space
    l1_ratio: float
    penalised: Array
    from_design: sparse.csr_matrix
    to_design: sparse.csr_matrix

    @classmethod
    def of(cls, problem: Problem, l1_ratio: float) -> "NetPenalty":
        layout = problem.centers.layout
        penalised = np.arange(layout.width) != layout.intercept
        matrix = sparse.diags(1.0 * penalised) @ problem.centers.design.basis.to_formula(layout)
        matrix = (matrix + sparse.diags(1.0 * ~penalised)).tocsc()
        inverse = sparse.csr_matrix(spsolve(matrix, sparse.identity(layout.width, format="csc")))
        return cls(problem.space, l1_ratio, penalised, matrix.tocsr(), inverse)

    def point(self, position: Array, slopes: Slopes, strength: float, damped: bool) -> Point:
        """`strength` is alpha times the weight of the rows that `slopes` sums over."""
        lasso = strength * self.l1_ratio * self.penalised
        ridge = strength * (1 - self.l1_ratio) * self.penalised
        loss = slopes.loss + lasso @ np.abs(position) + ridge @ position**2 / 2
        gradient = self.to_design.T @ slopes.gradient + ridge * position
        hessian = self.to_design.T @ (self.to_design.T @ slopes.hessian.matrix()).T
        hessian[np.diag_indices_from(hessian)] += ridge + damped * _DAMPING * hessian.diagonal()
        best = lasso_minimum(position, gradient, hessian, lasso) if np.isfinite(loss) else None
        if best is None:
            return Point(position, np.inf, gradient, hessian, 0 * position, np.inf)
        step, beta = best - position, self.to_design @ position
        change = self.space.change(self.to_design @ step, beta, slopes.loss, slopes.curvature)
        return Point(position, float(loss), gradient, hessian, step, change)


@dataclass(eq=False)
class NetObjective:
    """The penalised loss of the rows that `ask` reaches. It keeps their last reply."""

    penalty: NetPenalty
    ask: Callable[[Derivatives], Slopes]
    strength: float
    slopes: Slopes | None = None

    def __call__(self, position: Array) -> Point:
        penalty, family = self.penalty, self.penalty.space.family
        beta, collinear = penalty.to_design @ position, not penalty.space.free.all()
        self.slopes = self.ask(Derivatives(family, beta, measures=True))
        point = penalty.point(position, self.slopes, self.strength, collinear)
        if np.isfinite(self.slopes.loss) and not (np.isfinite(point.loss) or family.is_canonical):
            self.slopes = self.ask(Derivatives(family, beta, "expected", measures=True))
            return penalty.point(position, self.slopes, self.strength, collinear)
        return point
