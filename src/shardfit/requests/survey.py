"""Requests that describe the rows before any fitting."""

from dataclasses import dataclass

import numpy as np

from shardfit.model.block import Block
from shardfit.model.census import Census
from shardfit.model.gram import Gram
from shardfit.model.layout import Layout
from shardfit.numerics import Array
from shardfit.requests.base import Tally, payload_bytes

_MEDIAN_OF = 101


@dataclass(frozen=True)
class Survey(Tally[Census]):
    label = "survey"

    def empty(self, layout: Layout) -> Census:
        return Census()

    def add(self, reply: Census, block: Block) -> None:
        assert block.census is not None, "a survey needs a counting reader"
        reply += block.census

    def reply_bytes(self, total: Census, centers: int) -> int:
        own = payload_bytes((total.centers, total.center_labels))
        return own + centers * payload_bytes((total.dropped, total.missing, total.levels))


@dataclass
class Extent:
    """Each column's middle and range. A coded group's columns share those of its values."""

    rows: int
    sums: Array  # Of each block's rough median, times its rows.
    low: Array
    high: Array
    log_gaps: Array  # Summed over the blocks in which a column varies, and then their count.
    offset: float = 0.0  # Its sum.

    def __iadd__(self, other: "Extent") -> "Extent":
        self.rows += other.rows
        self.sums += other.sums
        self.offset += other.offset
        self.log_gaps += other.log_gaps
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return self

    @property
    def middles(self) -> Array:
        """Unlike a mean, no outlier drags this so far that the other rows look constant."""
        return self.sums / max(1, self.rows)

    def spread(self, shift: Array | float = 0.0) -> Array:
        """How far a column's values typically lie from its middle, outliers aside."""
        total, blocks = self.log_gaps.astype(float)
        return np.where(blocks > 0, np.exp(total / blocks.clip(1)), self.reach(shift))

    def reach(self, shift: Array | float = 0.0) -> Array:
        """Each column's largest magnitude, once `shift` is subtracted."""
        return np.maximum(self.high - shift, shift - self.low).clip(0)


@dataclass(frozen=True)
class Spread(Tally[Extent]):
    label = "ranges"

    def empty(self, layout: Layout) -> Extent:
        width = layout.width
        low, high = np.full(width, np.inf), np.full(width, -np.inf)
        return Extent(0, np.zeros(width), low, high, np.zeros((2, width), np.float32))

    def add(self, reply: Extent, block: Block) -> None:
        if not len(block):
            return
        reply.rows += len(block)
        reply.offset += float(np.sum(block.vectors.get("offset", 0.0)))
        parts = [(block.layout.dense_columns, block.dense)]
        for columns, _, values in block.coded():
            own = columns[columns >= 0]
            if values is None:
                reply.sums[own] += len(block)
                reply.low[own] = reply.high[own] = 1.0
            else:
                parts.append((own, values))
        for columns, numbers in parts:
            some = np.sort(numbers[..., :: numbers.shape[-1] // _MEDIAN_OF + 1])
            middle = some[..., some.shape[-1] // 2]
            reply.sums[columns] += middle * len(block)
            gap = _median_gap(some, middle)
            reply.log_gaps[0, columns] += np.log(np.where(gap > 0, gap, 1.0))
            reply.log_gaps[1, columns] += gap > 0
            reply.low[columns] = np.minimum(reply.low[columns], numbers.min(axis=-1))
            reply.high[columns] = np.maximum(reply.high[columns], numbers.max(axis=-1))


def _median_gap(values: Array, middle: Array) -> Array:
    """The median distance from the middle, among the values that differ from it."""
    gaps = np.sort(np.abs(values - middle[..., None]))
    place = (gaps.shape[-1] - 1 + np.count_nonzero(gaps == 0, axis=-1, keepdims=True)) // 2
    return np.take_along_axis(gaps, place, axis=-1)[..., 0]


@dataclass(frozen=True)
class CrossProduct(Tally[Gram]):
    """X' X without weights, which cannot change the rank and can only blur it."""

    label = "cross-product"

    def empty(self, layout: Layout) -> Gram:
        return Gram(layout)

    def add(self, reply: Gram, block: Block) -> None:
        reply.add(block, None)


@dataclass(frozen=True)
class Projection(Tally[Array]):
    """The cross-product of some combinations of the columns: small if they are few."""

    combinations: Array
    label = "aliasing check"

    def empty(self, layout: Layout) -> Array:
        return np.zeros((self.combinations.shape[1],) * 2)

    def add(self, reply: Array, block: Block) -> None:
        for chunk in block.chunks(len(reply)):
            projected = chunk.times(self.combinations)
            reply += projected.T @ projected
