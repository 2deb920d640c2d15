"""Newton's method on the likelihood with the largest absorbed effect profiled out."""

from dataclasses import replace

import numpy as np

from shardfit.errors import ConvergenceError, DataError, SeparationError, listing
from shardfit.estimators.effects.panel import Panel, remove_perfect_fits
from shardfit.estimators.effects.system import Partialled, System, WithinSolver
from shardfit.estimators.problem import Problem, no_convergence
from shardfit.estimators.setup.start import no_valid_start
from shardfit.families import Family
from shardfit.numerics import Array
from shardfit.numerics.line_search import Point, Search, line_search
from shardfit.protocol.requests.effects.position import Position
from shardfit.protocol.requests.effects.removal import SeparatedByStep

# The last step is taken too, which squares this. It is the most that any one level moves, so the
# Hessian from before that step is right to far more digits.
_TOLERANCE, _CHEAP_TOLERANCE = 1e-3, 1e-6
_STEADY = 0.1  # A step of separation stays this long, and gains this share of the last one's gain.
_LITTLE = 0.01  # Of the loss: a gain at which a long step is worth a pass to check.
_UNMOVED = 1e-8  # The sum of squares of the moves of rows that a direction of separation spares.
_UNMOVED_BY_EFFECTS = 1e-3  # Dummies have no outliers, so a row is either spared or moved far.


class WithinLoss:
    """Calling it makes one pass, and any that conjugate gradients need."""

    system: System  # Of the last call.
    solution: Partialled  # At the minimum.

    def __init__(self, problem: Problem, panel: Panel) -> None:
        self._problem, self._panel, self._family = problem, panel, problem.family
        self._solver = WithinSolver(panel, problem.passes_are_cheap)
        self._beta: Array | None = None  # Where to start.
        self.counts = remove_perfect_fits(panel, problem.family)
        self.counted = panel.remaining(self.counts)  # Separated rows stay in it, as in fixest.
        self.separated_rows, self.moving = 0.0, np.zeros(len(problem.free), bool)
        low, high = self.counts.extent.low, self.counts.extent.high
        spans = np.where(high > low, high - low, abs(high))
        self._reach = np.append(spans, np.ones(sum(panel.sizes)))

    def __call__(self, beta: Array) -> Point:
        """With the observed Hessian, or with the expected one where that is indefinite."""
        for expected in (False, True):
            self.system = self._solver.at(Position(self._family, self._panel.sizes, beta, expected))
            if self.system.sums.loss == np.inf:
                break
            if expected or not self.system.may_be_indefinite:
                step = self.system.step()
                if expected or not self.system.may_be_indefinite:
                    return self._point(beta, step)
        return Point.invalid(beta)

    def _point(self, beta: Array, step: Array) -> Point:
        sums = self.system.sums
        solver = replace(self._problem.solver, family=self._family, reach=self._reach)
        change = solver.change(step, beta, sums.loss, sums.curvature)
        return Point(beta, sums.loss, sums.gradient, None, step, change)

    def _first_point(self) -> Point:
        zeros, given = np.zeros(len(self._reach)), self._problem.given_start()
        if self._beta is None and given is not None:
            self._beta = np.append(given, zeros[len(given) :])
        if self._beta is not None and (point := self(self._beta)).loss < np.inf:
            return point
        guess = self._solver.at(Position(self._family, self._panel.sizes, None))
        if guess.sums.loss < np.inf and (point := self(guess.step())).loss < np.inf:
            return point
        if (point := self(zeros)).loss < np.inf:
            return point
        raise no_valid_start(self._family)

    def minimum(self, family: Family) -> Position:
        self._family, problem, sizes = family, self._problem, self._panel.sizes
        if family.is_quadratic:
            self._problem.given_start()  # It is only checked: one step from anywhere is exact.
            self.system = self._solver.at(Position(family, sizes, np.zeros(len(self._reach))))
            if self.system.sums.loss == np.inf:
                raise DataError(f"`{problem.response}` is too large to square. Rescale it.")
            self.solution = self.system.partialled()
            return Position(family, sizes, self.solution.step)
        self._beta = self._iterate()
        return replace(self.system.position, beta=self._beta)

    def _exact_point(self, point: Point) -> Point:
        """fixest's standard errors use Fisher's information, except where theta is estimated."""
        family, beta = self._family, point.beta
        is_observed = family.estimates_theta and not self.system.sums.has_concave_rows
        if not (family.is_canonical or is_observed):
            beta = point.target
            self.system = self._solver.at(Position(family, self._panel.sizes, beta, expected=True))
            if self.system.sums.loss == np.inf:
                raise self._failure()
        self.solution = self.system.partialled()
        return self._point(beta, self.solution.step)

    def _iterate(self) -> Array:
        problem = self._problem
        usual = _CHEAP_TOLERANCE if problem.passes_are_cheap else _TOLERANCE
        tolerance = problem.settings.control.tolerance or usual
        point, previous = self._first_point(), None
        # Only what a column varies within levels can move a row, and no one row has more than all.
        sums = self.system.sums
        within = np.sqrt(sums.gram.diagonal().clip(0) * self.counts.totals[3] / sums.curvature)
        self._reach[: len(within)] = np.minimum(self._reach[: len(within)], within)
        point = self._point(point.beta, point.step)
        for _ in range(problem.max_steps):
            is_stalled = previous is not None and previous.change <= point.change < _TOLERANCE
            if point.change <= tolerance or is_stalled:
                point = self._exact_point(point)
                if point.change <= 2 * tolerance or is_stalled:
                    return point.target
            if previous and self._sets_rows_aside(point, previous):
                self._beta = point.target
                point, previous = self._first_point(), None
            elif following := Search(line_search(point)).run(self):
                point, previous = following, point
            else:
                break
        raise self._failure()

    def _failure(self) -> ConvergenceError:
        remedy = (
            "Use the family's default link" if self._family.edge_means else "Absorb fewer effects"
        )
        return no_convergence(f"The fit with absorbed effects did not converge. {remedy}")

    def _sets_rows_aside(self, point: Point, previous: Point) -> bool:
        """Rows that slopes or several effects predict perfectly. Newton's steps never get there."""
        is_steady = point.decrement > _STEADY * previous.decrement
        little = (_LITTLE if is_steady else _LITTLE**3) * max(point.loss, 1.0)
        if not (self._family.can_separate and point.change > _STEADY and point.decrement < little):
            return False
        shards, request = self._panel.shards, SeparatedByStep(self.system.position, point.step)
        moves, slopes = shards.ask(request), np.abs(point.step * self._reach)[: len(self.moving)]
        is_moving = slopes > _STEADY**2
        if not moves.rows or moves.wrong > (_UNMOVED if is_moving.any() else _UNMOVED_BY_EFFECTS):
            return False
        self.moving |= is_moving
        self.separated_rows += moves.rows
        if self.separated_rows >= self.counts.totals[0]:
            terms = np.array(self._problem.names, str)[self.moving].tolist()
            raise SeparationError(
                f"The effects{f' and {listing(terms)}' * bool(terms)} predict every row perfectly, "
                "so there is no finite estimate. Leave out a term or an effect.",
                terms,
            )
        shards.keep(request)
        if self._family.is_binomial:  # A level may be left with one outcome.
            self.separated_rows += remove_perfect_fits(self._panel, self._family).removed.sum()
        return True
