"""The negative binomial fit with theta estimated: Newton steps on beta and log(theta) together."""

from dataclasses import dataclass, replace

import numpy as np

from shardfit.design.likelihood import Likelihood
from shardfit.estimators.estimate import Estimate
from shardfit.estimators.exact.newton import exact
from shardfit.estimators.problem import Problem, no_convergence
from shardfit.families.negative_binomial import NegativeBinomial, WithLogTheta
from shardfit.numerics import Array
from shardfit.numerics.line_search import Point
from shardfit.numerics.newton import minimise, newton_step
from shardfit.protocol.centers import Centers
from shardfit.protocol.requests.separation import Remaining
from shardfit.protocol.solver import NewtonSolver

_LONGEST_STEP = 2.0  # In log(theta). The loss is not near a parabola over more.
_FLAT = 1e-4  # The log-likelihood left to gain as theta rises, in units of a row's weight.
_PILOT_STEPS = 12  # A sample that needs more gives no useful start.
_TURN_TOLERANCES = 100  # Beta and theta are nearly orthogonal, so the next turn would be far less.
THETA_FAILURE = (
    "The negative binomial's theta did not converge. Give it, as in NegativeBinomial(2.0), "
    'use family="quasipoisson"'
)


class PoissonLimit(Exception):
    """The likelihood rises all the way to an infinite theta."""


@dataclass(frozen=True, eq=False)
class _ProfileLoss:
    """Far from its estimate the loss is not convex in theta, so that step is taken apart."""

    centers: Centers
    solver: NewtonSolver  # Theta is not free in it.
    directions: tuple[Array, ...]

    @classmethod
    def of(
        cls, problem: Problem, centers: Centers, free: Array, directions: tuple[Array, ...] = ()
    ) -> "_ProfileLoss":
        family = WithLogTheta(link=problem.family.link)
        each = Likelihood(family, centers.layout).each_parameter
        solver = NewtonSolver(family, each(free, False), each(problem.solver.reach, 1.0))
        return cls(centers, solver, directions)

    def __call__(self, position: Array) -> Point:
        point = self.solver.evaluate(
            lambda request: self.centers.ask(Remaining(request, self.directions)), position
        )
        along = np.eye(1, len(position), len(position) - 1)[0]
        cross = point.information @ along
        drift = newton_step(cross, point.information, self.solver.free)
        if drift is None or not np.isfinite(point.loss):
            return Point.invalid(position)
        along += drift  # On the profile likelihood, beta drifts with theta.
        step = rise(point.gradient[-1] + cross @ point.step, cross @ along, self.centers.row_weight)
        return replace(point, step=point.step + step * along, change=max(point.change, abs(step)))


def rise(slope: float, curvature: float, row_weight: float) -> float:
    """The step in log(theta)."""
    # As a parabola in 1 / theta, the loss then falls all the way to Poisson's.
    if slope <= 0 and curvature <= -2 * slope:
        if -slope < _FLAT * row_weight:
            raise PoissonLimit
        return _LONGEST_STEP
    return float(-slope / max(curvature, abs(slope) / _LONGEST_STEP))


def theta_note(problem: Problem, theta: float, curvature: float) -> str:
    if theta == np.inf:
        return (
            f"Theta is infinite: `{problem.response}` varies no "
            'more than a Poisson count, so this is the Poisson fit. If less, use "quasipoisson".'
        )
    return f"Theta {theta:.5g}, estimated with standard error {theta / np.sqrt(curvature):.3g}"


def exact_with_theta(problem: Problem) -> Estimate:
    """The problem's own theta is only a start."""
    try:
        estimate, best = (_by_turns if problem.family.edge_means else _jointly)(problem)
    except PoissonLimit:
        note = theta_note(problem, np.inf, np.nan)
        start = problem.pilot.beta if problem.pilot and not problem.family.edge_means else None
        return replace(exact(_at_theta(problem, np.inf), start), notes=(note,))
    theta = estimate.family.parameters["theta"]
    note = theta_note(problem, theta, best.information.diagonal()[-1])
    return replace(estimate, notes=(note,))


def _at_theta(problem: Problem, theta: float) -> Problem:
    family = NegativeBinomial(float(theta), problem.family.link, estimated=True)
    return problem.over(problem.centers, family)


def _jointly(problem: Problem) -> tuple[Estimate, Point]:
    loss, found = _ProfileLoss.of(problem, problem.centers, problem.free), None
    start = _from_pilot(problem)
    point = None if start is None else loss(start)
    if point is None or not np.isfinite(point.loss):
        first = exact(problem)  # Which rows are separated does not depend on theta.
        if found := first.separation:
            loss = _ProfileLoss.of(problem, problem.centers, found.free, found.directions)
        point = loss(np.append(first.beta, 0.0))
    best = problem.minimum(loss, point, THETA_FAILURE)
    beta, log_theta = best.target[:-1], best.target[-1]
    return Estimate(_at_theta(problem, np.exp(log_theta)), beta, separation=found), best


def _by_turns(problem: Problem) -> tuple[Estimate, Point]:
    """Theta and the coefficients in turn, as in R's `glm.nb`, so that `exact` keeps to the edge."""
    estimate, log_theta = exact(problem), 0.0
    loss = _ProfileLoss.of(problem, problem.centers, np.zeros_like(problem.free))
    for _ in range(problem.max_steps):
        best = problem.minimum(loss, loss(np.append(estimate.beta, log_theta)), THETA_FAILURE)
        before, log_theta = log_theta, best.target[-1]
        estimate = exact(_at_theta(problem, np.exp(log_theta)), estimate.beta)
        if abs(log_theta - before) <= _TURN_TOLERANCES * problem.tolerance:
            return estimate, best
    raise no_convergence(THETA_FAILURE)


def _from_pilot(problem: Problem) -> Array | None:
    """The sample's own fit. If that is finite, none of the rows can be separated."""
    pilot = problem.pilot
    if pilot is None or pilot.beta is None or problem.settings.control.start is not None:
        return None
    if (pilot.free != problem.free).any():
        return None
    loss = _ProfileLoss.of(problem, pilot.sample, problem.free)
    try:
        best = minimise(loss, loss(np.append(pilot.beta, 0.0)), 1e-4, _PILOT_STEPS)
    except PoissonLimit:
        return None
    return None if best is None else best.target
