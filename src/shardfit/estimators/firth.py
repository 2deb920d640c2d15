"""Firth's (1993) bias-reduced logistic fit, and the intercept correction of Puhr et al. (2017).

The loss is penalised by half the log-determinant of the pooled information. With the leverages
held fixed that is an ordinary logistic loss, which touches the penalised one from above.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from shardfit.engines.centers import Centers
from shardfit.errors import ConvergenceError, OptionError
from shardfit.estimators.local_fits import null_start
from shardfit.estimators.outcomes import require_both_outcomes
from shardfit.estimators.pilot import Opening
from shardfit.estimators.problem import Estimate, Pooled, Problem
from shardfit.estimators.start import first_valid
from shardfit.numerics import Array
from shardfit.numerics.linear import cholesky, invert_free, submatrix
from shardfit.numerics.newton import Point, is_no_worse, minimise
from shardfit.requests.base import Tally, Together
from shardfit.requests.derivatives import Derivatives, Slopes
from shardfit.requests.leverage import Leveraged
from shardfit.requests.objective import Space

_NEAR = 0.03  # Farther from the estimate than this, the last pass's leverages are good enough.
_HASTY_STEPS = 8
_SAMPLE_STEPS = 200


class _Penalised:
    """The penalised loss. A point takes two passes, since leverages need the information."""

    plain: Slopes  # Without the penalty, at the last point.

    def __init__(self, centers: Centers, space: Space) -> None:
        self._centers, self._space = centers, space
        self._anchor: tuple[Array, Array] | None = None
        # What the leverages' own movement takes from the Hessian, learned step by step.
        self._slack = np.zeros((len(space.free),) * 2)

    def __call__(self, beta: Array, hasty: bool = False) -> Point:
        """A hasty point has the right loss, but may step by the last point's leverages."""
        space, earlier = self._space, self._anchor
        request = Derivatives(space.family, beta)
        parts: dict[str, Tally[Any]] = {"plain": replace(request, measures=True)}
        if earlier:
            parts["stale"] = Leveraged(request, *earlier)
        replies = self._centers.ask(Together(parts))
        self.plain = replies["plain"]
        information = replies["plain"].hessian.matrix()
        factor = cholesky(submatrix(information, space.free))
        inverse = invert_free(information, space.free)
        if factor is None or inverse is None or not np.isfinite(self.plain.loss):
            return space.point(beta, np.inf, self.plain.gradient, information, 0.0)
        loss = self.plain.loss - float(np.log(factor.diagonal()).sum())
        self._anchor = beta, inverse
        if hasty and earlier:
            point = space.point_from(beta, replace(replies["stale"], loss=loss))
            if point.change > _NEAR:
                return point
        fresh = self._centers.ask(Leveraged(request, beta, inverse))
        point = space.point_from(beta, replace(fresh, loss=loss))
        if earlier and point.change < 1:
            self._learn(beta - earlier[0], replies["stale"].gradient - fresh.gradient)
            hessian = point.hessian - self._slack
            corrected = space.point(beta, loss, point.gradient, hessian, fresh.curvature)
            if corrected.change < 1:
                return corrected
        self._slack *= 0.0
        return point

    def _learn(self, moved: Array, effect: Array) -> None:
        """A symmetric rank-one update, skipped where it would divide by almost nothing."""
        missed = effect - self._slack @ moved
        if abs(missed @ moved) > 1e-3 * np.abs(missed * moved).sum():
            self._slack += np.outer(missed, missed) / (missed @ moved)

    def solve(self, starts: list[Array], tolerance: float, steps: int) -> Array | None:
        point = first_valid(self, iter(starts), self._space)
        for _ in range(_HASTY_STEPS):
            if point.change <= _NEAR:
                break
            trial = self(point.beta + point.step / max(1.0, point.change / 4), hasty=True)
            if not is_no_worse(trial.loss, point.loss):
                point = self(point.beta)
                break
            point = trial
        else:
            point = self(point.beta)
        best = minimise(self, point, tolerance, steps)
        return None if best is None else best.beta + best.step


def firth(opening: Opening) -> Estimate:
    problem = opening.problem
    corrects_intercept = problem.settings.penalty == "flic"
    if corrects_intercept:
        if problem.centers.layout.intercept is None:
            raise OptionError(
                'penalty="flic" corrects the intercept, and the formula has none. Give it one, or '
                'use penalty="firth".'
            )
        require_both_outcomes(problem)
    objective = _Penalised(problem.centers, problem.space)
    beta = objective.solve(_starts(opening), problem.tolerance, problem.settings.control.max_rounds)
    if beta is None:
        raise _no_convergence()
    slopes, words = objective.plain, "Firth"
    if corrects_intercept:
        beta, slopes = _correct_intercept(problem, beta)
        words = "Firth, with the intercept refitted (FLIC)"
    return Estimate(beta, problem.family, Pooled.at_optimum(slopes), penalty=words)


def _starts(opening: Opening) -> list[Array]:
    problem, pilot = opening.problem, opening.pilot
    null, start = null_start(problem), problem.given_start()
    if start is None and pilot and pilot.beta is not None and opening.slopes:
        if pilot.sample.census.stored_rows == problem.centers.census.stored_rows:
            on_driver = _Penalised(pilot.sample, problem.space)
            start = on_driver.solve([pilot.beta, null], problem.tolerance / 10, _SAMPLE_STEPS)
        else:
            start = pilot.beta
    return [null] if start is None else [start, null]


def _correct_intercept(problem: Problem, beta: Array) -> tuple[Array, Slopes]:
    """Refit the intercept alone, so that the fitted probabilities sum to the events."""
    space = replace(problem.space, free=np.arange(len(beta)) == problem.centers.layout.intercept)
    replies: list[Slopes] = []

    def objective(trial: Array) -> Point:
        replies[:] = [problem.null.beside(Derivatives(space.family, trial, measures=True))]
        return space.point_from(trial, replies[0])

    steps = problem.settings.control.max_rounds
    best = minimise(objective, objective(beta), problem.tolerance, steps)
    if best is None:
        raise _no_convergence()
    return best.beta + best.step, replies[0]


def _no_convergence() -> ConvergenceError:
    return ConvergenceError(
        "The Firth fit did not converge. Leave out nearly collinear terms, or raise "
        "`Control(max_rounds=...)`."
    )
