"""The columns' means and spreads, for comparing centers."""

from dataclasses import dataclass

import numpy as np

from shardfit.model.block import Block
from shardfit.model.layout import Layout
from shardfit.numerics import Array
from shardfit.requests.base import Sums, Tally

EXTRAS = ("offset", "weights", "y")  # These follow the design's columns.


@dataclass
class PowerSums(Sums):
    rows: float
    sums: Array
    squares: Array


@dataclass(frozen=True)
class Moments(Tally[PowerSums]):
    """Without weights, since it is whole rows that lie in one center or another."""

    with_events: bool
    label = "compare the partitions"

    def empty(self, layout: Layout) -> PowerSums:
        width = layout.width + len(EXTRAS)
        return PowerSums(0.0, np.zeros(width), np.zeros(width))

    def add(self, reply: PowerSums, block: Block) -> None:
        width = block.layout.width
        counted = np.ones(len(block)) if self.with_events else 1.0 * (block.y < 1)
        values = {key: v**2 for key, v in block.vectors.items() if key.startswith("value")}
        squared = Block(block.layout, block.dense**2, {**block.vectors, **values})
        reply.rows += counted.sum()
        reply.sums[:width] += block.transpose_times(counted)
        reply.squares[:width] += squared.transpose_times(counted)
        for place, key in enumerate(EXTRAS, width):
            if key in block.vectors:
                reply.sums[place] += block.vectors[key] @ counted
                reply.squares[place] += block.vectors[key] ** 2 @ counted
