"""What quadratic expansions of the loss leave out, measured on some rows to stand for others."""

from dataclasses import dataclass

import numpy as np

from shardfit.design.block import Block
from shardfit.design.layout import Layout
from shardfit.families import Family
from shardfit.families.links import quiet
from shardfit.numerics import Array
from shardfit.protocol.request import Disclosure, Sums, Tally
from shardfit.protocol.requests.derivatives import Derivatives, DerivativeSums


@dataclass
class RemainderSums(Sums):
    total: DerivativeSums
    by_block: list[Array]  # Its weight, and then the remainders' part in its gradient.


@dataclass(frozen=True)
class Remainders(Tally[RemainderSums]):
    """At `beta`, the loss less its expansion about each anchor, times that anchor's multiple."""

    family: Family
    beta: Array
    anchors: Array
    multiples: Array
    counts_itself: bool  # Whether the rows' own loss is added.
    rough: bool = False  # As in `Derivatives`.
    label = "remainders"
    discloses = Disclosure.SUMS

    def empty(self, layout: Layout) -> RemainderSums:
        return RemainderSums(Derivatives(self.family, self.beta).empty(layout), [])

    @quiet
    def add(self, reply: RemainderSums, block: Block) -> None:
        eta = block.eta(self.beta)
        loss, slope, curvature = here = self.family.evaluate(block.y, eta)
        left = np.zeros((3, len(block)))
        for anchor, multiple in zip(self.anchors, self.multiples, strict=True):
            move = block.times(self.beta - anchor)
            value, first, second = self.family.evaluate(block.y, eta - move)
            left[0] += multiple * (loss - value - move * (first + second * move / 2))
            left[1] += multiple * (slope - first - second * move)
            left[2] += multiple * (curvature - second)
        pull = block.transpose_times(block.weighted(left[1]))
        reply.by_block.append(np.append(block.total(np.ones(len(block))), pull))
        loss, slope, curvature = block.weighted(left + here if self.counts_itself else left)
        reply.total.loss += loss.sum()
        reply.total.curvature += curvature.sum()
        reply.total.gradient += block.transpose_times(slope)
        reply.total.hessian.add(block, curvature, self.rough)
