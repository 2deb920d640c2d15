"""Newton's method with step halving, in parts that estimators can recombine."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardfit.numerics import Array
from shardfit.numerics.linear import solve_free

_HALVINGS = 40
_LOSS_ROUNDING = 1e-11
_NOISE = 1e-4  # A step this small that no longer shrinks is rounding error.
_LONG_STEP = 4.0
_ABSURD_STEP = 1e12
_STRANDED = 100.0


@dataclass(frozen=True)
class Point:
    """A loss and its derivatives at `beta`. The loss is infinite where `beta` is invalid."""

    beta: Array
    loss: float
    gradient: Array
    hessian: Array
    step: Array  # To add to beta.
    change: float  # The most that one term of the step moves the linear predictor.

    @property
    def decrement(self) -> float:
        """Twice the fall in the loss that the step promises."""
        with np.errstate(over="ignore", invalid="ignore"):
            return float(-self.gradient @ self.step)


Objective = Callable[[Array], Point]


def newton_step(gradient: Array, hessian: Array, free: Array) -> Array | None:
    """The step, damped if rounding has made the Hessian singular; None if it is indefinite."""
    step = solve_free(hessian, -gradient, free)
    if step is None:
        damping = np.diag(1e-9 * np.abs(hessian.diagonal()) + np.finfo(float).tiny)
        step = solve_free(hessian + damping, -gradient, free)
    return step if step is not None and np.isfinite(step).all() else None


def is_no_worse(loss: float, than: float) -> bool:
    return bool(np.isfinite(loss)) and loss <= than + _LOSS_ROUNDING * abs(than)


def improves(trial: Point, point: Point) -> bool:
    """Whether the loss is no worse, and no rows are stranded where it is steep but not curved.

    A step can strand the few rows of a rare level and still lower the total. The sign is that the
    way back promises to gain far more than the whole loss.
    """
    is_stranded = trial.decrement > _STRANDED * max(abs(point.loss), point.decrement)
    return is_no_worse(trial.loss, point.loss) and not is_stranded


def descend(objective: Objective, point: Point) -> Point | None:
    """Take the point's step, halved until the loss does not rise."""
    share = 1.0
    for _ in range(_HALVINGS):
        trial = objective(point.beta + share * point.step)
        # The loss cannot resolve a tiny step, so such a step only has to stay valid.
        if improves(trial, point) or (point.change < _NOISE and np.isfinite(trial.loss)):
            return trial
        # A wild step is cut faster, toward one of ordinary length.
        share = float(np.clip(_LONG_STEP / max(point.change, _NOISE), share / 16, share / 2))
        share = min(share, _ABSURD_STEP / max(point.change, _NOISE))
    return None


def has_settled(point: Point, previous: Point | None, tolerance: float) -> bool:
    stalled = previous is not None and previous.change <= point.change < _NOISE
    return point.change <= tolerance or stalled


def minimise(objective: Objective, point: Point, tolerance: float, max_steps: int) -> Point | None:
    """Iterate from `point`. The minimum is at `beta + step` of the result; None if not found."""
    previous = None
    for _ in range(max_steps):
        if not np.isfinite(point.loss):
            return None
        if has_settled(point, previous, tolerance):
            return point
        following = descend(objective, point)
        if following is None:
            return None
        previous, point = point, following
    return None
