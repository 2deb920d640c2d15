"""A weighted sample that stands in for all the rows, to predict what a pass would find."""

from dataclasses import replace

import numpy as np

from shardfit.estimators.exact.control_variate import by_sample, last_point
from shardfit.estimators.problem import Problem
from shardfit.families.links import quiet
from shardfit.numerics import Array
from shardfit.numerics.blas import threads_for
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Objective, Point, improves
from shardfit.numerics.newton import minimise
from shardfit.protocol.centers import Centers
from shardfit.protocol.requests.derivatives import Derivatives, DerivativeSums, Tilted

_WORTH_GUIDING = 1e-4  # After a smaller step, Newton's method needs no help.
_GUIDE_TOLERANCE = 0.025  # That step is taken too, which leaves less than the sample's own error.
_GUIDE_STEPS = 8  # A sample that needs more is no guide.
_LONGEST_UNCHECKED = 5e-3  # Of a step. No longer one is left to the sample, however good that is.
_MOST_TILT = 1.5  # The most that one column adds to a row's weight, as a share.
_MOST_GROWTH = 3.0  # Of a column's curvature in one step. Beyond it, no rule of thumb holds.
_MOST_DOUBT = 4e-5  # The relative error allowed in a standard error.
_TOLERANCES = 2  # The same in an exacting fit, in units of its tolerance.


class Surrogate:
    """The sample's loss, corrected to agree with all the rows' at some point."""

    def __init__(self, sample: Centers, problem: Problem, rough: bool = False) -> None:
        self._rough = rough
        self._sample, self._problem, self._solver = sample, problem, problem.solver
        self._scale = problem.centers.weight / sample.weight
        self._tilt: Array | None = None
        self._known: dict[bytes, DerivativeSums] = {}

    def _rake(self, point: Point) -> None:
        """Reweight the rows, so that each column and level has about its pooled curvature."""
        constant, own = np.zeros(len(point.beta)), self._hessian(point.beta)
        constant[self._sample.layout.constant_columns] = 1.0
        gap = (point.information - own) @ constant
        tilt = own.solve(gap, self._solver.free & (own.diagonal() > 0))
        if tilt is not None:
            most = _MOST_TILT / self._solver.reach.clip(np.finfo(float).tiny)
            self._tilt, self._known = tilt.clip(-most, most), {}

    def _ask(self, beta: Array, exactly: bool = False) -> DerivativeSums:
        request = Derivatives(self._solver.family, beta, rough=self._rough and not exactly)
        return self._sample.ask(request if self._tilt is None else Tilted(request, self._tilt))

    def _sums(self, beta: Array, exactly: bool = False) -> DerivativeSums:
        """Kept, since each point that all the rows were asked about is used twice."""
        key = beta.tobytes()
        if key not in self._known:
            self._known[key] = self._ask(beta, exactly)
        return self._known[key]

    def _hessian(self, beta: Array, exactly: bool = False) -> Information:
        return self._sums(beta, exactly).hessian.information() * self._scale

    def matched_at(self, point: Point) -> Objective:
        """The sample's loss, corrected to have the pooled value, gradient and Hessian at the point.

        After Jordan, Lee and Yang (2019). The sample supplies only the higher derivatives, which
        Newton's method takes to be zero.
        """
        if not self._known:
            self._rake(point)
        anchor, scale = self._sums(point.beta), self._scale
        loss_gap = point.loss - scale * anchor.loss
        gradient_gap = point.gradient - scale * anchor.gradient
        hessian_gap = point.information - self._hessian(point.beta)

        @quiet  # A wild trial gets an infinite loss.
        def objective(beta: Array) -> Point:
            sums, move = self._ask(beta), beta - point.beta
            pull = hessian_gap @ move
            loss = scale * sums.loss + loss_gap + move @ (gradient_gap + pull / 2)
            gradient = scale * sums.gradient + gradient_gap + pull
            hessian = sums.hessian.information() * scale + hessian_gap
            return self._solver.point(beta, loss, gradient, hessian, scale * sums.curvature)

        return objective

    def guide(self, point: Point) -> Array | None:
        """A better next estimate than Newton's."""
        objective = self.matched_at(point)
        best = minimise(objective, point, min(_GUIDE_TOLERANCE, point.change / 2), _GUIDE_STEPS)
        return None if best is None else best.target - self._gap_growth(point, best)

    def _gap_growth(self, point: Point, best: Point) -> Array:
        """What a step to `best` loses by taking the gap between the Hessians to be constant.

        A level's part of the gap grows with its curvature, and a rare level's may move far.
        """
        gap, move = point.information - self._hessian(point.beta), best.target - point.beta
        with np.errstate(all="ignore"):
            growth = best.information.diagonal() / point.information.diagonal()
            growth /= np.median(np.nan_to_num(growth, nan=1.0))
        growth = np.where((growth < _MOST_GROWTH) & (growth > 1 / _MOST_GROWTH), growth, 1.0)
        pull = growth * (gap @ (np.sqrt(growth) * move)) - gap @ move
        shift = best.information.solve(pull, self._solver.free)
        return 0 * move if shift is None else shift


