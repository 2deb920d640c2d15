"""`csl`, `mg` and `gm` run to convergence: each gives its curvature to one BFGS iteration.

The published steps may diverge where centers differ, and need more centers than coefficients.
This converges for any convex loss, while replies stay O(d).
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from shardfit.estimators.estimate import Estimate
from shardfit.estimators.exact.newton import exact
from shardfit.estimators.few_rounds import curvature
from shardfit.estimators.few_rounds.curvature import Gradients, InverseHessian
from shardfit.estimators.few_rounds.local_covariance import require_enough, with_local_covariance
from shardfit.estimators.few_rounds.local_fits import LocalFits
from shardfit.estimators.pooled import pooled_at
from shardfit.estimators.problem import Problem, no_convergence
from shardfit.estimators.setup.start import no_valid_start, starts
from shardfit.numerics import Array
from shardfit.numerics.bfgs import bfgs
from shardfit.numerics.line_search import Point
from shardfit.numerics.linear import cholesky, submatrix
from shardfit.numerics.newton import RUNAWAY_STEP, newton_step
from shardfit.protocol.request import Together
from shardfit.protocol.requests.derivatives import NullLoss
from shardfit.protocol.requests.gradients import Gradient, GradientSums
from shardfit.protocol.requests.outcomes import OutcomesByLevel

_LAST_STEP = 3e-4  # Standard errors: a third of the promise, since the curvature is a guess.
_QUICK = 1 / 30  # Steps that shrink by this much leave little, so the last may be longer.
_LAST_QUICK_STEP = 2e-3
_PROMISED = 1e-3  # Standard errors from the exact fit, as the manual says.
_ROUNDING = 1e-9  # A change of the linear predictor, for a loss with no noise to measure by.


def safeguarded(fits: LocalFits, inverse_hessian: InverseHessian) -> Estimate:
    problem, centers = fits.problem, fits.problem.centers
    require_enough(fits)
    # A direction that separates all the rows would separate each center's, too.
    may_separate = problem.family.can_separate and not fits.usable.any()
    if may_separate and (
        fault := centers.ask(OutcomesByLevel(problem.family)).fault(centers.layout)
    ):
        return _finish_exactly(fits, None, fault)

    gradients = _start(fits)
    descent = _Descent(problem, gradients)
    beta, settled = descent.run(_curvature(inverse_hessian, fits, gradients))
    if not (settled or may_separate):
        failure = f"The method `{problem.settings.method}` did not converge in {problem.max_steps}"
        raise no_convergence(f'{failure} steps. Use method="exact"')
    estimate = fits.estimate(beta, used_gradients=True)
    if problem.settings.cov_type == "local":
        return with_local_covariance(estimate, fits, descent.latest)

    pooled = pooled_at(estimate)
    step = newton_step(pooled.gradient, pooled.information, problem.free)
    if step is None or not settled or not descent.confirms(step, pooled.gradient, may_separate):
        return _finish_exactly(fits, beta, "gradients alone did not reach the optimum")
    if descent.change(step) <= _ROUNDING:  # In a perfect fit, standard errors are rounding too.
        pooled = replace(pooled, gradient=0 * step)
    return replace(estimate, pooled=pooled)


class _Descent:
    """BFGS over rounds of gradients, which stops within a share of a standard error."""

    def __init__(self, problem: Problem, start: Gradients) -> None:
        self.problem, self.latest = problem, start
        self.beta, self.sums = start.beta, start.total

    def run(self, inverse_mean_hessian: Array) -> tuple[Array, bool]:
        """The estimate, and whether it has settled."""
        inverse = inverse_mean_hessian / self.problem.centers.weight
        first, before = _point(self.beta, self.sums), 0.0
        points = bfgs(self._evaluate, first, inverse)
        for point in islice(points, self.problem.max_steps):
            self.beta, size = point.beta, abs(point.decrement) ** 0.5
            last, before = _LAST_QUICK_STEP if size < _QUICK * before else _LAST_STEP, size
            if self._is_small(point.step, point.gradient, last):
                return point.target, True
        return self.beta, False

    def confirms(self, newton: Array, gradient: Array, may_separate: bool) -> bool:
        """Whether the true Newton step is as small as the estimated one was."""
        if may_separate and self.change(newton) > RUNAWAY_STEP:
            return False
        has_own_tolerance = self.problem.settings.control.tolerance is not None
        return has_own_tolerance or self._is_small(newton, gradient, _PROMISED)

    def _evaluate(self, beta: Array) -> Point:
        if self.problem.settings.cov_type == "local":
            self.latest = Gradients.at(self.problem, beta)
            self.sums = self.latest.total
        else:
            self.sums = self.problem.null.ask_with(Gradient(self.problem.family, beta))
        return _point(beta, self.sums)

    def change(self, step: Array) -> float:
        return self.problem.solver.change(step, self.beta, self.sums.loss, self.sums.curvature)

    def _is_small(self, step: Array, gradient: Array, standard_errors: float) -> bool:
        family, tolerance = self.problem.family, self.problem.settings.control.tolerance
        if self.change(step) <= (tolerance or _ROUNDING):
            return True
        is_known = family.is_likelihood and not family.estimates_dispersion
        dispersion = 1.0 if is_known else self.sums.dispersion
        return tolerance is None and bool(abs(step @ gradient) <= dispersion * standard_errors**2)


def _point(beta: Array, sums: GradientSums) -> Point:
    loss = sums.loss if np.isfinite(sums.gradient).all() else np.inf
    return Point(beta, loss, sums.gradient, None, 0 * beta, change=1.0)


def _start(fits: LocalFits) -> Gradients:
    """The user's start, or the mean fit unless the null model is better, or the null model."""
    problem, centers, family = fits.problem, fits.problem.centers, fits.problem.family
    constants = problem.null.constants() * bool(len(centers.layout.constant_columns))
    if (given := problem.given_start()) is not None:
        if (gradients := Gradients.at(problem, given)).is_valid:
            return gradients
    elif fits.usable.any():
        mean = fits.mean()
        request = Together({"mean": Gradient(family, mean), "null": NullLoss(family, constants)})
        replies = centers.ask_each(request)
        gradients = Gradients.of(problem, mean, [reply["mean"] for reply in replies])
        null_loss = sum(reply["null"][0] for reply in replies)
        if gradients.is_valid and not gradients.total.loss > null_loss:
            return gradients
    for beta in starts(centers, problem.solver, problem.null):
        if (gradients := Gradients.at(problem, beta)).is_valid:
            return gradients
    raise no_valid_start(family)


def _curvature(inverse_hessian: InverseHessian, fits: LocalFits, gradients: Gradients) -> Array:
    """The method's own if it is positive definite, else the lead's, else the columns' own."""
    problem = fits.problem
    has_lead = fits.usable[problem.centers.roster.lead]
    for each in dict.fromkeys([inverse_hessian, curvature.of_lead]):
        inverse = each(fits, gradients) if has_lead or each is not curvature.of_lead else None
        if inverse is not None:
            inverse = (inverse + inverse.T) / 2
            if cholesky(submatrix(inverse, problem.free)) is not None:
                return inverse
    return curvature.by_columns(problem, gradients.beta)


def _finish_exactly(fits: LocalFits, beta: Array | None, cause: str) -> Estimate:
    """Only pooled Hessians can prove separation and find the other terms' limits."""
    estimate = exact(fits.problem, beta)
    note = f"The exact method finished this fit, with a Hessian from each center, because {cause}."
    return replace(estimate, local_fits=fits.betas, center_columns=fits.columns(), notes=(note,))
