"""Laplace's approximation for one random intercept, as sums over its levels.

With v its variance over the dispersion, minus the log-likelihood is h / dispersion + q / 2:
h is the loss plus u^2 / 2v at each level's mode u, and q is the sum of log(1 + v W), where W is a
level's information (Bates and others 2015, J. Stat. Softw. 67(1)). Derivatives are in (beta, v).
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shardfit.design.gram import Gram
from shardfit.design.layout import Layout
from shardfit.families import Family
from shardfit.families.power import PowerVariance
from shardfit.numerics import Array
from shardfit.protocol.request import Disclosure, Sums
from shardfit.protocol.requests.effects.position import FittedRows, Position
from shardfit.protocol.shards import Shard, ShardRequest, added, each

_NUDGE = 1e-4  # Of eta. Central differences then have about eight digits.


def _curvatures(family: Family, rows: FittedRows) -> list[Array]:
    """Weighted: the loss's second and third derivatives, then the information and two of its."""
    block, eta = rows.coded.block, rows.eta
    second = np.ones(len(eta)) if rows.curvature is None else rows.curvature
    if family.is_quadratic:
        return [second, zero := np.zeros(len(eta)), second, zero, zero]
    if isinstance(family, PowerVariance) and family.is_canonical and family.link.name == "log":
        return [second] * 5
    nudge = _NUDGE * (1.0 if family.link.unit_scale else np.abs(eta).clip(_NUDGE * eta.std()))
    low, high = (
        block.weighted(family.expected_curvature(block.y, eta + s)) for s in (-nudge, nudge)
    )
    is_own = family.is_canonical or not family.has_third
    middle = second if is_own else block.weighted(family.expected_curvature(block.y, eta))
    rate, bend = (high - low) / (2 * nudge), (high - 2 * middle + low) / nudge**2
    third = rate if is_own else block.weighted(family.third(block.y, eta))
    return [second, third, middle, rate, bend]


def _by_level(rows: FittedRows, curvatures: list[Array]) -> Array:
    """For each curvature and level: its products with the columns, and then its sum."""
    coded, known = rows.coded, {}
    for values in curvatures:
        if id(values) not in known:  # In many families, some are the same.
            columns = coded.block.sums_by(coded.level, coded.count, values)
            known[id(values)] = np.column_stack([columns, coded.by_level(values)])
    return np.array([known[id(values)] for values in curvatures])


class LevelTerms:
    """One row for each level. A derivative has a column for each of beta, and one for v."""

    def __init__(self, position: Position, rows: Iterable[FittedRows]) -> None:
        v = position.variance
        self.curvatures = each(lambda own: _curvatures(position.family, own), rows)
        self.sums = added(map(_by_level, rows, self.curvatures))
        second, _, information, rate, _ = self.sums
        self.slope = added(own.coded.by_level(own.slope) for own in rows)
        self.second, self.information = second[:, -1], information[:, -1]
        self.shrink, self.own_share = 1 / (1 + v * self.second), 1 / (1 + v * self.information)
        self.mode_gradient = -self.shrink[:, None] * np.column_stack(
            [v * second[:, :-1], self.slope]
        )
        self.slope_gradient = self.along(second)
        self.information_gradient = self.along(rate)
        self.q_gradient = v * self.information_gradient
        self.q_gradient[:, -1] += self.information
        self.q_gradient *= self.own_share[:, None]

    def along(self, sums: Array) -> Array:
        """The sum of some values times the derivative of eta, in which the mode moves too."""
        total = sums[:, -1:] * self.mode_gradient
        total[:, :-1] += sums[:, :-1]
        return np.asarray(total)


@dataclass
class Expansion(Sums):
    value: float
    gradient: Array
    hessian: Array

    @classmethod
    def zero(cls, size: int) -> "Expansion":
        return cls(0.0, np.zeros(size), np.zeros((size, size)))


@dataclass
class LaplaceSums(Sums):
    h: Expansion
    q: Expansion
    pearson: float
    precisions: Array  # The sums of W / (1 + v W), and of its square.
    drift: Array  # For REML: the first two derivatives in v of h's Hessian in beta.

    @property
    def loss(self) -> float:
        return self.h.value


@dataclass(frozen=True)
class Laplace(ShardRequest[LaplaceSums]):
    position: Position
    label = "gradient and Hessian by Laplace"
    discloses = Disclosure.SUMS

    def empty(self, layout: Layout) -> LaplaceSums:
        h, q = (Expansion.zero(layout.width + 1) for _ in range(2))
        width = layout.width * self.position.family.is_quadratic
        return LaplaceSums(h, q, 0.0, np.zeros(2), np.zeros((2, width, width)))

    def add(self, reply: LaplaceSums, shard: Shard) -> None:
        if reply.h.value == np.inf:
            return
        position, family, v = self.position, self.position.family, self.position.variance
        modes, rows = position.fitted(shard)
        levels = LevelTerms(position, rows)
        second, third, _, rate, bend = levels.sums
        # The mode's own second derivative enters q through the third derivative of the loss.
        outer, pull = v * levels.own_share, v * levels.shrink * rate[:, -1]
        grams = [Gram.empty(shard.header().layout) for _ in range(2)]
        for own, values in zip(rows, levels.curvatures, strict=True):
            block, spread = own.coded.block, own.coded.of_level
            reply.h.value += own.loss
            reply.h.gradient[:-1] += block.transpose_times(own.slope)
            grams[0].add(block, values[0])
            if not family.is_quadratic:
                grams[1].add(block, spread(outer) * (values[4] - spread(pull) * values[1]))
            if family.estimates_dispersion:
                reply.pearson += block.total(family.pearson(block.y, own.eta))
        reply.h.value += float(modes @ modes) / (2 * v) if v else 0.0
        if not np.isfinite(reply.h.value):
            reply.h.value = np.inf
            return

        h, q, moved = reply.h, reply.q, levels.mode_gradient
        h.gradient[-1] -= levels.slope @ levels.slope / 2
        h.hessian[:-1, :-1] += grams[0].matrix() + second[:, :-1].T @ moved[:, :-1]
        _add_border(h.hessian, -levels.slope @ levels.slope_gradient, corner=1)

        q.value += float(np.log1p(v * levels.information).sum())
        q.gradient += levels.q_gradient.sum(axis=0)
        weights = outer[:, None] * (bend - pull[:, None] * third)
        q.hessian[:-1, :-1] += grams[1].matrix()
        q.hessian[:-1] += weights[:, :-1].T @ moved
        q.hessian += moved.T @ levels.along(weights) - levels.q_gradient.T @ levels.q_gradient
        border = levels.own_share @ levels.information_gradient
        _add_border(q.hessian, border - (levels.own_share * pull) @ levels.slope_gradient, corner=2)

        precisions = levels.information * levels.own_share
        reply.precisions += precisions.sum(), precisions @ precisions
        if reply.drift.size:
            shrunk = levels.slope_gradient[:, :-1]
            reply.drift += -shrunk.T @ shrunk, 2 * (shrunk.T * precisions) @ shrunk


def _add_border(hessian: Array, border: Array, corner: int) -> None:
    hessian[-1, :-1] += border[:-1]
    hessian[:-1, -1] += border[:-1]
    hessian[-1, -1] += corner * border[-1]
