"""A fit with absorbed effects, in the conventions of R's fixest (Bergé 2018)."""

from dataclasses import replace

import numpy as np

from shardfit.design.design import Design
from shardfit.design.effects import FittedEffect
from shardfit.design.vetting import levels_found, row_count, vet
from shardfit.errors import listing
from shardfit.estimators.effects.newton import WithinLoss
from shardfit.estimators.effects.panel import Panel, describe_removed
from shardfit.estimators.effects.theta import with_theta
from shardfit.estimators.estimate import Estimate, FoundEffects, Pooled
from shardfit.estimators.problem import Problem, Settings
from shardfit.estimators.setup.null_model import NullModel
from shardfit.estimators.setup.survey import refuse_twin_names
from shardfit.numerics import Array
from shardfit.numerics.blas import one_blas_thread
from shardfit.numerics.information import Information
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.requests.effects.intercepts import over
from shardfit.protocol.requests.effects.outcome import EffectsAndScores, OutcomeSums
from shardfit.protocol.requests.effects.within import LevelTotals
from shardfit.protocol.solver import NewtonSolver

_EXPLAINED = 1e-9  # The share of a column's variation that an effect which absorbs it may leave.


def set_up_absorbed(raw: RawCenters, settings: Settings) -> Problem:
    """One survey is enough: centring within levels conditions the columns, and shows the rank."""
    inputs = raw.inputs
    blank = {variable.name: () for variable in inputs.variables if variable.is_factor}
    centers, _ = raw.survey(Design(inputs.formula, inputs.states, blank))
    vet(inputs, centers.census)
    if blank:
        design = Design(inputs.formula, inputs.states, levels_found(inputs, centers.census))
        centers = replace(centers, reader=replace(centers.reader, design=design))
    refuse_twin_names(centers.layout)
    ones, null = np.ones(centers.layout.width), NullModel(centers, inputs.family, 0.0)
    solver = NewtonSolver(inputs.family, ones > 0, ones)
    return Problem(centers, settings, solver, np.empty((len(ones), 0)), ones, null, ones)


@one_blas_thread()
def absorbed(problem: Problem) -> Estimate:
    problem.require_both_outcomes()
    panel = Panel.of(problem.centers)
    loss = WithinLoss(problem, panel)
    position, notes = with_theta(problem, panel.shards, loss.minimum)
    family, solution, counts, width = position.family, loss.solution, loss.counts, len(problem.free)

    assert position.beta is not None
    undone = solution.aliases @ position.beta[:width][~solution.free]  # An aliased slope is zero.
    beta = position.beta - np.append(undone, -undone @ solution.projection)
    is_robust = problem.settings.cov_type != "model" or not family.is_likelihood
    projection = solution.projection if is_robust else None
    outcome = panel.shards.ask(
        EffectsAndScores(replace(position, beta=beta), projection, panel.ways)
    )

    # A term that only the effects span is tied to no other, and says nothing of their estimates.
    is_absorbed = ~solution.free & (solution.gram.diagonal() <= solution.floor)
    aliases = np.where(
        is_absorbed[~solution.free], np.eye(width)[:, ~solution.free], solution.aliases
    )
    problem = replace(
        problem,
        solver=NewtonSolver(family, solution.free, problem.solver.reach),
        aliases=aliases,
        noise=solution.gram.diagonal().clip(0),
        null=NullModel(loss.counted, family, counts.extent.offset / counts.extent.rows),
    )
    fitted = _normalised(panel, outcome, beta[width:], counts.others[0])
    deviance, is_separated = 2 * outcome.loss, loss.moving & ~solution.free
    separation = _separation(problem, loss.separated_rows, is_separated)
    found = FoundEffects(
        fitted,
        outcome,
        counts.totals,
        levels=(counts.levels, *(int(np.sum(n > 0)) for n in panel.by_effect(counts.others[0]))),
        removed=round(counts.removed.sum()),
        within_r_squared=1 - deviance / solution.effects_only
        if family.is_quadratic and solution.effects_only > 0
        else None,
        cautions=separation * bool(is_separated.any()),
    )
    notes += (
        *describe_removed(panel, counts.removed, family),
        *separation * (not is_separated.any()),
        *_absorbers(problem, panel, loss, is_absorbed & ~is_separated),
    )
    information, measures = Information.dense(solution.gram), outcome.measures
    pooled = Pooled(deviance, np.zeros(width), information, measures.pearson, measures.aic_sums)
    return Estimate(problem, beta[:width] * solution.free, pooled, notes=notes, effects=found)


def _normalised(
    panel: Panel, outcome: OutcomeSums, others: Array, rows: Array
) -> tuple[FittedEffect, ...]:
    """In the formula's order. Each but the first is measured from its own first level."""
    largest = panel.largest_effect(outcome.keys, outcome.levels)
    by_effect = [largest, *panel.by_effect(np.array([np.where(rows > 0, others, np.nan), rows]))]
    found = {e: panel.fitted(e, *own) for e, own in zip(panel.effects, by_effect, strict=True)}
    first, *rest = (found[effect] for effect in panel.shards.inputs.formula.effects)
    for effect in rest:
        used = effect.order()
        reference = effect.estimates[used[0]]
        effect.estimates[:] -= reference
        first.estimates[:] += reference
    return first, *rest


def _absorbers(problem: Problem, panel: Panel, loss: WithinLoss, absorbed: Array) -> list[str]:
    """Sentences that say which effects absorb which terms."""
    sums, names, by = loss.system.sums, np.array(problem.names, str), {}
    is_largest = sums.gram.diagonal() <= loss.solution.floor
    by[f"`{panel.effects[0].name}`"] = absorbed & is_largest
    if (left := absorbed & ~is_largest).any():
        columns = np.flatnonzero(left)
        middles = loss.counts.extent.middles[columns]
        totals = panel.shards.ask(LevelTotals(panel.sizes, columns, middles))
        for effect, own in zip(panel.effects[1:], panel.by_effect(totals[:, :-1]), strict=True):
            is_alone = np.zeros(len(left), bool)
            is_alone[columns] = (
                own[:-1] ** 2 @ over(1.0, own[-1]) >= (1 - _EXPLAINED) * totals[:-1, -1]
            )
            by[f"`{effect.name}`"], left = left & is_alone, left & ~is_alone
        by[listing(effect.name for effect in panel.effects) + " together"] = left
    return [
        f"Absorbed by {effects}, so that no variation is left: {listing(names[own].tolist(), 50)}."
        for effects, own in by.items()
        if own.any()
    ]


def _separation(problem: Problem, rows: float, is_separated: Array) -> tuple[str, ...]:
    terms = np.array(problem.names, str)[is_separated].tolist()
    if not rows:
        return ()
    cause = f"{listing(terms)} and the effects" if terms else "the effects together"
    return (
        f"Separation: {cause} predict {row_count(round(rows))} perfectly."
        + f" There is no finite estimate for {listing(terms)}." * bool(terms)
        + " Those rows still count, but do not affect the other estimates.",
    )
