"""Turns replies about derivatives into points for Newton's method, on a center or the driver."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from shardfit.families import Family
from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Point
from shardfit.numerics.newton import newton_step
from shardfit.protocol.codec import plain_data
from shardfit.protocol.requests.derivatives import (
    Curvature,
    Derivatives,
    DerivativeSums,
    FirstGuess,
    NormalEquations,
)

_RESOLUTION = 1e-5  # Of the linear predictor: its unit in a perfect fit, which has no noise.


@plain_data
@dataclass(frozen=True, eq=False)
class NewtonSolver:
    """Which parameters are fitted, and how to find and measure a step among them."""

    family: Family
    free: Array  # False for parameters that stay where they are.
    reach: Array  # The largest magnitude in each parameter's column.

    def change(self, step: Array, beta: Array, loss: float, curvature: float) -> float:
        """The most that one term of a step moves the linear predictor, free of any units.

        Unlike a mean over rows, this notices a rare level that is still on the move.
        """
        largest = float(np.abs(step * self.reach).max(initial=0.0))
        if self.family.link.unit_scale or not largest:
            return largest
        noise = np.sqrt(2 * abs(loss) / curvature) if curvature > 0 else 0.0
        size = np.abs(beta * self.reach).max()
        return largest / (max(noise, _RESOLUTION * size) or largest)

    def point(
        self, beta: Array, loss: float, gradient: Array, hessian: Information, curvature: float
    ) -> Point:
        """A point whose loss is infinite if no Newton step can be taken from it."""
        step = newton_step(gradient, hessian, self.free) if np.isfinite(loss) else None
        if step is None:
            return Point(beta, np.inf, gradient, hessian, np.zeros_like(beta), np.inf)
        with np.errstate(over="ignore"):  # Without curvature, a step is all but infinite.
            change = self.change(step, beta, loss, curvature)
        return Point(beta, loss, gradient, hessian, step, change)

    def point_from(self, beta: Array, sums: DerivativeSums) -> Point:
        hessian = sums.hessian.information()
        return self.point(beta, sums.loss, sums.gradient, hessian, sums.curvature)

    def first_guess(self, ask: Callable[[FirstGuess], NormalEquations]) -> Array | None:
        """The coefficients after the first step of R's `glm`, which needs none to start from."""
        if self.family.is_joint:
            return None
        equations = ask(FirstGuess(self.family))
        return newton_step(-equations.right, equations.gram.information(), self.free)

    def evaluate(
        self,
        ask: Callable[[Derivatives], DerivativeSums],
        beta: Array,
        point_from: Callable[[Array, DerivativeSums], Point] | None = None,
        fallback: Curvature = "steering",
    ) -> Point:
        """Step with the observed Hessian, or with the `fallback` where that is indefinite."""
        sums, point_from = ask(Derivatives(self.family, beta)), point_from or self.point_from
        point = point_from(beta, sums)
        if np.isfinite(sums.loss) and not (np.isfinite(point.loss) or self.family.is_canonical):
            return point_from(beta, ask(Derivatives(self.family, beta, fallback)))
        return point


@dataclass(eq=False)
class Measuring:
    """Asks for the measures of fit too, and keeps the last reply, which describes the estimate."""

    ask: Callable[[Derivatives], DerivativeSums]
    last: DerivativeSums = field(init=False)

    def __call__(self, request: Derivatives) -> DerivativeSums:
        self.last = self.ask(replace(request, measures=True))
        return self.last
