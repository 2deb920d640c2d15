"""A negative binomial's theta in a fit with effects, by turns with the other parameters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shardfit.estimators.exact.theta import THETA_FAILURE, PoissonLimit, rise, theta_note
from shardfit.estimators.problem import Problem, no_convergence
from shardfit.families import Family, NegativeBinomial
from shardfit.protocol.centers import Centers
from shardfit.protocol.requests.effects.outcome import ProfileMeasures
from shardfit.protocol.requests.effects.position import Position

_NUDGE = 1e-3  # Of log(theta). Central differences then give it to about seven digits.
_SETTLED = 1e-5


def with_theta(
    problem: Problem, shards: Centers, fit: Callable[[Family], Position]
) -> tuple[Position, tuple[str, ...]]:
    """The fit, with a note on theta if that is estimated. Each fit starts from the last."""
    family = problem.family
    if not family.estimates_theta:
        return fit(family), ()

    def at(log_theta: float) -> Family:
        return NegativeBinomial(float(np.exp(log_theta)), family.link, estimated=True)

    def loss(position: Position, log_theta: float) -> float:
        sums = shards.ask(ProfileMeasures(replace(position, family=at(log_theta), expected=True)))
        return float(sums.loss + sums.penalty + sums.log_determinant / 2 + np.sum(sums.aic_sums))

    log_theta, last = min(np.log(family.parameters["theta"]), 5.0), None
    for _ in range(problem.max_steps):
        position = fit(at(log_theta))
        low, middle, high = (loss(position, log_theta + _NUDGE * k) for k in (-1, 0, 1))
        slope, curvature = (high - low) / (2 * _NUDGE), (high - 2 * middle + low) / _NUDGE**2
        if last and 0.1 * curvature < (secant := (slope - last[1]) / last[0]) < curvature:
            curvature = secant  # The other parameters move with theta, which flattens the loss.
        try:
            step = rise(slope, curvature, problem.centers.row_weight)
        except PoissonLimit:
            return fit(at(np.inf)), (theta_note(problem, np.inf, np.nan),)
        if abs(step) <= _SETTLED:
            return position, (theta_note(problem, np.exp(log_theta), curvature),)
        log_theta, last = log_theta + step, (step, slope)
    raise no_convergence(THETA_FAILURE)
