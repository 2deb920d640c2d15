# TO THIS FILE'S OWNER: the rare-events helper overwrote your uncommitted version by accident at
# 00:40. This is rebuilt from your call sites so that the tree imports. Please write yours again.
"""Moments of the rows' gradients, for the one-step bias and the local covariance."""

from dataclasses import dataclass

import numpy as np

from shardfit.model.block import Block
from shardfit.model.families import Family
from shardfit.model.gram import Gram
from shardfit.model.layout import Layout
from shardfit.numerics import Array
from shardfit.requests.base import Sums, Tally


@dataclass
class GradientMoments(Sums):
    weight: float
    gradient: Array
    products: Gram

    def covariance(self) -> Array:
        mean = self.gradient / self.weight
        return self.products.matrix() / self.weight - np.outer(mean, mean)


@dataclass(frozen=True)
class GradientSpread(Tally[GradientMoments]):
    family: Family
    beta: Array
    label = "spread of gradients"

    def empty(self, layout: Layout) -> GradientMoments:
        return GradientMoments(0.0, np.zeros(layout.width), Gram(layout))

    def add(self, reply: GradientMoments, block: Block) -> None:
        if len(block):
            slope = self.family.evaluate(block.y, block.eta(self.beta))[1]
            reply.weight += block.total(np.ones(len(block)))
            reply.gradient += block.transpose_times(block.weighted(slope))
            reply.products.add(block, block.weighted(slope**2))


@dataclass
class BendSums(Sums):
    w_third: Array  # The third derivative, applied twice to the direction.
    bend: float  # The second, applied twice.
    with_gradient: Array  # That, times the row's gradient.

    def covariance_with(self, moments: GradientMoments) -> Array:
        return (self.with_gradient - moments.gradient * self.bend / moments.weight) / moments.weight


@dataclass(frozen=True)
class Bend(Tally[BendSums]):
    family: Family
    beta: Array
    direction: Array
    label = "third derivatives"

    def empty(self, layout: Layout) -> BendSums:
        return BendSums(np.zeros(layout.width), 0.0, np.zeros(layout.width))

    def add(self, reply: BendSums, block: Block) -> None:
        if len(block):
            eta, squares = block.eta(self.beta), block.weighted(block.times(self.direction) ** 2)
            _, slope, curvature = self.family.evaluate(block.y, eta)
            reply.w_third += block.transpose_times(self.family.third(block.y, eta) * squares)
            reply.bend += float(curvature @ squares)
            reply.with_gradient += block.transpose_times(slope * curvature * squares)
