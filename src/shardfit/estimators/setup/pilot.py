"""Setting up from a sample held on the driver, which saves passes over all the rows.

A poor sample may cost passes, but cannot change the answer.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from shardfit.design.conditioning import set_by_levels
from shardfit.design.inputs import Inputs
from shardfit.design.likelihood import Likelihood
from shardfit.design.vetting import levels_found, vet
from shardfit.estimators.problem import Pilot, Problem, Settings
from shardfit.estimators.roughness import FOR_STANDARD_ERRORS, FOR_STEPS, may_be_rough
from shardfit.estimators.setup.local_start import with_local_start
from shardfit.estimators.setup.null_model import NullModel
from shardfit.estimators.setup.rank import Scales, centred, decorrelated, refined, stand_ins
from shardfit.estimators.setup.sample_fit import STEPS, TOLERANCE, WIDEST_FIT, RidgeLoss
from shardfit.estimators.setup.stages import first_share, survey_in_stages
from shardfit.estimators.setup.survey import problem_of, set_up_pooled, solver_of, surveyed
from shardfit.formula.expressions import column_suffixes
from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Point
from shardfit.numerics.newton import minimise
from shardfit.protocol.centers import Centers, RawCenters
from shardfit.protocol.request import Replies, Tally, Together
from shardfit.protocol.requests.derivatives import Derivatives, NullLoss
from shardfit.protocol.requests.survey import CrossProduct, Ranges

_ROWS = 1 << 16  # Twice as many with factors, whose rare levels should be seen.
_NUMBERS = 1 << 24  # 128 MB.
_SHARP = 0.025  # A mean squared error of the linear predictor from which two passes suffice.
_SHARP_NUMBERS = 12_000_000  # 96 MB, the most for a sample that is enlarged to be so sharp.
# A mean loss this many times the sample's null loss shows that it is unlike the rest.
_MISLED = 3.0


def set_up_with_pilot(centers: RawCenters, settings: Settings) -> Problem:
    """Guess the design and the estimate from a sample, so that the survey is a Newton pass too."""
    return with_local_start(set_up_and_ask(centers, settings, {})[0])


def set_up_and_ask(
    raw: RawCenters, settings: Settings, requests: dict[str, Tally[Any]]
) -> tuple[Problem, Replies]:
    """Given any `requests`, the survey answers them instead of giving derivatives."""
    inputs, levels = raw.inputs, None
    unsurveyed = raw.sample(_sample_rows(inputs))
    has_own_rule = settings.control.start is not None or settings.control.tolerance
    while unsurveyed:
        sample, extent = surveyed(unsurveyed, levels, strict=False)
        if sample.census.faults or not extent.rows:
            break
        guess, gram = decorrelated(centred(sample, extent))
        free = guess.find_aliases(gram)[0]
        pilot = _fit_pilot(guess, gram, free, all_rows=None if requests else raw)

        if pilot and (settings.penalty or inputs.formula.effects or has_own_rule):
            pilot = replace(pilot, first_share=None)  # Those fits could not end after the stages.
        also = {**requests} if free.all() else {"gram": CrossProduct(), **requests}
        centers, replies = _survey(raw, guess, free, None if requests else pilot, also)
        vet(inputs, centers.census)
        levels = levels_found(inputs, centers.census)
        if levels != sample.design.levels:
            continue
        if problem := _confirmed(guess, free, centers, replies, settings, pilot):
            return problem, replies
        break
    problem = set_up_pooled(raw, settings)
    return problem, problem.centers.ask(Together(requests)) if requests else Replies()


def _survey(
    raw: RawCenters, guess: Scales, free: Array, pilot: Pilot | None, also: dict[str, Tally[Any]]
) -> tuple[Centers, Replies]:
    """With the derivatives at the pilot's estimate, if there is one."""
    family, extent = guess.centers.family, {"extent": Ranges()}
    if pilot and pilot.beta is not None:
        if pilot.first_share and (
            staged := survey_in_stages(raw, pilot, solver_of(guess, free), also | extent)
        ):
            return staged
        also = also | {"pooled": Derivatives(family, pilot.beta, measures=True, rough=pilot.rough)}
        if family.is_quadratic:  # This may be the only pass.
            also["null"] = NullLoss(family, pilot.null_constants)
    return raw.survey(guess.centers.design, **also, **extent)


