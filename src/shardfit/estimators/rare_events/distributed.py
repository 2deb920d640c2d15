"""The estimators of Li, Zhu and Wang (arXiv:2304.02269), which average the centers' fits.

Their RANDOM strategy leaves rows where they fall, and COPY sends every event to every center.
The paper's K equal centers become unequal ones: a center's K is all non-events over its own.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit

from shardfit import limits
from shardfit.design.block import Block
from shardfit.estimators.estimate import Estimate, Separation
from shardfit.estimators.exact.newton import exact
from shardfit.estimators.few_rounds.local_fits import LocalFits, local_fit, require_several_centers
from shardfit.estimators.rare_events.case_control import RareProblem, refuse_past
from shardfit.estimators.rare_events.dealing import at_random
from shardfit.numerics import Array
from shardfit.numerics.linear import invert_free
from shardfit.protocol.request import Request
from shardfit.protocol.requests.gather import Events
from shardfit.protocol.requests.local_fit import LocalEstimate, LocalFit
from shardfit.protocol.requests.rare_fit import CopiedEventsFit


def rmle(problem: RareProblem) -> Estimate:
    """The RANDOM strategy: each center fits its own rows. The bias grows as K / events."""
    problem = at_random(problem, counting_events=True)
    fits, separation = _local_fits(problem, lambda fit: fit, remedy='method="ipw" or "exact"')
    return _mean(problem, fits, problem.centers.roster.weights, separation)


def us(problem: RareProblem) -> Estimate:
    """COPY, under-sampled: all events and a center's own non-events, under an offset of log K."""
    size = 16 * len(problem.centers.roster) * problem.centers.layout.width**2
    task = "The standard errors of `us` would need two matrices from every center"
    refuse_past(limits.MAX_GATHERED_BYTES, size, task, 'method="ipw", or fewer centers')
    return _copy_strategy(problem, by_offset=True)


def ipw(problem: RareProblem) -> Estimate:
    """COPY, inverse probability weighted: the same rows, with a weight of K on each non-event."""
    return _copy_strategy(problem, by_offset=False)


def _copy_strategy(problem: RareProblem, by_offset: bool) -> Estimate:
    events, problem = _all_events(problem), at_random(problem, counting_events=False)
    total = float(problem.non_events.sum())

    def request(fit: LocalFit) -> CopiedEventsFit:
        return CopiedEventsFit(replace(fit, with_hessian=by_offset), events, total, by_offset)

    fits, separation = _local_fits(problem, request, remedy='method="exact"')
    estimate = _mean(problem, fits, problem.non_events, separation)
    if not by_offset:
        return estimate
    events = events.remaining(separation.directions if separation else ())
    return replace(estimate, covariance=_us_covariance(fits, events, problem.non_events))


def _local_fits(
    problem: RareProblem, request: Callable[[LocalFit], Request[LocalEstimate]], remedy: str
) -> tuple[LocalFits, Separation | None]:
    fit, separation = local_fit(problem, problem.guess), None
    replies = problem.centers.ask_each(request(fit))
    if all(reply.beta is None for reply in replies):
        # A level with no events anywhere spoils every fit until its rows are set aside.
        pooled = exact(problem, problem.guess)
        if separation := pooled.separation:
            problem = replace(problem, solver=replace(problem.solver, free=separation.free))
            fit = replace(local_fit(problem, pooled.beta), directions=separation.directions)
            replies = problem.centers.ask_each(request(fit))
    return LocalFits(problem, replies).require(remedy=remedy), separation


def _mean(
    problem: RareProblem, fits: LocalFits, weights: Array, separation: Separation | None
) -> Estimate:
    mean = fits.estimate(fits.mean(weights))
    return replace(mean, problem=problem, separation=separation, notes=problem.notes + mean.notes)


def _all_events(problem: RareProblem) -> Block:
    require_several_centers(problem)
    sample, method = problem.cases.events, problem.settings.method
    task = f"The method `{method}` would copy {sample.seen:,} rows with events to every center"
    remedy = 'method="exact" or "gm", which copy none'
    refuse_past(limits.MAX_COPIED_BYTES, sample.seen * problem.row_bytes, task, remedy)
    if sample.seen <= sample.size:
        return sample.rows()
    return Block.join(problem.centers.ask(Events()))


def _us_covariance(fits: LocalFits, events: Block, non_events: Array) -> Array:
    """The sum over rows of their squared influence. An event has some through every center."""
    used, free = non_events * fits.usable, fits.problem.free
    covariance, terms = np.zeros((len(free), len(free))), []
    for found, own in zip(fits.replies, used, strict=True):
        if found.beta is not None and found.hessian is not None and found.score_products:
            inverse = invert_free(found.hessian, free)
            assert inverse is not None, "the center inverted it too"
            inverse *= own / used.sum()
            covariance += inverse @ (found.score_products.information() @ inverse)
            terms.append((found.beta, np.log(non_events.sum() / own), inverse))
    for some in events.chunks(len(free)):
        influence = np.zeros((len(some), len(free)))
        for beta, shift, inverse in terms:
            influence += expit(-some.eta(beta) - shift)[:, None] * some.times(inverse)
        covariance += some.weighted(influence.T) @ influence
    return covariance
