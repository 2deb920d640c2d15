"""The elastic net (Zou and Hastie 2005), solved on the driver from the exact fit's sums."""

import itertools
from dataclasses import replace

import numpy as np

from shardfit.choices import ElasticNet
from shardfit.estimators.estimate import Estimate, Pooled
from shardfit.estimators.exact.newton import exact
from shardfit.estimators.penalised.cross_validation import cross_validate
from shardfit.estimators.penalised.net_penalty import NetPenalty
from shardfit.estimators.problem import Problem
from shardfit.estimators.setup.start import first_valid, starts
from shardfit.numerics import Array
from shardfit.numerics.newton import minimise
from shardfit.protocol.solver import Measuring

_SAMPLE_TOLERANCE = 1e-2  # Below the sample's own error.
_SAMPLE_STEPS = 15  # A sample that needs more gives no useful start.


def elastic_net(problem: Problem, net: ElasticNet) -> Estimate:
    if problem.centers.layout.intercept is not None:
        problem.require_both_outcomes()
    penalty = NetPenalty.of(problem, net.l1_ratio)
    null = penalty.from_design @ problem.null.start()
    guesses = _starts(problem, penalty, net.alphas, null)
    alpha, start, tables, choice = net.alphas[0], guesses[0], {}, ""
    if len(net.alphas) > 1:
        table, chosen, start = cross_validate(problem, penalty, net, guesses, null)
        alpha, tables = net.alphas[chosen], {"cross_validation": table}
        choice = f" (chosen from {len(net.alphas)} by {net.folds}-fold cross-validation)"
    estimate = _fit(problem, penalty, alpha, start) if alpha else exact(problem)
    return replace(
        estimate,
        has_standard_errors=False,
        penalty=f"elastic net, alpha {alpha:g}{choice}, l1_ratio {net.l1_ratio:g}",
        tables=tables,
        notes=("An elastic net fit has no valid standard errors, p-values or AIC",),
    )


def _starts(
    problem: Problem, penalty: NetPenalty, alphas: tuple[float, ...], null: Array
) -> list[Array]:
    """For each alpha, the sample's fit if it has one, else the last start."""
    pilot = problem.pilot
    if (given := problem.given_start()) is not None:
        return [penalty.from_design @ given] * len(alphas)
    if pilot is None:
        return [null] * len(alphas)
    found, start, sample = [], null, pilot.sample
    for alpha in alphas:
        objective = penalty.objective(sample.ask, alpha * sample.weight)
        if best := minimise(objective, objective(start), _SAMPLE_TOLERANCE, _SAMPLE_STEPS):
            start = best.target
        found.append(start)
    return found


def _fit(problem: Problem, penalty: NetPenalty, alpha: float, start: Array) -> Estimate:
    centers, solver = problem.centers, problem.solver
    ask = Measuring(problem.null.ask_with)
    objective = penalty.objective(ask, alpha * centers.weight)
    others = starts(centers, solver, problem.null)
    positions = itertools.chain([start], (penalty.from_design @ beta for beta in others))
    first = first_valid(objective, positions, problem.family)
    failure = f"The elastic net did not converge at alpha {alpha:g}. Use a larger alpha"
    position = problem.minimum(objective, first, f"{failure} or the default link").target
    # The penalty determines collinear columns too, so none is dropped.
    solver = replace(solver, free=np.ones(len(position), bool))
    problem = replace(problem, solver=solver, aliases=np.empty((len(position), 0)))
    beta = penalty.to_design @ position
    coefficients = np.where(penalty.penalised, position, problem.to_formula @ beta)
    return Estimate(problem, beta, Pooled.of(ask.last, at_optimum=True), coefficients=coefficients)
