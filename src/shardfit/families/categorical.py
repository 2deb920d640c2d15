"""Outcomes with several levels. The response is a level's place among them, from 0."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from shardfit.families.family import UNMOVED, Evaluation, at_limit
from shardfit.families.joint import JointFamily
from shardfit.families.links import LINKS, Expansion, Link, quiet
from shardfit.numerics import Array

_FAR = 100.0  # Stands for an infinite predictor: exp(-100) is nothing beside any other chance.


@dataclass(frozen=True)
class Categorical(JointFamily):
    link: Link = LINKS["logit"]
    outcomes: tuple[str, ...] = ()  # Known once the rows have been surveyed.
    is_categorical = True

    def with_outcomes(self, levels: Sequence[Any]) -> "Categorical":
        return replace(self, outcomes=tuple(map(str, levels)))

    @property
    def can_separate(self) -> bool:
        return True

    def aic(self, sums: Array, deviance: float, nobs: float, rank: int) -> float:
        return deviance + 2 * rank

    @abstractmethod
    def probabilities(self, eta: Array) -> Array:
        """One row for each outcome."""

    @abstractmethod
    def null_eta(self, shares: Array) -> Array:
        """The predictors that give the outcomes these probabilities."""

    @abstractmethod
    def limit_shift(self, moves: Sequence[Array]) -> Array:
        """What to add to `eta` for the limit along directions that move it so. Earlier ones win."""


@dataclass(frozen=True)
class Multinomial(Categorical):
    """Each outcome's log-odds against the first has its own linear predictor."""

    # Without a reference every outcome has a predictor, and only a penalty determines them.
    has_reference: bool = True
    name = "multinomial"
    link_names = ("logit",)

    @property
    def parameters(self) -> dict[str, Any]:
        return {} if self.has_reference else {"has_reference": False}

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return self.outcomes[self.has_reference :]

    def _scores(self, eta: Array) -> Array:
        return np.vstack([np.zeros(eta.shape[1]), eta]) if self.has_reference else eta

    def probabilities(self, eta: Array) -> Array:
        return np.asarray(special.softmax(self._scores(eta), axis=0))

    @quiet
    def evaluate(self, y: Array, eta: Array) -> Evaluation:
        scores, own = self._scores(eta), y.astype(np.intp) * len(y) + np.arange(len(y))
        scores = np.subtract(scores, scores.max(axis=0), order="C")
        chances = np.exp(scores)
        total = chances.sum(axis=0)
        chances /= total
        fitted, curvature = chances[self.has_reference :], np.empty((len(self.pairs), len(y)))
        negated = -fitted
        for row, (j, k) in zip(curvature, self.pairs, strict=True):
            np.multiply(fitted[j], 1 - fitted[k] if j == k else negated[k], out=row)
        chances.reshape(-1)[own] -= 1
        return np.log(total) - scores.take(own), fitted, curvature

    def null_eta(self, shares: Array) -> Array:
        logs = np.log(shares)
        return np.asarray(logs[1:] - logs[0] if self.has_reference else logs - logs.mean())

    def contrasts(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """A row's own outcome against each other one."""
        count = len(self.outcomes)
        each = np.eye(count)[:, self.has_reference :]
        own = y.astype(np.intp)
        others = (own + np.arange(1, count)[:, None]) % count
        return np.swapaxes(each[own] - each[others], 1, 2), np.ones(others.shape, bool)

    def limit_shift(self, moves: Sequence[Array]) -> Array:
        is_out = np.zeros((len(self.outcomes), moves[0].shape[1]), bool)
        for moved in moves:
            scores = np.where(is_out, -np.inf, self._scores(moved))
            is_out = scores < scores.max(axis=0) - UNMOVED
        shift = -_FAR * is_out
        return shift[1:] - shift[0] if self.has_reference else shift


@dataclass(frozen=True)
class Ordinal(Categorical):
    """The cumulative link model of McCullagh (1980): P(y <= j) = F(cut_j - x' beta).

    The intercept is minus the first cut point, and each scalar is a later one less the first.
    """

    name = "ordinal"
    takes_penalty = False
    link_names = ("logit", "probit", "cloglog")

    @property
    def cut_points(self) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in itertools.pairwise(self.outcomes))

    @property
    def scalars(self) -> tuple[str, ...]:
        return self.cut_points[1:]

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """A row lies between two neighbouring cut points."""
        return tuple((j, k) for j, k in super().pairs if k == 0 or j - k <= 1)

    @staticmethod
    def cuts(eta: Array) -> Array:
        """Each cut point less the linear predictor."""
        return np.vstack([-eta[:1], eta[1:] - eta[0]])

    @quiet
    def probabilities(self, eta: Array) -> Array:
        cuts, ones = self.cuts(eta), np.ones(eta.shape[1])
        below, above = (np.exp(f(cuts)[0]) for f in (self.link.log_mean, self.link.log_complement))
        from_below = np.diff(np.vstack([0 * ones, below, ones]), axis=0)
        from_above = -np.diff(np.vstack([ones, above, 0 * ones]), axis=0)
        return np.where(np.vstack([below, ones]) < 0.5, from_below, from_above)

    @quiet
    def evaluate(self, y: Array, eta: Array) -> Evaluation:
        cuts, own, last = self.cuts(eta), y.astype(np.intp), len(eta)
        upper, lower = (cuts[at, np.arange(len(y))] for at in (own.clip(max=last - 1), own - 1))
        # The nearer tail keeps the digits of a small difference.
        high = (own == last) | ((own > 0) & (upper + lower > 0))
        parts, low = np.empty((6, len(y))), ~high
        parts[:, low] = _between(self.link.log_mean, upper[low], lower[low], own[low] > 0)
        swapped = _between(self.link.log_complement, lower[high], upper[high], own[high] < last)
        parts[:, high] = swapped[[0, 2, 1, 4, 3, 5]]
        loss, by_upper, by_lower, in_upper, in_lower, across = parts

        def at_cut(j: int, as_upper: Array, as_lower: Array) -> Array:
            return np.where(own == j, as_upper, (own == j + 1) * as_lower)

        def curvature(j: int, k: int) -> Array:
            if not j:
                return np.asarray(in_upper + in_lower + 2 * across)
            if not k:
                return -at_cut(j, in_upper + across, in_lower + across)
            return at_cut(j, in_upper, in_lower) if j == k else (own == j) * across

        slopes = [-(by_upper + by_lower), *(at_cut(j, by_upper, by_lower) for j in range(1, last))]
        curvatures = np.array([curvature(*pair) for pair in self.pairs])
        return np.where(np.isnan(loss), np.inf, loss), np.array(slopes), curvatures

    def null_eta(self, shares: Array) -> Array:
        return self.cuts(self.link.link(np.cumsum(shares)[:-1, None]))[:, 0]

    def contrasts(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The cut point above a row, and minus the one below. At either end they are one."""
        cuts, own = self.cuts(np.eye(len(eta))), y.astype(np.intp)
        rising = np.vstack([cuts, -cuts[-1]])[own]
        falling = np.vstack([cuts[0], -cuts])[own]
        return np.array([rising.T, falling.T]), np.ones((2, len(y)), bool)

    def limit_shift(self, moves: Sequence[Array]) -> Array:
        signs = np.sign(at_limit(0 * moves[0], [self.cuts(moved) for moved in moves]))
        return self.cuts(_FAR * signs)  # The map is its own inverse.


def _between(log_tail: Callable[[Array], Expansion], at: Array, less: Array, has: Array) -> Array:
    """Minus the log of tail(at) - tail(less); its slope and curvature in each; that in both."""
    (large, rate, bend, _), (small, fall, turn, _) = log_tail(at), log_tail(np.where(has, less, at))
    ratio = np.exp(small - large) * has
    share = 1 / (1 - ratio)
    spread = share * share * ratio
    return np.array(
        [
            -large - np.log1p(-ratio),
            -share * rate,
            share * ratio * fall,
            spread * rate * rate - share * bend,
            spread * fall * fall + share * ratio * turn,
            -spread * rate * fall,
        ]
    )
