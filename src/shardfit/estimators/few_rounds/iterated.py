"""Newton-like steps for which centers send only their own fit, once, and then gradients.

The three methods differ in how they estimate the inverse Hessian: see `curvature.py`.
"""

from collections.abc import Iterator
from itertools import islice

from shardfit.estimators.estimate import Estimate
from shardfit.estimators.few_rounds import curvature
from shardfit.estimators.few_rounds.curvature import Gradients, InverseHessian
from shardfit.estimators.few_rounds.local_covariance import require_enough, with_local_covariance
from shardfit.estimators.few_rounds.local_fits import LocalFits, collect
from shardfit.estimators.few_rounds.safeguarded import safeguarded
from shardfit.estimators.problem import Problem
from shardfit.numerics import Array

_REMEDY = 'method="gm" without `rounds`, method="exact"'


def mg(problem: Problem) -> Estimate:
    """Yin's Algorithm 1: the Hessian is the slope of the centers' gradients on their fits."""
    return _iterated(collect(problem), curvature.mg)


def gm(problem: Problem) -> Estimate:
    """Yin's Algorithm 2: the inverse Hessian is the slope of the fits on the gradients."""
    return _iterated(collect(problem), curvature.gm)


def csl(problem: Problem) -> Estimate:
    """The surrogate likelihood of Jordan, Lee and Yang (2019): the Hessian is the lead's."""
    return _iterated(collect(problem), curvature.of_lead)


def _iterated(fits: LocalFits, inverse_hessian: InverseHessian) -> Estimate:
    if (rounds := fits.problem.settings.rounds) is None:
        return safeguarded(fits, inverse_hessian)
    return published(fits, inverse_hessian, rounds)


def published(fits: LocalFits, inverse_hessian: InverseHessian, rounds: int) -> Estimate:
    """From the mean of the local fits, one step for each round of gradients, as in the papers."""
    if inverse_hessian is not curvature.of_lead:
        fits.require_more_than_terms(_REMEDY)
    require_enough(fits)
    if (start := fits.problem.given_start()) is None:
        start = fits.require(1, _REMEDY).mean()
    beta, gradients = next(islice(steps(fits, inverse_hessian, start), rounds - 1, None))
    return with_local_covariance(fits.estimate(beta, used_gradients=True), fits, gradients)


def steps(
    fits: LocalFits, inverse_hessian: InverseHessian, beta: Array
) -> Iterator[tuple[Array, Gradients]]:
    """Each iterate, with the gradients that led to it."""
    while True:
        gradients = Gradients.at(fits.problem, beta)
        beta = beta - curvature.required(inverse_hessian, fits, gradients) @ gradients.mean
        yield beta, gradients
