"""Choosing and gathering the subsample: every event, and non-events by their guessed risk.

In a large data set the guess comes from a portion of the rows, so that all are read only once.
"""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import expit

from shardfit import limits
from shardfit.design.vetting import levels_found, vet
from shardfit.errors import DataError
from shardfit.estimators.problem import Settings
from shardfit.estimators.rare_events.case_control import RareProblem, refuse_past, set_up_with_cases
from shardfit.estimators.setup.stages import MOST_REACH, is_spread
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.request import Replies, Tally, Together
from shardfit.protocol.requests.derivatives import Derivatives, NullLoss
from shardfit.protocol.requests.gather import Thinned
from shardfit.protocol.requests.survey import Ranges

_FLOOR = 0.1  # Of the mean chance, so that no row is all but ruled out by a wrong guess.
_PER_LEVEL = 20  # The non-events to expect from even the rarest level of a factor.
_LOG_SCALES = (-50.0, 50.0)  # Wide enough to bracket any risk that is not 0 or 1.
_SHARE = 1 / 8
_EVENTS_PER_TERM = 30  # In the portion. Fewer would guess too vaguely.
_MOST_GAP = 0.15  # Between the portion's share of events and that of all the rows.


@dataclass(frozen=True, eq=False)
class ThinnedProblem(RareProblem):
    request: Thinned = field(kw_only=True)
    replies: Replies = field(kw_only=True)  # The `rows`, and perhaps `derivatives` at the guess.
    null_deviance: float | None = field(kw_only=True, default=None)


def set_up_thinned(raw: RawCenters, settings: Settings) -> ThinnedProblem:
    if (early := _guess_from_a_portion(raw, settings)) and (found := _in_one_pass(early)):
        return found
    problem = set_up_with_cases(raw, settings, compare=False)
    request = _plan(problem)
    rows = _rows_to_gather(problem, request)
    task = f"The method `subsample` would gather about {rows:,.0f} rows on the driver"
    remedy = 'method="exact", which gathers none, or a smaller `Subsample(ratio)`'
    refuse_past(limits.MAX_GATHERED_BYTES, rows * (problem.row_bytes + 8), task, remedy)
    requests = _requests(problem, request)
    if problem.passes_are_cheap:
        del requests["derivatives"]  # A pass at the estimate itself is more precise.
    replies = problem.null.ask_with(Together(requests))
    return problem.extended(ThinnedProblem, request=request, replies=replies)


def _guess_from_a_portion(raw: RawCenters, settings: Settings) -> RareProblem | None:
    """None if the portion gives little hope of standing for the rest."""
    # With an offset, the null model needs a second pass anyway.
    if raw.inputs.formula.offsets or not is_spread(raw, _SHARE):
        return None
    with contextlib.suppress(DataError):  # A fault is reported with its count in all the rows.
        early = set_up_with_cases(replace(raw, portion=(0.0, _SHARE)), settings, compare=False)
        has_events = early.cases.events.seen >= _EVENTS_PER_TERM * len(early.free)
        if has_events and early.free.all() and (early.cases.cells >= _PER_LEVEL).all():
            return early if raw.piece_rows else None  # The engine may have changed its route.
    return None


def _in_one_pass(early: RareProblem) -> ThinnedProblem | None:
    """None if the other rows turn out to be unlike the portion."""
    request, before = _plan(early, _SHARE), early.centers
    has_intercept = before.layout.intercept is not None  # Without one, the null model is zero.
    constants = early.null.constants() * has_intercept
    # Sorted rows may hold far more events than the portion suggests, so blocks keep the limit.
    room = _SHARE * limits.MAX_GATHERED_BYTES / (early.row_bytes + 8)
    if _rows_to_gather(early, request) > room / 2:
        return None
    request = replace(request, most_share=room / before.census.stored_rows)
    requests = _requests(early, request)
    requests |= {"extent": Ranges(), "null": NullLoss(early.family, constants)}
    everything = RawCenters(before.engine, before.inputs, before.ledger)
    centers, replies = everything.survey(before.design, **requests)
    vet(centers.inputs, centers.census)
    reach = replies["extent"].reach()
    rate, expected = (each.roster.events.sum() / each.weight for each in (centers, before))
    if (
        not all(map(len, replies["rows"]))
        or levels_found(centers.inputs, centers.census) != before.design.levels
        or (reach > MOST_REACH * early.solver.reach).any()
        or abs(rate / expected - 1) > _MOST_GAP
    ):
        return None
    # What any constant loses against the best one depends only on the mean response.
    lost = centers.weight * early.family.evaluate(np.array([rate]), constants)[0][0]
    problem = replace(early.over(centers), solver=replace(early.solver, reach=reach))
    deviance = 2 * float(replies["null"][0] - lost * has_intercept)
    return problem.extended(
        ThinnedProblem, request=request, replies=replies, null_deviance=deviance
    )


def _requests(problem: RareProblem, request: Thinned) -> dict[str, Tally[Any]]:
    rough = problem.may_step_roughly  # It only measures the distance.
    derivatives = Derivatives(problem.family, problem.guess, measures=True, rough=rough)
    return {"rows": request, "derivatives": derivatives}


def _plan(problem: RareProblem, surveyed: float = 1.0) -> Thinned:
    """Scale the chances so that `ratio` non-events are kept for each event.

    The problem may hold only a share of the rows.
    """
    settings, centers = problem.settings, problem.centers
    events, controls = centers.roster.events.sum(), problem.cases.non_events.rows()
    share = settings.subsample.ratio * events / (centers.weight - events)
    floor = 1.0 if share >= 1 else _FLOOR * share
    risks, (low, high) = expit(controls.eta(problem.guess)), _LOG_SCALES
    while high - low > 1e-6:
        middle = (low + high) / 2
        mean = np.average((np.exp(middle) * risks).clip(floor, 1), weights=controls.weights)
        low, high = (middle, high) if mean < share else (low, middle)
    ends = np.cumsum([len(group.columns) for group in centers.layout.coded], dtype=int)
    cells = (problem.cases.cells / surveyed).clip(_PER_LEVEL)
    cell_floors = np.split(_PER_LEVEL / cells, ends)[:-1]
    return Thinned(problem.guess, float(np.exp(high)), floor, tuple(cell_floors), settings.seed)


def _rows_to_gather(problem: RareProblem, request: Thinned) -> float:
    sample = problem.cases
    controls = sample.non_events.rows()
    missed = (1 - request.chances(controls)) ** np.ceil(controls.vectors["weights"])
    rows = sample.events.seen + sample.non_events.seen * (1 - missed.mean())
    return float(min(rows, problem.centers.census.stored_rows))
