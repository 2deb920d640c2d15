"""Finishing an exact fit by reading only its first stage again.

The later stages are known through quadratic expansions. What those leave out is small, and the
first stage's rows estimate it, as a control variate. The spread between their blocks measures the
error of that, and the stages' Hessians and ranges show whether the other rows are like them.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigvalsh

from shardfit.estimators.problem import Problem, Stage
from shardfit.estimators.setup.stages import MOST_REACH, eta_variance, expanded, is_hopeful
from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Point
from shardfit.numerics.linear import submatrix
from shardfit.protocol.centers import Centers
from shardfit.protocol.request import Together
from shardfit.protocol.requests.derivatives import DerivativeSums, NullLoss
from shardfit.protocol.requests.remainders import Remainders

_MOST_ERROR = 1e-4  # In standard errors, for any term.
_SPREADS = 4.5  # The error's own standard deviations that must fit within that.
_LEAST_BLOCKS = 12  # Fewer would misjudge their spread.
_MOST_MISMATCH = 0.05  # Of the Hessians. Sorted rows differ by more, and random ones by far less.
_LONGEST_LAST_STEP = 1e-4  # Standard errors are measured before it, and are off by half as much.


def by_sample(problem: Problem, stages: tuple[Stage, ...], beta: Array) -> DerivativeSums:
    """The stages' sums at `beta`, with the remainders that the pilot's few rows suggest."""
    assert problem.pilot is not None
    sample, sums = problem.pilot.sample, expanded(stages, beta)
    sums += sample.ask(_remainders(problem, stages, beta, sample.weight, False)).total
    return sums


def last_point(problem: Problem, stages: tuple[Stage, ...], beta: Array) -> Point | None:
    """The point at `beta`, which is near the answer; None if it cannot be known well enough."""
    first, *later = stages
    is_alike = all((stage.reach <= MOST_REACH * first.reach).all() for stage in later)
    if not (is_alike and _is_worth_a_try(problem, stages, beta)):
        return None
    if (mismatch := _mismatch(problem, stages, beta)) > _MOST_MISMATCH:
        return None

    control: Centers = replace(problem.centers, portion=first.portion)
    constants, sums = later[0].null_constants, expanded(later, beta)
    request = _remainders(problem, tuple(later), beta, first.weight, True)
    reply, null = control.ask(
        Together({"own": request, "null": NullLoss(problem.family, constants)})
    ).values()
    problem.null.begin_at(constants, null + sum(stage.null_sums for stage in later))
    sums += reply.total
    sums.aic_sums = sums.aic_sums + first.sums.aic_sums
    point = problem.solver.point_from(beta, sums)
    if not point.change <= _LONGEST_LAST_STEP or len(reply.by_block) < _LEAST_BLOCKS:
        return None
    error = _error(problem, point.information, np.array(reply.by_block), mismatch)
    return point if error <= _MOST_ERROR else None


def _is_worth_a_try(problem: Problem, stages: tuple[Stage, ...], beta: Array) -> bool:
    """Whether the later stages were read about as near the answer as chance would have it."""
    sums, share, move = expanded(stages, beta), stages[0].portion[1], beta - stages[1].beta
    information = sums.hessian.information()
    met = move @ (information @ move) / sums.curvature / (1 / share - 1)
    return is_hopeful(max(met, eta_variance(problem.centers, information, problem.free)) / 2, share)


def _remainders(
    problem: Problem, stages: tuple[Stage, ...], beta: Array, weight: float, counts_itself: bool
) -> Remainders:
    anchors, weights = np.array([s.beta for s in stages]), np.array([s.weight for s in stages])
    rough = problem.may_step_roughly
    return Remainders(problem.family, beta, anchors, weights / weight, counts_itself, rough)


def _mismatch(problem: Problem, stages: tuple[Stage, ...], beta: Array) -> float:
    """The largest share by which a later stage's curvature differs from the first's, any way."""
    if not all(stage.weight > 0 and np.isfinite(stage.sums.loss) for stage in stages):
        return np.inf
    first, *later = (
        submatrix(by_sample(problem, (stage,), beta).hessian.information().matrix(), problem.free)
        / stage.weight
        for stage in stages
    )
    try:
        return float(max(np.abs(eigvalsh(each, first) - 1).max() for each in later))
    except ValueError:  # The first stage does not determine every term.
        return np.inf


def _error(problem: Problem, information: Information, by_block: Array, mismatch: float) -> float:
    """For the worst term, in its standard errors: by chance, or by the rows' being unlike."""
    inverse, free = information.inverse_block(problem.free), problem.free
    if inverse is None:
        return np.inf
    to_terms = problem.to_formula @ inverse
    variances = np.asarray(problem.to_formula.multiply(to_terms).sum(axis=1)).ravel()
    weights = by_block[:, :1]
    # Light weights must not make the rows pass for less precise than they are.
    errors = np.sqrt(variances[free] * min(problem.centers.row_weight, 1.0))
    shifts = by_block[:, 1:] @ to_terms[free].T / errors
    correction = shifts.sum(axis=0)
    # The later stages' own remainders vary too, by no more than their estimate does.
    spread = np.sqrt(2 * ((shifts - weights / weights.sum() * correction) ** 2).sum(axis=0))
    return float(max(_SPREADS * spread.max(), mismatch * np.abs(correction).max()))
