"""Yin's Corollary 3.1: a covariance for which only the lead sends more than O(d) numbers."""

from dataclasses import replace

import numpy as np

from shardfit.estimators.estimate import Estimate
from shardfit.estimators.few_rounds import curvature
from shardfit.estimators.few_rounds.curvature import Gradients
from shardfit.estimators.few_rounds.local_fits import LocalFits, lead_fit
from shardfit.estimators.problem import Problem
from shardfit.numerics import Array
from shardfit.protocol.requests.moments import GradientSpread, Influence

_UNLIKE = 4.0  # The centers' gradients may vary this many times more than the lead's rows explain.
_CHANCE = 12.0  # And more with few centers, whose variance is itself uncertain.
# A few rows seldom hold the rare large scores that make up a variance, and cannot show that they
# lack them. Under Poisson and skewed predictors, coverage reaches 93% at about this size.
_LEAST_LEAD_ROWS = 500
_LEAST_EFFECTIVE_ROWS = 10  # For one term: about 10 rare events, or 30 rows of a rare level.


def require_enough(fits: LocalFits) -> None:
    """Refuse before any round is spent."""
    if fits.problem.settings.cov_type == "local":
        remedy, lead = 'cov_type="model"', fits.replies[fits.problem.centers.roster.lead]
        fits.require_more_than_terms(remedy)
        lead_fit(fits.problem, lead, remedy)


def with_local_covariance(
    estimate: Estimate, fits: LocalFits, gradients: Gradients, q11: Array | None = None
) -> Estimate:
    """Omega Q11 Omega' / N, if asked for. Q11, the scores' covariance, holds any dispersion."""
    problem, centers = fits.problem, fits.problem.centers
    if problem.settings.cov_type != "local":
        return estimate
    if q11 is None:
        q11 = centers.ask_lead(GradientSpread(problem.family, estimate.beta)).covariance()
    omega = curvature.required(curvature.gm, fits, gradients)
    covariance = omega @ q11 @ omega.T / centers.weight
    return replace(
        estimate,
        covariance=(covariance + covariance.T) / 2,
        doubt=_doubt(problem, gradients, q11),
        inverse_hessian=omega / centers.weight,
    )


def small_lead(estimate: Estimate) -> str | None:
    """Why the lead has too few rows to give every term's variance, if it has."""
    problem = estimate.problem
    centers, roster, free = problem.centers, problem.centers.roster, problem.free
    cause = f"has {roster.rows[roster.lead]:,.0f} rows (the least is {_LEAST_LEAD_ROWS})"
    if roster.rows[roster.lead] >= _LEAST_LEAD_ROWS:
        to_terms = problem.to_formula @ estimate.inverse_hessian
        second, fourth = centers.ask_lead(Influence(problem.family, estimate.beta, to_terms))
        is_thin = free & (second**2 < _LEAST_EFFECTIVE_ROWS * fourth)  # Kish's effective size.
        if not is_thin.any():
            return None
        cause = f"has only a few rows that bear on `{problem.names[is_thin.argmax()]}`"
    return (
        f'The lead center, `{roster.lead_label}`, {cause}. From so few, cov_type="local" '
        'would mislead, so p-values and intervals are withheld. Use cov_type="model", or fewer, '
        "larger centers."
    )


def _doubt(problem: Problem, gradients: Gradients, q11: Array) -> str | None:
    """The corollary takes the centers to be alike. Their gradients show whether they are."""
    weights, free = problem.centers.roster.weights, problem.free
    between = weights @ (gradients.means - gradients.mean) ** 2 / (len(weights) - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = float(np.mean(between[free] / q11.diagonal()[free]))
    if not ratio > _UNLIKE + _CHANCE / (len(weights) - 1):
        return None
    return (
        f"The centers' gradients vary {ratio:.3g} times as much as the rows of the lead, "
        f'`{problem.centers.roster.lead_label}`, explain. With centers so unlike, cov_type="local" '
        'would mislead, so p-values and intervals are withheld. Use cov_type="model", or random '
        "centers."
    )
