"""Firth's (1993) bias-reduced logistic fit, and the intercept correction of Puhr et al. (2017).

The loss is penalised by half the log-determinant of the pooled information. With the leverages
held fixed that is an ordinary logistic loss, which touches the penalised one from above.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from shardfit.errors import OptionError
from shardfit.estimators.estimate import Estimate, Pooled
from shardfit.estimators.exact.accelerator import Surrogate
from shardfit.estimators.problem import Problem
from shardfit.estimators.setup.start import first_valid
from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Point, improves
from shardfit.numerics.newton import minimise
from shardfit.protocol.request import Tally, Together
from shardfit.protocol.requests.derivatives import Derivatives, DerivativeSums
from shardfit.protocol.requests.leverage import Leveraged
from shardfit.protocol.solver import Measuring, NewtonSolver

_NEAR = 3e-3  # Farther from the estimate than this, the last pass's leverages are good enough.
_ONE_PASS_STEPS = 25  # Each cuts the gain fourfold or ends them, so this is only a backstop.
_SATURATED = 20.0  # Log-odds beyond which a probability is within 2e-9 of 0 or 1.
_SAMPLE_STEPS = 200  # They cost no pass, and under separation many are needed.
_FAILURE = "The Firth fit did not converge. Leave out nearly collinear terms"


class _Penalised:
    """The penalised loss. A point takes two passes, since leverages need the information."""

    plain: DerivativeSums  # Without the penalty, at the last point.

    def __init__(self, ask: Callable[[Tally[Any]], Any], solver: NewtonSolver) -> None:
        self._ask, self._solver = ask, solver
        self._anchor: tuple[Array, Array] | None = None
        # What the leverages' own movement takes from the Hessian, learned step by step.
        self._correction = np.zeros((len(solver.free),) * 2)

    def __call__(self, beta: Array, one_pass: bool = False) -> Point:
        """With `one_pass` the loss is right, but the step may use the last point's leverages."""
        solver, earlier = self._solver, self._anchor
        # Under separation most rows lie far past saturation, so steps are judged relative to that.
        stretch = np.abs(beta * solver.reach).max(initial=_SATURATED) / _SATURATED
        solver = replace(solver, reach=solver.reach / stretch)
        request = Derivatives(solver.family, beta)
        parts: dict[str, Tally[Any]] = {"plain": replace(request, measures=True)}
        if earlier:
            parts["stale"] = Leveraged(request, *earlier)
        replies = self._ask(Together(parts))
        self.plain = replies["plain"]
        information = self.plain.hessian.information()
        inverse = information.inverse_block(solver.free)
        if inverse is None or not np.isfinite(self.plain.loss):
            return Point.invalid(beta)
        loss = self.plain.loss - information.log_determinant(solver.free) / 2
        self._anchor = beta, inverse
        if one_pass and earlier:
            point = solver.point_from(beta, replace(replies["stale"], loss=loss))
            if point.change > _NEAR:
                return point
        fresh = self._ask(Leveraged(request, beta, inverse))
        point = solver.point_from(beta, replace(fresh, loss=loss))
        # A step is done with once it promises less than rounding does to the determinant.
        if point.decrement < np.finfo(float).eps * (information.diagonal() @ inverse.diagonal()):
            return replace(point, change=0.0) if np.isfinite(point.loss) else point
        if earlier and point.decrement < 1:
            moved = beta - earlier[0]
            missed = replies["stale"].gradient - fresh.gradient - self._correction @ moved
            # A symmetric rank-one update, skipped where it would divide by almost nothing.
            sizes = (missed @ inverse @ missed) * (moved @ (information @ moved))
            if (missed @ moved) ** 2 > 1e-6 * abs(sizes):
                self._correction += np.outer(missed, missed) / (missed @ moved)
            hessian = point.information - Information.dense(self._correction)
            corrected = solver.point(beta, loss, point.gradient, hessian, fresh.curvature)
            if np.isfinite(corrected.loss) and corrected.decrement < 1:
                return corrected
        self._correction *= 0.0
        return point

    def approach(self, starts: list[Array]) -> Point:
        """Take one-pass steps while they serve, and end at a point with its own leverages."""
        point = first_valid(self, starts, self._solver.family)
        for _ in range(_ONE_PASS_STEPS):
            if point.change <= _NEAR:
                return point
            trial = self(point.target, one_pass=True)
            if not improves(trial, point):
                break
            is_crawling = point.decrement / 4 < trial.decrement < 0.1
            point = trial
            if is_crawling:
                break
        return self(point.beta)


def firth(problem: Problem) -> Estimate:
    corrects_intercept = problem.settings.penalty == "flic"
    if corrects_intercept:
        if problem.centers.layout.intercept is None:
            raise OptionError(
                'penalty="flic" corrects the intercept, and the formula has none. Give it one, or '
                'use penalty="firth".'
            )
        problem.require_both_outcomes()
    objective = _Penalised(problem.null.ask_with, problem.solver)
    beta = problem.minimum(objective, objective.approach(_starts(problem)), _FAILURE).target
    sums, words = objective.plain, "Firth"
    if corrects_intercept:
        beta, sums = _correct_intercept(problem, beta)
        words = "Firth, with the intercept refitted (FLIC)"
    return Estimate(problem, beta, Pooled.of(sums, at_optimum=True), penalty=words)


def _starts(problem: Problem) -> list[Array]:
    pilot = problem.pilot
    null, start = problem.null_start, problem.given_start()
    if start is None and pilot and pilot.beta is not None and pilot.pooled:
        if problem.sample_is_whole:
            on_driver = _Penalised(pilot.sample.ask, problem.solver)
            first = on_driver.approach([pilot.beta, null])
            best = minimise(on_driver, first, problem.tolerance / 10, _SAMPLE_STEPS)
            start = best.target if best else None
        elif problem.centers.layout.coded:
            start = pilot.beta
        else:  # Where no level can be rare, the estimate lies near the unpenalised one.
            point = problem.solver.point_from(pilot.beta, pilot.pooled)
            sample = Surrogate(pilot.sample, problem)
            guided = sample.guide(point) if np.isfinite(point.loss) else None
            start = pilot.beta if guided is None else guided
    return [null] if start is None else [start, null]


def _correct_intercept(problem: Problem, beta: Array) -> tuple[Array, DerivativeSums]:
    """Refit the intercept alone, so that the fitted probabilities sum to the events."""
    solver = replace(problem.solver, free=np.arange(len(beta)) == problem.centers.layout.intercept)
    ask = Measuring(problem.null.ask_with)
    objective = functools.partial(solver.evaluate, ask)
    return problem.minimum(objective, objective(beta), _FAILURE).target, ask.last
