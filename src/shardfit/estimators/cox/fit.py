"""Newton's method on the partial likelihood, as in R's `survival::coxph`."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from shardfit.design.block import Block
from shardfit.errors import DataError, OptionError
from shardfit.estimators.cox.ranges import FewTimes, risk_sets_of
from shardfit.estimators.estimate import Estimate, Meat, Pooled, Separation
from shardfit.estimators.problem import Problem, no_convergence
from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Point, Search
from shardfit.numerics.linear import independent_columns, null_space, solve_free
from shardfit.numerics.newton import has_settled, newton
from shardfit.protocol.engine import Sampling
from shardfit.protocol.requests.follow_up import (
    FOLLOWED_ROWS,
    FollowUp,
    concordant_pairs,
    kaplan_meier,
)
from shardfit.protocol.requests.own_risk_sets import OwnPartialLikelihood, OwnPartialSums
from shardfit.protocol.requests.risk_sets import PartialSums
from shardfit.protocol.requests.scores import two_way, ways_of

_CANCELLED = 1e-10  # Of the Hessian's first part: all that is left of a column set by the strata.
_NO_GAIN = 1e-9  # In log-likelihood. A long step that promises less is on its way to infinity.
_MOVING = 0.02


def cox(problem: Problem) -> Estimate:
    if len(problem.centers.inputs.formula.times) > 1 and problem.settings.cov_type[:2] == "HC":
        raise OptionError(
            'Start-stop rows of one subject belong together, so use cov_type="cluster", with the '
            "subject's ID as `cluster`."
        )
    if not problem.centers.roster.events.sum():
        raise DataError(f"No usable row has the event `{problem.response}`. Check its coding.")
    centers, zeros = problem.centers, np.zeros(len(problem.free))
    sets = risk_sets_of(centers) if isinstance(centers.engine, Sampling) else None  # Rows may move.

    def sums_at(beta: Array) -> PartialSums | OwnPartialSums:
        return sets.derivatives(beta) if sets else centers.ask(OwnPartialLikelihood(beta))

    null = sums_at(zeros)
    problem = _without_constants(problem, null.derivatives()[1], null.sizes)

    def objective(beta: Array) -> Point:
        sums = sums_at(beta) if beta.any() else null
        gradient, hessian = sums.derivatives()
        return problem.solver.point(beta, sums.loss, gradient, Information.dense(hessian), 1.0)

    def is_done(point: Point, previous: Point | None) -> bool:
        is_flat = point.decrement < _NO_GAIN * problem.centers.row_weight
        return has_settled(point, previous, problem.tolerance) or (
            is_flat and point.change > _MOVING
        )

    given = problem.given_start()
    first = objective(zeros if given is None else given * problem.free)
    best = Search(newton(first, is_done, problem.max_steps)).run(objective)
    if best is None:
        raise no_convergence("The Cox fit did not converge. Check the terms for extreme values")
    pooled = Pooled(2 * best.loss - best.decrement, zeros, best.information, 0.0, None)
    estimate = Estimate(problem, best.target, pooled, _separation(problem, best))
    estimate = replace(estimate, null_deviance=2 * null.loss)
    return _with_checks(estimate, sets, best.beta) if sets else _within_sites(estimate, best.beta)


def _without_constants(problem: Problem, information: Array, sizes: Array) -> Problem:
    """The baseline hazard takes the intercept, and whatever else is the same in each risk set."""
    free = problem.free & independent_columns(
        information * np.outer(problem.free, problem.free), _CANCELLED * sizes
    )
    aliases = null_space(information, free, ~free)
    return replace(problem, solver=replace(problem.solver, free=free), aliases=aliases)


def _separation(problem: Problem, best: Point) -> Separation | None:
    """Terms that still move when the likelihood has stopped rising have no finite estimate."""
    if best.change <= _MOVING:
        return None
    step = best.step * (np.abs(best.step * problem.solver.reach) > _MOVING * best.change)
    moves = (problem.to_formula @ step) * problem.free
    moving = np.flatnonzero(np.abs(moves * problem.solver.reach) > _MOVING * best.change)
    return Separation((), problem.free, {int(at): np.copysign(np.inf, moves[at]) for at in moving})


def _with_checks(estimate: Estimate, sets: FewTimes, beta: Array) -> Estimate:
    problem, notes = estimate.problem, []
    share = FOLLOWED_ROWS / problem.centers.census.stored_rows
    rows = Block.join(problem.centers.ask(FollowUp(beta, share, problem.settings.seed)))
    if share < 1:
        notes.append(f"The concordance is that of {len(rows):,} rows drawn at random")
    sums = sets.derivatives(beta, kaplan_meier(rows))
    meat = None
    if problem.settings.cov_type != "model":
        ways = [sets.residuals(by) for by in ways_of(problem.centers.inputs)]
        counts = [way.clusters for way in ways if problem.centers.inputs.cluster]
        meat = Meat(two_way([way.squares for way in ways]), counts)
    times, hazards = sets.baseline()
    baseline = np.array([times.strata, times.times, np.log(hazards) + _intercept(estimate)])
    estimate = replace(estimate, meat=meat, baseline=baseline, notes=tuple(notes))
    return _finished(estimate, sums, concordant_pairs(rows))


def _within_sites(estimate: Estimate, beta: Array) -> Estimate:
    centers, is_robust = estimate.problem.centers, estimate.problem.settings.cov_type != "model"
    sums = centers.ask(OwnPartialLikelihood(beta, checks=True, scores=is_robust))
    meat = Meat(sums.squares, [sums.clusters] if centers.inputs.cluster else [])
    notes = ("Each site is a stratum, and keeps its baseline hazard to itself",)
    estimate = replace(estimate, meat=meat if is_robust else None, notes=notes)
    return _finished(estimate, sums, sums.pairs)


def _intercept(estimate: Estimate) -> float:
    return float((estimate.problem.unmixing @ estimate.beta)[0])


def _finished(estimate: Estimate, sums: PartialSums | OwnPartialSums, pairs: Array) -> Estimate:
    """Predictions are for the formula's columns, so the hazard is that where they are all zero."""
    return replace(
        estimate,
        beta=estimate.beta - np.eye(1, len(estimate.beta))[0] * _intercept(estimate),
        measures={"concordance": float(pairs[0] / pairs[1]) if pairs[1] else np.nan},
        tables={"proportional_hazards": _proportional_hazards(estimate, sums)},
    )


