"""The pooled maximum likelihood fit, by Newton's method (Nelder and Wedderburn 1972).

Each pass adds up the centers' gradients and Hessians, so the answer is that of one machine. The
loss is half the deviance. A `Point` holds it at some coefficients, with the Newton step from there.
"""

import numpy as np

from shardfit.errors import ConvergenceError, listing
from shardfit.estimators.estimate import Estimate
from shardfit.estimators.exact.accelerator import Accelerator
from shardfit.estimators.exact.objective import PooledLoss
from shardfit.estimators.problem import Problem, no_convergence
from shardfit.numerics import Array
from shardfit.numerics.line_search import Point
from shardfit.numerics.newton import has_settled


def exact(problem: Problem, start: Array | None = None) -> Estimate:
    loss = PooledLoss(problem)
    accelerator = Accelerator(problem) if problem.pilot else None  # Saves passes; changes nothing.
    point, previous = loss.first_point(start), None
    for _ in range(problem.max_steps):
        if has_settled(point, previous, problem.tolerance):
            return loss.estimate(point)
        if accelerator and (last := accelerator.last_step(point, previous)):
            return loss.estimate(last)
        if limit := loss.limit_if_separated(point, previous):
            point, previous, accelerator = limit, None, None
        elif following := loss.step_from(point, accelerator):
            point, previous = following, point
        else:
            break
    raise _unsettled(problem, point, loss.steps)


def _unsettled(problem: Problem, point: Point, steps: int) -> ConvergenceError:
    movement = np.abs(point.step * problem.solver.reach)
    moving = np.array(problem.names)[movement >= movement.max() / 2]
    return no_convergence(
        f"The fit did not converge in {steps} step{'s' * (steps != 1)}; {listing(moving, 4)} had "
        "not settled. Check those terms for extreme values"
    )
