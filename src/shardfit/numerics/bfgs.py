"""BFGS with backtracking, which learns a convex loss's curvature from its gradients."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from shardfit.numerics import Array
from shardfit.numerics.newton import is_no_worse


class Sloped(Protocol):
    loss: float
    gradient: Array


Value = TypeVar("Value", bound=Sloped)


def iterates(
    objective: Callable[[Array], Value], beta: Array, value: Value, inverse: Array
) -> Iterator[tuple[Array, Value, Array]]:
    """After each evaluation: the best point so far, its value, and the full step from there."""
    share = 1.0
    while True:
        step = -inverse @ value.gradient
        yield beta, value, step
        move = share * step
        trial = objective(beta + move)
        if not (np.isfinite(trial.loss) and np.isfinite(trial.gradient).all()):
            share /= 10
            continue
        before, after = move @ value.gradient, move @ trial.gradient
        if is_no_worse(trial.loss, value.loss):
            inverse = updated(inverse, move, trial.gradient - value.gradient)
            # Where the loss is nearly straight, no update can learn how far to go.
            share = 4 * max(share, 1.0) if after - before <= -1e-8 * before else 1.0
            beta, value = beta + move, trial
        else:  # To where the slope would be zero, were it linear.
            share *= float(np.clip(before / (before - after), 0.02, 0.5)) if after > 0 else 0.5


def updated(inverse: Array, move: Array, turn: Array) -> Array:
    """The nearest inverse Hessian that takes the change in the gradient, `turn`, to `move`."""
    bend, bent = move @ turn, inverse @ turn
    if not bend > 1e-12 * (np.abs(move) @ np.abs(turn)):
        return inverse
    half = np.outer(move / bend, (1 + turn @ bent / bend) / 2 * move - bent)
    return inverse + half + half.T
