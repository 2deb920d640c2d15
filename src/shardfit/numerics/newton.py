"""Newton's method, in parts that estimators can recombine."""

import functools
from collections.abc import Callable

import numpy as np

from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import NOISE, Objective, Point, Search, Trials, line_search

_NO_GAIN = 1e-18  # Of the loss: below its rounding.
_SHORT_STEP = 0.01  # On the link scale. A longer one may be separation, which gains nothing too.
RUNAWAY_STEP = 0.02  # On the link scale. Under separation, steps stay near 1.


def newton_step(gradient: Array, hessian: Information, free: Array) -> Array | None:
    """The step, damped if rounding has made the Hessian singular; None if it is indefinite."""
    step = hessian.solve(-gradient, free)
    if step is None:
        damping = 1e-9 * np.abs(hessian.diagonal()) + np.finfo(float).tiny
        # With a slope and no curvature, the step is infinite. That is refused below.
        with np.errstate(over="ignore", invalid="ignore"):
            step = hessian.plus_diagonal(damping).solve(-gradient, free)
    return step if step is not None and np.isfinite(step).all() else None


def has_settled(point: Point, previous: Point | None, tolerance: float) -> bool:
    if point.change <= tolerance or previous is None:
        return point.change <= tolerance
    # An outlier magnifies the rounding in `change`, but not in the gain.
    gains_nothing = previous.decrement <= point.decrement < _NO_GAIN * abs(point.loss)
    is_stalled = previous.change <= point.change < NOISE
    return is_stalled or (gains_nothing and point.change < _SHORT_STEP)


def runs_away(change: float, last_change: float) -> bool:
    """Whether steps have stopped shrinking. Near a finite minimum they more than halve."""
    return max(RUNAWAY_STEP, 0.6 * last_change) < change < np.inf


def newton(first: Point, is_done: Callable[[Point, Point | None], bool], max_steps: int) -> Trials:
    """Step from `first` until `is_done`. The minimum is at the result's `target`."""
    point: Point | None = first
    previous = None
    for _ in range(max_steps):
        if point is None or not np.isfinite(point.loss):
            return None
        if is_done(point, previous):
            return point
        previous, point = point, (yield from line_search(point))
    return None


def minimise(objective: Objective, first: Point, tolerance: float, max_steps: int) -> Point | None:
    is_done = functools.partial(has_settled, tolerance=tolerance)
    return Search(newton(first, is_done, max_steps)).run(objective)
