"""A sample held on the driver, which saves passes over all the rows.

A poor sample may cost passes, but cannot change the answer.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardfit.engines.centers import Centers
from shardfit.errors import ConvergenceError
from shardfit.estimators.null_model import NullModel
from shardfit.estimators.problem import Problem, Settings
from shardfit.estimators.setup import (
    Scales,
    centre,
    decorrelate,
    find_aliases,
    measure,
    pose,
    pose_pooled,
)
from shardfit.estimators.start import candidates, first_valid
from shardfit.model.families import Family
from shardfit.model.layout import Levels
from shardfit.model.vetting import levels_found, vet
from shardfit.numerics import Array
from shardfit.numerics.linear import invert_free
from shardfit.numerics.newton import Point, minimise
from shardfit.requests.base import Tally
from shardfit.requests.derivatives import Curvature, Derivatives, Slopes
from shardfit.requests.objective import Space
from shardfit.requests.survey import CrossProduct, Spread

_ROWS = 1 << 16
_NUMBERS = 1 << 24
_WIDEST_FIT = 1500  # Beyond this, solving on the driver costs as much as the passes it saves.
_TOLERANCE = 0.05
_STEPS = 15
_GUIDE_STEPS = 8
_LONGEST_UNCHECKED = 2e-3
_MISLED = (
    3.0  # A mean loss this many times the sample's null loss shows that it is unlike the rest.
)


@dataclass(frozen=True, eq=False)
class Pilot:
    sample: Centers
    space: Space
    scales: Scales
    beta: Array | None  # None if the sample has no fit.
    null_loss: float = np.inf  # For each unit of weight.
    _known: dict[bytes, Slopes] = field(default_factory=dict)

    @classmethod
    def fit(cls, sample: Centers, family: Family, levels: Levels | None) -> "Pilot | None":
        extent = measure(sample, levels, strict=False)
        if sample.census.faults or not extent.rows:
            return None
        scales, gram = decorrelate(sample, centre(sample, extent))
        space = Space(family, find_aliases(gram, scales.noise(sample))[0], scales.reach)
        pilot = cls(sample, space, scales, None)
        return pilot.fitted(gram.diagonal() / extent.rows) if pilot.is_affordable else pilot

    @property
    def is_affordable(self) -> bool:
        return self.sample.layout.width <= _WIDEST_FIT

    def fitted(self, mean_squares: Array) -> "Pilot":
        """Fit with a light ridge, since a sample often has no events in some rare level."""
        sample, space, layout = self.sample, self.space, self.sample.layout
        weight = sample.roster.weights.sum()
        ridge = mean_squares.copy()
        for group in (group for group in layout.groups if group.factors):
            columns = group.columns[group.columns >= 0]
            ridge[columns] = space.reach[columns] ** 2
        ridge[layout.constant_columns] = 0.0
        ridge *= space.family.can_separate * weight / sample.census.stored_rows

        def objective(beta: Array) -> Point:
            slopes = sample.ask(Derivatives(space.family, beta, _curvature(space.family)))
            return _adjusted(space, beta, slopes, 1.0, beta, 0 * beta, np.diag(ridge))

        level = NullModel(sample, space.family, self.scales.mean_offset).level()
        try:
            start = first_valid(objective, candidates(sample.ask, layout, space, level), space)
        except ConvergenceError:
            return self
        best = minimise(objective, start, _TOLERANCE, _STEPS)
        if best is None:
            return self
        return replace(self, beta=best.beta + best.step, null_loss=start.loss / weight)

    def _scale(self, problem: Problem) -> float:
        return float(problem.centers.roster.weights.sum() / self.sample.roster.weights.sum())

    def _slopes(self, beta: Array) -> Slopes:
        """The sample's derivatives. Each point that all the rows were asked about is used twice."""
        key = beta.tobytes()
        if key not in self._known:
            self._known[key] = self.sample.ask(Derivatives(self.space.family, beta))
        return self._known[key]

    def _hessian(self, beta: Array) -> Array:
        hessian = self._slopes(beta).hessian
        assert hessian is not None
        return hessian.matrix()

    def guide(self, problem: Problem, point: Point) -> Array | None:
        """A better next estimate than Newton's.

        It minimises the sample's loss, corrected to have the pooled gradient and Hessian at the
        point (after Jordan, Lee and Yang 2019). The sample then supplies only the higher
        derivatives, which Newton's method takes to be zero.
        """
        space, scale, beta = problem.space, self._scale(problem), point.beta
        tilt = point.gradient - scale * self._slopes(beta).gradient
        bend = point.hessian - scale * self._hessian(beta)

        def objective(trial: Array) -> Point:
            reply = self.sample.ask(Derivatives(space.family, trial))
            return _adjusted(space, trial, reply, scale, trial - beta, tilt, bend)

        start = replace(point, loss=scale * self._slopes(beta).loss)
        best = minimise(objective, start, min(_TOLERANCE, point.change) / 2, _GUIDE_STEPS)
        return None if best is None else best.beta + best.step

    def finish(self, problem: Problem, point: Point, previous: Point) -> Point | None:
        """The point with its step and the Hessian at that step's end, if they need no pass.

        The sample foretells how the Hessian changes along a short step. It is believed only if it
        foretold the last, far longer step so well that this one's error is within the tolerance.
        """
        if point.change > _LONGEST_UNCHECKED:
            return None
        space, scale = problem.space, self._scale(problem)
        here = self._hessian(point.beta)
        miss = point.hessian - previous.hessian - scale * (here - self._hessian(previous.beta))
        inverse = invert_free(point.hessian, space.free)
        if inverse is None:
            return None
        shifts = np.einsum("ij,ij->i", inverse @ miss, inverse)[space.free]
        variance_error = np.abs(shifts / inverse.diagonal()[space.free]).max(initial=0.0)
        if not variance_error * point.change <= problem.tolerance * previous.change:
            return None
        drift = scale * (self._hessian(point.beta + point.step) - here)
        step = point.step - inverse @ (drift @ point.step) / 2
        return replace(point, step=step, hessian=point.hessian + drift)