class Accelerator(Surrogate):
    """Uses the pilot's sample to save the exact fit some passes, until it proves a poor guide."""

    def __init__(self, problem: Problem) -> None:
        assert problem.pilot is not None
        super().__init__(problem.pilot.sample, problem, problem.pilot.rough)
        self._is_trusted = True

    def guide(self, point: Point) -> Array | None:
        """A sample of all the rows needs no correcting, and leads to the very answer."""
        if not self._problem.sample_is_whole:
            return super().guide(point)

        def objective(beta: Array) -> Point:
            return self._solver.point_from(beta, self._ask(beta, exactly=True))

        best = minimise(objective, point, self._problem.tolerance**0.5 / 3, _GUIDE_STEPS)
        return None if best is None else best.target

    def step(self, loss: Objective, point: Point) -> Point | None:
        if not self._is_trusted or point.change <= _WORTH_GUIDING:
            return None
        proposal = self.guide(point)
        trial = None if proposal is None else loss(proposal)
        self._is_trusted = trial is not None and improves(trial, point)
        return trial if self._is_trusted else None

    def last_step(self, point: Point, previous: Point | None) -> Point | None:
        """The point with its step and the Hessian at that step's end, if they need no pass.

        The sample predicts how the Hessian changes along a short step. It is believed only if it
        predicted the last, far longer step so well that this one's error is negligible.
        """
        if previous is None:
            return self._from_stages(point)
        problem, free, family = self._problem, self._solver.free, self._solver.family
        # Otherwise the dispersion or the expected Hessian needs a pass anyway.
        is_enough = family.is_canonical and not family.estimates_dispersion
        if problem.sample_is_whole or not (self._is_trusted and is_enough):
            return None
        if point.change > _LONGEST_UNCHECKED:
            return None
        if (inverse := point.information.inverse_block(free)) is None:
            return None
        exactly = not problem.may_end_roughly(point.information)
        here = self._hessian(point.beta, exactly)
        miss = point.information - previous.information - (here - self._hessian(previous.beta))
        with threads_for(len(free)):
            shifts = np.einsum("ij,ij->j", miss @ inverse, inverse)[free]
        # A standard error is off by half as much as its variance.
        error = np.abs(shifts / inverse.diagonal()[free]).max(initial=0.0) / 2
        # Collinear terms cancel, so `change` alone may overstate the length of the last step.
        gain = point.decrement / max(previous.decrement, np.finfo(float).tiny)
        shrinkage = max(point.change / previous.change, np.sqrt(abs(gain)))
        doubt = max(error * shrinkage, _mismatch(point, here) ** 2 * point.change)
        # The step is off by the same share of its length in standard errors.
        length = np.sqrt(abs(point.decrement) / min(problem.centers.row_weight, 1.0))
        allowed = _TOLERANCES * problem.tolerance if problem.is_exacting else _MOST_DOUBT
        if not (doubt <= allowed and doubt * length <= _MOST_DOUBT):
            return None
        drift = self._hessian(point.target, exactly) - here
        step = point.step - inverse @ (drift @ point.step) / 2
        return replace(point, step=step, hessian=point.information + drift)

    def _from_stages(self, point: Point) -> Point | None:
        pilot, problem = self._problem.pilot, self._problem
        if not (pilot and pilot.stages and np.array_equal(point.beta, pilot.stages[-1].beta)):
            return None
        if problem.family.is_binomial and np.any(pilot.stages[0].sums.aic_sums):
            return None  # With counts that R rounds, the AIC needs a pass.
        nearer = self._solver.point_from(
            point.target, by_sample(problem, pilot.stages, point.target)
        )
        return last_point(problem, pilot.stages, nearer.target)


def _mismatch(point: Point, hessian: Information) -> float:
    """How far the sample misjudges the curvature along the step, as one of sorted rows may."""
    pooled = point.decrement
    return abs(float(point.step @ (hessian @ point.step)) / pooled - 1) if pooled > 0 else 0.0