def _confirmed(
    guess: Scales,
    free: Array,
    centers: Centers,
    replies: Replies,
    settings: Settings,
    pilot: Pilot | None,
) -> Problem | None:
    """The problem in the sample's basis, unless all the rows show that to be ill-conditioned."""
    # Steps are judged by all the rows' reach, since one outlier can make a short step long.
    reach, spread = replies["extent"].reach(), replies["extent"].spread()
    scales = Scales(centers, reach, np.maximum(guess.magnitude, reach), guess.mean_offset, spread)
    if scales.may_share_outliers:
        return None
    rank = free, np.empty((len(free), 0))
    if not free.all():
        gram = replies["gram"].matrix()
        rank = scales.find_aliases(gram)
        differs = (rank[0] != free).any()
        if rank[0].all():
            needs_shifts = bool(set_by_levels(centers.layout, gram))
        else:
            needs_shifts = bool(differs and scales.wild.any())
        if needs_shifts or refined(scales, gram, trusting=not differs):
            return None
        if differs and stand_ins(scales, gram):
            return None
    pooled, stages = replies.get("pooled"), tuple(replies.get("stages", ()))
    if pilot and (pooled or stages):
        loss = pooled.loss if pooled else sum(stage.sums.loss for stage in stages)
        is_alike = loss <= _MISLED * pilot.null_loss * centers.weight
        pilot = replace(pilot, pooled=pooled, stages=stages) if is_alike else None
    problem = problem_of(scales, rank, settings, pilot)
    if pilot and "null" in replies:
        problem.null.begin_at(pilot.null_constants, replies["null"])
    return problem


def _fit_pilot(
    guess: Scales, gram: Array, free: Array, all_rows: RawCenters | None
) -> Pilot | None:
    sample, solver = guess.centers, solver_of(guess, free)
    is_one_outcome = sample.family.is_categorical and len(sample.census.outcomes) < 2
    if len(solver.free) > WIDEST_FIT or is_one_outcome or sample.family.is_survival:
        return None
    rows = sample.census.stored_rows
    likelihood = Likelihood(sample.family, sample.layout)
    # The cross-product stands for each predictor's Hessian.
    each = [gram] * sample.family.predictors + [1.0] * len(sample.family.scalars)
    rough = (
        rows > _ROWS / 2
        and not sample.family.is_quadratic
        and may_be_rough(likelihood, Information.dense(block_diag(*each)), solver.free, FOR_STEPS)
    )
    loss = RidgeLoss.of(sample, solver, gram.diagonal() / rows, rough)
    if not (found := loss.minimum(guess.mean_offset)):
        return Pilot(sample, solver.free, rough)
    best, null_loss = found[0], found[1] / sample.weight
    wanted = _rows_for_precision(sample, best) if solver.family.can_separate else 0
    # With few events a sample is a vague guide. A larger one costs less than a pass.
    is_vague = rows >= _ROWS / 2 and wanted >= 2 * rows
    if is_vague and all_rows and (larger := all_rows.sample(wanted)):
        loss = replace(loss, sample=larger.survey(sample.design)[0])
        if sharper := minimise(loss, loss(best.target), 3 * TOLERANCE, STEPS):
            sample, best = loss.sample, sharper
    pilot = Pilot(sample, solver.free, rough, best.target, null_loss)
    share = all_rows and first_share(all_rows, sample, best.information, solver.free)
    if share or sample.family.is_quadratic:
        constants = NullModel(sample, sample.family, guess.mean_offset).best_constants()
        # Stages may give the standard errors, so they leave a margin for the sample's misjudging.
        rough = rough and may_be_rough(
            likelihood, best.information, solver.free, FOR_STANDARD_ERRORS / 2
        )
        return replace(pilot, rough=rough, null_constants=constants, first_share=share or None)
    return pilot


def _rows_for_precision(sample: Centers, best: Point) -> int:
    """The error of the linear predictor is about the number of columns over that of events.

    What a guided step leaves of it falls as the sample's rows to the power of 1.5.
    """
    layout = sample.layout
    events = best.information.diagonal()[layout.constant_columns].sum() / sample.row_weight
    error = len(layout.dense_columns) / events if events > 0 else 0.0
    # A sample is held as it was read, and as blocks, which splines can make far wider.
    coded = sum(2 if group.numbers else 1 for group in layout.coded)
    width = max(len(sample.inputs.columns), len(layout.dense_columns) + coded)
    growth = (error / _SHARP) ** (2 / 3)
    return int(min(sample.census.stored_rows * growth, _SHARP_NUMBERS // width))


def _sample_rows(inputs: Inputs) -> int:
    formula = inputs.formula
    numeric = (v for v in formula.predictors if not v.is_factor)
    widths = {v.name: len(column_suffixes(v.expression, inputs.states)) for v in numeric}
    width = sum(math.prod(widths.get(name, 1) for name in p.variables) for p in formula.products)
    rows = _ROWS * (2 if any(v.is_factor for v in formula.predictors) else 1)
    return min(rows, _NUMBERS // max(len(inputs.columns), width))
