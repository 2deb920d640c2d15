"""Yin's bias-adjusted one-step estimators (Theorem 3.2), in one round with the other centers.

The lead's own fit takes one `mg` or `gm` step, and the lead's rows estimate that step's bias.
"""

from dataclasses import dataclass
from typing import Any

from shardfit.errors import ConvergenceError
from shardfit.estimators.estimate import Estimate
from shardfit.estimators.few_rounds import curvature
from shardfit.estimators.few_rounds.curvature import Gradients, InverseHessian, LeadHessian
from shardfit.estimators.few_rounds.local_covariance import with_local_covariance
from shardfit.estimators.few_rounds.local_fits import (
    LocalFits,
    lead_fit,
    local_fit,
    require_several_centers,
)
from shardfit.estimators.problem import Problem
from shardfit.numerics import Array
from shardfit.numerics.linear import solve_free
from shardfit.protocol.request import Tally, Together
from shardfit.protocol.requests.gradients import FitAndGradient, Gradient
from shardfit.protocol.requests.moments import BiasTerms, GradientSpread

_REMEDY = 'method="gm" or "exact"'


def mg_onestep(problem: Problem) -> Estimate:
    return Exchange.make(problem).estimate(curvature.mg)


def gm_onestep(problem: Problem) -> Estimate:
    return Exchange.make(problem).estimate(curvature.gm)


@dataclass(frozen=True, eq=False)
class Exchange:
    """All that the one round brings, and what the lead then works out alone."""

    fits: LocalFits
    gradients: Gradients  # At the lead's own fit.
    adjustment: Array
    q11: Array  # The covariance of a row's score.

    @classmethod
    def make(cls, problem: Problem) -> "Exchange":
        require_several_centers(problem)
        centers = problem.centers
        own = lead_fit(problem, centers.ask_lead(local_fit(problem)), _REMEDY)
        request = FitAndGradient(local_fit(problem, own), Gradient(problem.family, own))
        replies = centers.ask_each(request)
        gradients = Gradients.of(problem, own, [gradient for _, gradient in replies])
        fits = LocalFits(problem, [fit for fit, _ in replies]).require_more_than_terms(_REMEDY)
        return cls(fits, gradients, *_adjustment(problem, own, fits.mean()))

    def estimate(self, inverse_hessian: InverseHessian) -> Estimate:
        """One Newton-like step from the lead's own fit, plus the bias adjustment."""
        fits, gradients = self.fits, self.gradients
        step = curvature.required(inverse_hessian, fits, gradients) @ gradients.mean
        estimate = fits.estimate(gradients.beta - step + self.adjustment, used_gradients=True)
        return with_local_covariance(estimate, fits, gradients, self.q11)


def _adjustment(problem: Problem, own: Array, mean: Array) -> tuple[Array, Array]:
    """H^-1 (Q o u) / 2 - Q11^-1 (Q12 o u), with u = own - mean (Proposition 3.1); and Q11.

    Q is the third derivative, and Q12 the covariance of a row's score with its Hessian.
    """
    family, free = problem.family, problem.free
    parts: dict[str, Tally[Any]] = {
        "hessian": LeadHessian(family, mean),
        "q11": GradientSpread(family, mean),
        "bias": BiasTerms(family, mean, own - mean),
    }
    derivatives, moments, bias = problem.centers.ask_lead(Together(parts)).values()
    q11 = moments.covariance()
    third = derivatives.hessian.information().solve(bias.w_third, free)
    cross = solve_free(q11, bias.covariance_with(moments), free)
    if third is None or cross is None or derivatives.loss == float("inf"):
        raise ConvergenceError(
            "The lead center's Hessian or score covariance is singular at the mean of the local "
            f"fits, so the one-step bias has no estimate. Use {_REMEDY}."
        )
    return third / 2 - cross, q11
