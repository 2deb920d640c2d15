"""A value of the coefficients, and what a shard's rows are at it.

The largest effect is no part of it: each shard finds its own levels' best intercepts.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardfit.design.block import Block, scaled
from shardfit.families import Family
from shardfit.numerics import Array
from shardfit.protocol.codec import plain_data
from shardfit.protocol.requests.effects.intercepts import (
    level_intercepts,
    over,
)
from shardfit.protocol.shards import Coded, Shard, added, each


class FittedRows(NamedTuple):
    """Weighted, as is the total loss. A curvature of None is 1 in every row."""

    coded: Coded
    eta: Array
    loss: float
    slope: Array
    curvature: Array | None


class Weighted:
    """A shard's rows with their curvatures, by which means within levels are taken."""

    def __init__(
        self,
        blocks: Iterable[Coded],
        weights: Iterable[Array | None],
        totals: Array | None = None,
        ridge: float = 0.0,
    ) -> None:
        self.blocks, self.weights = blocks, weights
        self.totals = added(map(Coded.by_level, blocks, weights)) if totals is None else totals
        self.inverse = over(1.0, self.totals + ridge)

    def means(self, values: Iterable[Array]) -> Array:
        sums = added(map(Coded.by_level, self.blocks, map(scaled, values, self.weights)))
        return np.asarray(sums * self.inverse)

    def centred(self, values: Iterable[Array], means: Array | None = None) -> Iterable[Array]:
        means = self.means(values) if means is None else means

        def centre(coded: Coded, own: Array) -> Array:
            spread = coded.of_level(means)
            return np.asarray(np.subtract(own, spread, out=spread))

        return each(centre, self.blocks, values)


def columns_of_block(block: Block) -> Array:
    """The design matrix, with one row for each of its columns."""
    return np.ascontiguousarray(block.matrix().T) if block.layout.coded else block.dense


@plain_data
@dataclass(frozen=True, eq=False)
class Position:
    family: Family
    sizes: tuple[int, ...]  # Of the other effects.
    # The slopes, and then the other effects. None: R's first step, from each row's own mean.
    beta: Array | None
    expected: bool = False  # Whether curvatures are Fisher's information.
    variance: float = np.inf  # Of a random intercept, over the dispersion.

    @property
    def ridge(self) -> float:
        return 1 / self.variance if self.variance else np.inf

    def linear(self, coded: Coded, beta: Array) -> Array:
        width = coded.block.layout.width
        eta = coded.block.times(beta[:width])
        if self.sizes and beta[width:].any():
            eta += coded.of_others(beta[width:])
        return eta

    def fitted(self, shard: Shard) -> tuple[Array, Iterable[FittedRows]]:
        """The intercepts of the shard's levels, and its rows under them."""
        blocks, beta = shard.coded(self.sizes), self.beta
        if beta is None:
            return self._first_guess(blocks)
        rows = each(lambda c: (c, c.block.with_offset(self.linear(c, beta))), blocks)
        intercepts = np.zeros(len(shard.header()))
        if self.variance:
            intercepts = level_intercepts(self.family, rows, self.ridge, shard.memo)
        return intercepts, each(functools.partial(self._at, intercepts), rows)

    def _at(self, intercepts: Array, rows: tuple[Coded, Array]) -> FittedRows:
        (coded, rest), family = rows, self.family
        block, eta = coded.block, coded.of_level(intercepts)
        eta += rest
        if family.is_quadratic:
            slope = block.weighted(error := eta - block.y)
            return FittedRows(coded, eta, float(slope @ error) / 2, slope, block.weights)
        loss, slope, curvature = family.evaluate(block.y, eta)
        if self.expected and not family.is_canonical:
            curvature = family.expected_curvature(block.y, eta)
        return FittedRows(coded, eta, block.total(loss), *map(block.weighted, (slope, curvature)))

    def _first_guess(self, blocks: Iterable[Coded]) -> tuple[Array, Iterable[FittedRows]]:
        family = self.family

        def working(coded: Coded) -> tuple[Array, Array]:
            block = coded.block
            eta = family.link.link(family.start_mean(block.y, block.weights))
            curvature = family.expected_curvature(block.y, eta)
            response = eta - over(family.evaluate(block.y, eta)[1], curvature)
            return response - block.vectors.get("offset", 0.0), block.weighted(curvature)

        def fitted(coded: Coded, residual: Array, weights: Array) -> FittedRows:
            slope = -weights * residual
            return FittedRows(coded, residual, float(-slope @ residual) / 2, slope, weights)

        pairs = each(working, blocks)
        responses, weights = each(lambda pair: pair[0], pairs), each(lambda pair: pair[1], pairs)
        weighted = Weighted(blocks, weights)
        means = weighted.means(responses)
        return means, each(fitted, blocks, weighted.centred(responses, means), weights)

    def weighted(self, shard: Shard, rows: Iterable[FittedRows] | None = None) -> Weighted:
        """Conjugate gradients ask for the same curvatures again and again, so they are kept."""
        known, weights, totals = shard.memo.get("curvature", (None, None, None))
        if rows is None and known is self:
            return Weighted(shard.coded(self.sizes), weights, totals)
        if rows is None and self.family.is_quadratic:
            blocks = shard.coded(self.sizes)
            return Weighted(blocks, each(lambda coded: coded.block.weights, blocks))
        rows = self.fitted(shard)[1] if rows is None else rows
        blocks, weights = each(lambda r: r.coded, rows), each(lambda r: r.curvature, rows)
        weighted = Weighted(blocks, weights, ridge=self.ridge)
        if shard.has_room and self.sizes and isinstance(weights, list):
            shard.memo["curvature"] = self, weights, weighted.totals
        return weighted
