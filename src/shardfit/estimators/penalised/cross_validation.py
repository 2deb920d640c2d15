"""Choosing the elastic net's alpha. All folds and alphas take their steps in the same passes."""

from dataclasses import replace
from typing import Any

import numpy as np

from shardfit.choices import ElasticNet
from shardfit.errors import ConvergenceError, OptionError
from shardfit.estimators.penalised.net_penalty import NetPenalty
from shardfit.estimators.problem import Problem, no_convergence
from shardfit.numerics import Array
from shardfit.numerics.line_search import Point, Search, Trials
from shardfit.numerics.newton import newton
from shardfit.protocol.requests.derivatives import Derivatives
from shardfit.protocol.requests.folds import FoldDerivatives, FoldSums

_REPLY_NUMBERS = 1 << 23  # Wide models take turns, so that a reply's Hessians stay this small.
_TOLERANCE = 1e-4  # Folds only rank the alphas, and the last step squares this error.
_NO_GAIN = 1e-12  # Of the loss: about its rounding.


class _FoldFit:
    """One fit by Newton's method, which waits for its replies."""

    held_loss = held_weight = np.nan

    def __init__(self, alpha: float, fold: int, starts: list[Array], steps: int) -> None:
        self.alpha, self.fold, self.search = alpha, fold, Search(self._trials(starts, steps))

    def advance(self, penalty: NetPenalty, reply: FoldSums, weight: float) -> None:
        self.held_loss, self.held_weight = reply.held_loss, reply.held_weight
        strength = self.alpha * (weight - reply.held_weight)
        self.search.advance(penalty.point(self.search.trial, reply.training, strength, damped=True))

    @staticmethod
    def _trials(starts: list[Array], steps: int) -> Trials:
        for start in starts:
            if np.isfinite((first := (yield start)).loss):
                break
        least_gain = _NO_GAIN * abs(first.loss)

        def is_done(point: Point, previous: Point | None) -> bool:
            # The second test ends a fold whose rows are separated, with nothing to hold them.
            gain = point.step @ (point.information @ point.step)
            return point.change <= _TOLERANCE or bool(gain <= least_gain)

        best = yield from newton(first, is_done, steps)
        return best and replace(best, hessian=None)  # That may be large.


def cross_validate(
    problem: Problem, penalty: NetPenalty, net: ElasticNet, starts: list[Array], fallback: Array
) -> tuple[dict[str, Any], int, Array]:
    """The table, the place of the best alpha in it, and the mean of that alpha's fits."""
    fits = [
        _FoldFit(alpha, fold, [start, fallback], problem.max_steps)
        for alpha, start in zip(net.alphas, starts, strict=True)
        for fold in range(net.folds)
    ]
    together = max(1, _REPLY_NUMBERS // len(fallback) ** 2)
    for first in range(0, len(fits), together):
        _fit_together(problem, penalty, net.folds, fits[first : first + together])

    shape = (len(net.alphas), net.folds)
    weights = np.reshape([fit.held_weight for fit in fits], shape)
    deviances = 2 * np.reshape([fit.held_loss for fit in fits], shape) / weights
    positions = np.reshape(
        [fit.search.result.target for fit in fits if fit.search.result], (*shape, -1)
    )
    mean = np.average(deviances, axis=1, weights=weights)
    if not np.isfinite(mean).any():
        raise ConvergenceError(
            f"At every alpha, some held-out row gets a mean that {problem.family.description} "
            "does not allow. Use the default link, or larger alphas."
        )
    with np.errstate(invalid="ignore"):
        spread = np.average((deviances - mean[:, None]) ** 2, axis=1, weights=weights)
    chosen = int(np.argmin(mean))
    table = {
        "alpha": np.array(net.alphas),
        "mean_deviance": mean,
        "std_error": np.sqrt(spread / (net.folds - 1)),
        "nonzero": ((positions != 0) & penalty.penalised).sum(axis=2).mean(axis=1),
        "chosen": np.arange(len(mean)) == chosen,
    }
    return table, chosen, positions[chosen].mean(axis=0)


def _fit_together(problem: Problem, penalty: NetPenalty, folds: int, fits: list[_FoldFit]) -> None:
    centers, settings = problem.centers, problem.settings
    rough = problem.may_step_roughly
    while fits := [fit for fit in fits if not fit.search.is_done]:
        betas = [penalty.to_design @ fit.search.trial for fit in fits]
        parts = [Derivatives(problem.family, beta, "expected", rough=rough) for beta in betas]
        requests = {str(i): (fit.fold, parts[i]) for i, fit in enumerate(fits)}
        replies = centers.ask(FoldDerivatives(requests, folds, settings.seed))
        for i, fit in enumerate(fits):
            if not replies[str(i)].held_weight:
                raise OptionError(
                    f"With {centers.roster.rows.sum():,.0f} rows, one of the {folds} folds is "
                    "empty. Use fewer `folds`, or one alpha."
                )
            fit.advance(penalty, replies[str(i)], centers.weight)
            if fit.search.is_done and fit.search.result is None:
                raise no_convergence(
                    f"Cross-validation did not converge at alpha {fit.alpha:g}. Leave that alpha "
                    "out, use the default link"
                )
