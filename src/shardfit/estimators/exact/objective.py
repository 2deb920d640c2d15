"""The loss of all the rows, with those that are separated set aside and the rest kept valid."""

import functools
from dataclasses import replace

import numpy as np

from shardfit.estimators.estimate import Estimate, Pooled
from shardfit.estimators.exact import control_variate, separation
from shardfit.estimators.exact.accelerator import Accelerator
from shardfit.estimators.exact.edge import Boundary
from shardfit.estimators.problem import Problem
from shardfit.estimators.setup.start import first_valid, starts
from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Point, Search, line_search
from shardfit.numerics.newton import RUNAWAY_STEP
from shardfit.protocol.requests.derivatives import Derivatives, DerivativeSums
from shardfit.protocol.requests.separation import Remaining, Separated

_ROUGH_LOSS = 1.01  # Far more than the stages misjudge a loss by.
_STEPS_BETWEEN_PROOFS = 2  # A failed proof costs a pass, and one more step changes little.


class PooledLoss:
    """Calling it makes one pass over the rows."""

    _sums: DerivativeSums  # Of the last pass.

    def __init__(self, problem: Problem) -> None:
        self._problem, self._solver, self._boundary = problem, problem.solver, Boundary(problem)
        self._proof: separation.Proof | None = None
        self.steps = self._next_proof = 0
        # Standard errors need the expected Hessian, so the pass that should be the last uses it.
        self._uses_expected = False
        self._is_rough = False  # Whether the last Hessian is.

    def __call__(self, beta: Array) -> Point:
        point_from = functools.partial(self._boundary.point, self._solver)
        return self._solver.evaluate(self._ask, beta, point_from)

    def _ask(self, request: Derivatives) -> DerivativeSums:
        hessian = "expected" if self._uses_expected else request.hessian
        request = replace(request, hessian=hessian, measures=True, edge=self._boundary.width)
        request = replace(request, rough=self._is_rough)
        directions = self._proof.directions if self._proof else ()
        self._sums = self._problem.null.ask_with(Remaining(request, directions))
        return self._sums

    def first_point(self, start: Array | None) -> Point:
        problem, pilot = self._problem, self._problem.pilot
        start = problem.given_start() if start is None else start
        if start is None and pilot and pilot.stages:
            start = pilot.stages[-1].beta
            self._sums = control_variate.by_sample(problem, pilot.stages, start)
            point = self._solver.point_from(start, self._sums)
            if point.change < 1:  # It is no true point, so it neither ends nor bars a step.
                self._is_rough = pilot.rough
                return replace(point, loss=_ROUGH_LOSS * point.loss, change=max(point.change, 1e-3))
        if start is None and pilot and pilot.pooled and pilot.beta is not None:
            start, self._sums = pilot.beta, pilot.pooled  # The survey has made this pass.
            point = self._solver.point_from(start, self._sums)
            if (
                problem.family.is_quadratic
                and not problem.passes_are_cheap
                and point.decrement < point.loss
            ):
                return replace(point, change=0.0)  # Its step is exact, and costs no digits.
            if np.isfinite(point.loss):
                self._is_rough = pilot.rough
                return point
        return first_valid(
            self, starts(problem.centers, self._solver, problem.null, start), problem.family
        )

    def step_from(self, point: Point, accelerator: Accelerator | None) -> Point | None:
        """A point with a lower loss; None if there is none along the step."""
        problem, self.steps = self._problem, self.steps + 1
        is_nearly_there = point.change <= problem.tolerance**0.5 and not self._uses_expected
        self._uses_expected = is_nearly_there and not (
            problem.family.is_canonical or self._boundary.width
        )
        # Later long steps may be those of separation, whose proof needs every digit.
        self._is_rough &= self.steps == 1 or point.change < RUNAWAY_STEP
        self._is_rough = self._is_rough and problem.may_end_roughly(point.information)
        if accelerator and not self._boundary.width and (better := accelerator.step(self, point)):
            return better
        search = Search(line_search(point))
        trial = self(search.trial)
        if trial.loss == np.inf and self._boundary.is_crossed_by(point):
            return Search(line_search(self._within_bounds(point.beta))).run(self)
        search.advance(trial)
        return search.run(self)

    def _within_bounds(self, beta: Array) -> Point:
        """The point whose step crosses no edge of the family's range."""
        self._uses_expected = False
        point = self(beta)
        for _ in range(self._problem.max_steps):
            if not self._boundary.is_crossed_by(point):
                break
            point = self._boundary.point(self._solver, beta, self._sums)
        return point

    def limit_if_separated(self, point: Point, previous: Point | None) -> Point | None:
        """Jump to the limit along a direction of separation, instead of walking there."""
        problem = self._problem
        if self.steps < self._next_proof or not separation.is_suspected(problem, point, previous):
            return None
        self._next_proof = self.steps + _STEPS_BETWEEN_PROOFS
        if not (proof := separation.prove(problem, point.beta, point.step, self._proof)):
            return None
        self._proof, self._solver = proof, replace(self._solver, free=proof.free)
        return self(point.beta - proof.undetermined_part(point.beta))

    def estimate(self, point: Point) -> Estimate:
        """The last step is too small to change the Hessian, so it is taken without another pass."""
        problem, family, edge = self._problem, self._problem.family, None
        if rows := self._boundary.binding_rows(point.target):
            point = self._boundary.point(self._solver, point.beta, self._sums)
            edge = self._boundary.edge(point.target, rows)
        beta, sums, information = point.target, self._sums, point.information
        deviance = max(2 * point.loss - point.decrement, 0.0 if family.is_likelihood else -np.inf)
        is_too_rough = self._is_rough and not problem.may_end_roughly(information)
        self._is_rough = False
        if edge or is_too_rough or not (family.is_canonical or self._uses_expected):
            sums = self._ask(Derivatives(family, beta, "expected"))
            information = sums.hessian.information()
        if edge:  # Any curvature across the edge gives the same variances along it.
            row = sums.curvature / problem.centers.census.stored_rows or 1.0
            information += Information.dense(row * edge.normals.T @ edge.normals)
        if self._proof and family.escapes_at_a_loss:
            request = Derivatives(family, beta, measures=True)
            limit = problem.centers.ask(Separated(request, self._proof.directions))
            sums += limit
            deviance += 2 * limit.loss
        last = point if problem.loose_tolerance else None
        pooled = Pooled(deviance, 0 * beta, information, sums.pearson, sums.aic_sums, last)
        found = separation.describe(problem, self._proof) if self._proof else None
        return Estimate(problem, beta, pooled, found, edge=edge)