def _curvature(family: Family) -> Curvature:
    return "observed" if family.is_canonical else "expected"


def _adjusted(
    space: Space, beta: Array, slopes: Slopes, scale: float, moved: Array, tilt: Array, bend: Array
) -> Point:
    """The point of `scale` times the sample's loss, plus a quadratic in `moved`."""
    assert slopes.hessian is not None
    pull = bend @ moved
    loss = scale * slopes.loss + moved @ (tilt + pull / 2)
    gradient, hessian = (
        scale * slopes.gradient + tilt + pull,
        scale * slopes.hessian.matrix() + bend,
    )
    return space.point(beta, loss, gradient, hessian, scale * slopes.curvature)


@dataclass(frozen=True)
class Opening:
    """A problem, with a pilot and the first pass's derivatives where they are of use."""

    problem: Problem
    pilot: Pilot | None = None
    slopes: Slopes | None = None  # At the pilot's estimate.
    rider_reply: Any = None


def open_with_pilot(
    centers: Centers, family: Family, settings: Settings, rider: Tally[Any] | None = None
) -> Opening:
    """Guess the design from a sample, so that the survey can also be the first Newton pass.

    Given a `rider`, the survey answers that instead.
    """
    inputs = centers.inputs
    rows = _ROWS * (2 if any(v.is_factor for v in inputs.formula.predictors) else 1)
    sample = centers.sample(min(rows, _NUMBERS // len(inputs.columns)))
    levels = None
    while pilot := Pilot.fit(sample, family, levels):
        complete = bool(pilot.space.free.all())
        also: dict = {} if complete else {"gram": CrossProduct(), "extent": Spread()}
        if rider:
            also["rider"] = rider
        elif pilot.beta is not None:
            also["slopes"] = Derivatives(family, pilot.beta, measures=True)
        replies = centers.survey(sample.design, **also)
        vet(inputs, centers.census)
        levels = levels_found(inputs, centers.census)
        if levels != sample.design.levels:
            continue

        scales, rank = pilot.scales, (pilot.space.free, np.empty((sample.layout.width, 0)))
        if not complete:
            gram, basis = replies["gram"].matrix(), sample.design.basis
            reach = replies["extent"].reach()
            scales = replace(scales, reach=reach, magnitude=np.maximum(scales.magnitude, reach))
            if basis.decorrelated(sample.layout, gram, scales.noise(centers)) is not basis:
                break  # The sample was too narrow to show which columns are nearly collinear.
            rank = find_aliases(gram, scales.noise(centers))
        problem = pose(centers, family, settings, scales, rank)
        slopes = replies.get("slopes")
        if slopes and not slopes.loss <= _MISLED * pilot.null_loss * centers.roster.weights.sum():
            return Opening(problem)
        guide = pilot if pilot.is_affordable else None
        return Opening(problem, guide, slopes, replies.get("rider"))
    problem = pose_pooled(centers, family, settings)
    return Opening(problem, rider_reply=centers.ask(rider) if rider else None)
