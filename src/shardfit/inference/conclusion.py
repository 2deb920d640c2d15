"""What every method reports: the covariance, measures of fit, and the distance from exact."""

from dataclasses import dataclass

import numpy as np

from shardfit.errors import ConvergenceError
from shardfit.estimators.pooled import pooled_at
from shardfit.estimators.problem import Estimate, Problem
from shardfit.inference.covariance import sandwich
from shardfit.numerics import Array
from shardfit.numerics.linear import invert_free, solve_free
from shardfit.requests.scores import Scores

_FARTHEST_TERM = 2.0  # Standard errors.


@dataclass(frozen=True)
class Conclusion:
    covariance: Array  # In the design's basis; zero where a coefficient is not free.
    cov_type: str
    deviance: float
    null_deviance: float
    aic: float
    dispersion: float
    distance: float
    doubt: str | None  # Why intervals would mislead, if they would.


def conclude(problem: Problem, estimate: Estimate) -> Conclusion:
    family, cov_type, nan = estimate.family, problem.settings.cov_type, np.nan
    if cov_type == "local":
        assert estimate.covariance is not None
        dispersion = nan if family.estimates_dispersion else 1.0
        covariance, doubt = estimate.covariance, estimate.doubt
        return Conclusion(covariance, cov_type, nan, nan, nan, dispersion, nan, doubt)
    if cov_type == "model" and not family.is_likelihood:
        cov_type = "HC0"

    pooled = estimate.pooled or pooled_at(problem, estimate)
    rows, rank = problem.centers.roster.rows.sum(), int(problem.space.free.sum())
    dispersion = 1.0
    if family.estimates_dispersion:
        is_least_squares = family.name == "gaussian"  # Its deviance is known more precisely.
        pearson = pooled.deviance if is_least_squares else pooled.pearson
        dispersion = pearson / (rows - rank) if rows > rank else nan
    covariance, distance, doubt = np.full(pooled.information.shape, nan), 0.0, None
    if estimate.has_standard_errors:
        free = (estimate.separation or problem.space).free
        bread = invert_free(pooled.information, free)
        if bread is None:
            raise ConvergenceError(
                "The information matrix is singular at the estimate, so there are no standard "
                'errors. Use method="exact", or leave out nearly collinear terms.'
            )
        step = bread @ pooled.gradient
        if estimate.covariance is not None:
            covariance = estimate.covariance
        elif cov_type == "model":
            covariance = np.multiply(bread, dispersion, out=bread)
        else:
            directions = estimate.separation.directions if estimate.separation else ()
            scores = Scores(family, estimate.beta, directions)
            covariance = sandwich(problem.centers, scores, bread, cov_type, rank)
        if step.any():
            whitened = solve_free(covariance, step, free)
            # With fewer clusters than terms, the covariance has no inverse.
            whitened = pooled.gradient / dispersion if whitened is None else whitened
            distance = float(np.sqrt(abs(step @ whitened)))
            doubt = _doubt(problem, estimate, step, covariance, distance)
    aic = family.aic(pooled.likelihood, pooled.deviance, rows, rank)
    aic = aic if estimate.has_standard_errors else nan
    null_deviance = problem.null.deviance()
    return Conclusion(
        covariance, cov_type, pooled.deviance, null_deviance, aic, dispersion, distance, doubt
    )


def in_formula_terms(problem: Problem, covariance: Array) -> Array:
    return (problem.to_formula @ (problem.to_formula @ covariance).T).T


def _doubt(
    problem: Problem, estimate: Estimate, step: Array, covariance: Array, distance: float
) -> str | None:
    judged = problem.space.free.copy()
    judged[list(estimate.separation.limits if estimate.separation else ())] = False
    errors = np.sqrt(in_formula_terms(problem, covariance).diagonal()[judged])
    gaps = np.abs(problem.to_formula @ step)[judged] / errors
    limit = np.sqrt(judged.sum())
    if distance > limit:
        cause = f"is {distance:.3g} standard errors from the exact fit (the limit is {limit:.3g})"
    elif gaps.max(initial=0.0) > _FARTHEST_TERM:
        term = np.array(problem.centers.layout.names)[judged][gaps.argmax()]
        cause = (
            f"of `{term}` is {gaps.max():.3g} standard errors from the exact one (the limit is 2)"
        )
    else:
        return None
    return (
        f"The `{problem.settings.method}` estimate {cause}, so p-values and intervals would "
        'mislead and are withheld. Use method="exact".'
    )
