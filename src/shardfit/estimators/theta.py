"""The negative binomial fit with theta estimated: Newton steps on beta and log(theta) together."""

from dataclasses import dataclass, replace

import numpy as np

from shardfit.engines.centers import Centers
from shardfit.errors import ConvergenceError
from shardfit.estimators.exact import exact
from shardfit.estimators.null_model import NullModel
from shardfit.estimators.pilot import Opening, open_with_pilot
from shardfit.estimators.problem import Estimate, Problem, Settings
from shardfit.model.families import NegativeBinomial
from shardfit.numerics import Array
from shardfit.numerics.newton import Point, minimise, newton_step
from shardfit.requests.base import Replies, Together
from shardfit.requests.derivatives import Derivatives, Slopes
from shardfit.requests.escape import Remaining
from shardfit.requests.objective import Space
from shardfit.requests.theta import ThetaDerivatives

_LONGEST_STEP = 2.0  # In log(theta).
_FLAT = 1e-4  # The log-likelihood left to gain as theta rises, in units of a row's weight.
_PILOT_STEPS = 12


@dataclass(eq=False)
class _Likelihood:
    """An objective over beta with log(theta) appended."""

    centers: Centers
    space: Space
    family: NegativeBinomial
    directions: tuple[Array, ...] = ()

    def __call__(self, position: Array) -> Point:
        beta, family = position[:-1], self.family.with_theta(np.exp(position[-1]))
        replies = Replies()

        def ask(request: Derivatives) -> Slopes:
            both = Together({"beta": request, "theta": ThetaDerivatives(family, beta)})
            answered = self.centers.ask(Remaining(both, self.directions))
            replies.update(answered)
            return replies["beta"]

        point = replace(self.space, family=family).evaluate(ask, beta)
        own = replies["theta"]
        drift = newton_step(own.cross, point.hessian, self.space.free)
        if drift is None or not np.isfinite(point.loss + own.value):
            return Point(position, np.inf, 0 * position, point.hessian, 0 * position, np.inf)
        # These are the derivatives of the profile likelihood, along which beta drifts with theta.
        slope, curvature = own.first + own.cross @ point.step, own.second + own.cross @ drift
        rise = self._rise(slope, curvature)
        step = point.step + rise * drift
        change = self.space.change(step, beta, point.loss, replies["beta"].curvature)
        hessian = np.block([[point.hessian, own.cross[:, None]], [own.cross, own.second]])
        gradient, step = np.append(point.gradient, own.first), np.append(step, rise)
        return Point(position, own.value, gradient, hessian, step, max(change, abs(rise)))

    def _rise(self, slope: float, curvature: float) -> float:
        # As a parabola in 1 / theta, the loss then falls all the way to Poisson's.
        if slope <= 0 and curvature <= -2 * slope:
            row_weight = self.centers.roster.weights.sum() / self.centers.census.stored_rows
            if -slope < _FLAT * row_weight:
                raise ConvergenceError(
                    f"`{self.centers.inputs.formula.response[0].name}` varies no more than a "
                    "Poisson count does, so the negative binomial's theta has no finite estimate. "
                    'Use family="poisson", or "quasipoisson" if it varies less.'
                )
            return _LONGEST_STEP
        return float(-slope / max(curvature, abs(slope) / _LONGEST_STEP))


def estimate_theta(
    centers: Centers, family: NegativeBinomial, settings: Settings
) -> tuple[Problem, Estimate]:
    first_family = family.with_theta(1.0)
    opening = open_with_pilot(centers, first_family, settings)
    problem, separation = opening.problem, None
    likelihood = _Likelihood(centers, problem.space, family)
    start = _from_pilot(opening, family)
    point = None if start is None else likelihood(start)
    if point is None or not np.isfinite(point.loss):
        # Which rows are separated does not depend on theta.
        first = exact(opening)
        if separation := first.separation:
            space = replace(problem.space, free=separation.free)
            likelihood = _Likelihood(centers, space, family, separation.directions)
        point = likelihood(np.append(first.beta, 0.0))
    best = minimise(likelihood, point, problem.tolerance, settings.control.max_rounds)
    if best is None:
        raise ConvergenceError(
            "The negative binomial's theta did not converge. Give it, as in NegativeBinomial(2.0), "
            'use family="quasipoisson", or raise `Control(max_rounds=...)`.'
        )
    position = best.beta + best.step
    theta = float(np.exp(position[-1]))
    family = family.with_theta(theta)
    null = NullModel(centers, family, problem.null.mean_offset)
    problem = replace(problem, space=replace(problem.space, family=family), null=null)
    error = theta / np.sqrt(best.hessian[-1, -1])
    note = f"Theta {theta:.5g}, estimated with standard error {error:.3g}"
    return problem, Estimate(position[:-1], family, separation=separation, notes=(note,))


def _from_pilot(opening: Opening, family: NegativeBinomial) -> Array | None:
    """The sample's own fit. If that is finite, none of the rows can be separated."""
    pilot, problem = opening.pilot, opening.problem
    if pilot is None or pilot.beta is None or problem.settings.control.start is not None:
        return None
    if (pilot.space.free != problem.space.free).any():
        return None
    likelihood = _Likelihood(pilot.sample, problem.space, family)
    try:
        best = minimise(likelihood, likelihood(np.append(pilot.beta, 0.0)), 1e-4, _PILOT_STEPS)
    except ConvergenceError:
        return None
    return None if best is None else best.beta + best.step