def _proportional_hazards(estimate: Estimate, sums: PartialSums | OwnPartialSums) -> dict[str, Any]:
    """Score tests of each term times g(time), as in R's `cox.zph` (Grambsch and Therneau 1994)."""
    problem = estimate.problem
    (_, plain), (score, across), (_, own) = map(sums.derivatives, range(3))
    free = problem.free.copy()
    free[list(estimate.separation.limits if estimate.separation else ())] = False
    to_terms = problem.unmixing.toarray()
    columns = np.linalg.inv(to_terms)  # The formula's columns, as mixtures of the fitted ones.
    columns[0] = 0.0
    explained = solve_free(plain, across, free)
    variance = (
        columns.T @ (own - across @ (np.nan * own if explained is None else explained)) @ columns
    )
    score, terms = columns.T @ score, np.array(problem.centers.layout.terms)
    tested = {term: free & (terms == term) for term in dict.fromkeys(terms[free].tolist())}
    tested["GLOBAL"] = free
    solutions = (solve_free(variance, score, among) for among in tested.values())
    statistics = np.array([np.nan if each is None else score @ each for each in solutions])
    df = np.array([among.sum() for among in tested.values()])
    p_values = special.chdtrc(df, statistics)
    return {"term": list(tested), "statistic": statistics, "df": df, "p_value": p_values}
