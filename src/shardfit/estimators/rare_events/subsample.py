"""All events and a sample of non-events (Wang, Zhang and Wang 2021, arXiv:2110.13048).

A non-event is kept with a chance in proportion to its guessed risk. An offset of minus the log of
that chance makes the ordinary logistic fit to the kept rows a conditional likelihood.
"""

from dataclasses import replace

import numpy as np

from shardfit.errors import ConvergenceError, SeparationError
from shardfit.estimators.estimate import Estimate, Pooled, Separation
from shardfit.estimators.exact import separation
from shardfit.estimators.exact.accelerator import Surrogate
from shardfit.estimators.exact.newton import exact
from shardfit.estimators.problem import Problem
from shardfit.estimators.rare_events.case_control import RareProblem, on_driver
from shardfit.estimators.rare_events.thinning import ThinnedProblem
from shardfit.numerics import Array
from shardfit.numerics.linear import independent_columns, submatrix
from shardfit.protocol.requests.derivatives import DerivativeSums
from shardfit.protocol.requests.survey import CrossProduct

_NEAR = 0.6  # On the link scale: a move short enough for the subsample to predict its effect.


def subsample(problem: ThinnedProblem) -> Estimate:
    request, replies = problem.request, problem.replies
    blocks = replies["rows"]
    kept = f"{sum(map(len, blocks)):,} of {problem.centers.census.stored_rows:,.0f} rows"
    if estimate := _conditional_fit(problem, on_driver(problem, map(request.with_offsets, blocks))):
        if "derivatives" in replies and not estimate.separation:
            weighted = on_driver(problem, map(request.with_weights, blocks))
            pooled = _pooled_without_a_pass(
                weighted, problem.guess, replies["derivatives"], estimate.beta
            )
            estimate = replace(estimate, pooled=pooled)
        note = f"Fitted to {kept}: every event, and non-events chosen by their risk"
        return replace(estimate, notes=(note,), null_deviance=problem.null_deviance)
    note = f"The subsample of {kept} could not determine every term, so this is the exact fit."
    return replace(exact(problem, problem.guess), notes=(note,))


def _pooled_without_a_pass(
    weighted: Problem, guess: Array, derivatives: DerivativeSums, beta: Array
) -> Pooled | None:
    """The pooled sums at `beta`, predicted from those at the guess; None if that is too far."""
    if np.any(derivatives.aic_sums):  # With counts that R rounds, the AIC needs a pass.
        return None
    solver, known = weighted.solver, weighted.solver.point_from(guess, derivatives)
    moved = solver.change(beta - guess, beta, known.loss, derivatives.curvature)
    if moved > _NEAR or not np.isfinite(known.loss):
        return None
    point = Surrogate(weighted.centers, weighted).matched_at(known)(beta)
    if not np.isfinite(point.loss):
        return None
    return Pooled(2 * point.loss, point.gradient, point.information, 0.0, derivatives.aic_sums)


def _conditional_fit(problem: RareProblem, gathered: Problem) -> Estimate | None:
    """None if the subsample lacks something that all the rows have."""
    free = gathered.free
    gram = submatrix(gathered.centers.ask(CrossProduct()).matrix(), free)
    if not independent_columns(gram, gathered.noise[free]).all():
        return None
    try:
        own = exact(gathered, problem.guess)
    except (ConvergenceError, SeparationError):
        return None
    confirmed = None
    if own.separation and not (confirmed := _confirmed(problem, own.separation)):
        return None
    assert own.pooled is not None
    covariance = own.pooled.information.inverse_block(confirmed.free if confirmed else free)
    if covariance is None:
        return None
    return Estimate(problem, own.beta, separation=confirmed, covariance=covariance)


def _confirmed(problem: Problem, found: Separation) -> Separation | None:
    """The subsample's separation, if no row that was left out breaks it."""
    proof = None
    for direction in found.directions:
        if (proof := separation.prove(problem, 0 * direction, direction, proof)) is None:
            return None
    assert proof is not None
    return separation.describe(problem, proof) if (proof.free == found.free).all() else None
