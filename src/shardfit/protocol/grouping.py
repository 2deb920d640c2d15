"""Regrouping rows by a key: the two halves of a shuffle, shared by every engine.

Neighbouring keys travel together in a *group*, so that many small centers are few messages.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shardfit.design.block import Block, coalesce
from shardfit.design.reader import Reader
from shardfit.numerics import Array

_RUN_BYTES = (12 << 20, 64 << 20)  # Least and most: a run is sorted in memory.
FRAGMENT_BYTES = 192 << 10  # Of a run for each group. Smaller messages are mostly overhead.
_GROUP_BYTES = (16 << 20, 64 << 20)  # Least and most: worth a task, yet held in memory.
_USUAL_GROUPS = 1024  # Enough tasks to keep a cluster busy.
_BLOCK_BYTES = 4 << 20  # Long enough that Python's cost for each block is negligible.


@dataclass(frozen=True, eq=False)
class Grouping:
    vector: str  # The block's vector that holds the keys.
    starts: Array  # The least key of each group; for hashes, just the groups' numbers.
    rows: Array  # In each group, roughly.
    keys: Array | None = None  # The centers, sorted. None: each group serves as one center.

    @classmethod
    def of_centers(cls, keys: Array, rows: Array, row_bytes: int) -> "Grouping":
        order = np.argsort(keys)
        keys, rows = keys[order], rows[order]
        size = _group_rows(rows.sum(), row_bytes)
        band, large = (np.cumsum(rows) - rows) // size, rows > size
        # A large center stands alone, so that it can be streamed and need not be sorted.
        firsts = np.flatnonzero(np.r_[True, (np.diff(band) > 0) | large[1:] | large[:-1]])
        return cls("center", keys[firsts], np.add.reduceat(rows, firsts), keys)

    @classmethod
    def of_hashes(cls, vector: str, rows: float, row_bytes: int) -> "Grouping":
        count = int(rows // _group_rows(rows, row_bytes)) + 1
        return cls(vector, np.arange(count), np.full(count, rows / count))

    @property
    def run_bytes(self) -> int:
        return int(np.clip(len(self.starts) * FRAGMENT_BYTES, *_RUN_BYTES))

    def group_of(self, keys: Array | int) -> Array:
        if self.keys is None:  # Scales a hash's upper half to the number of groups.
            return np.asarray(((keys >> 32) + (1 << 31)) * len(self.starts) >> 32)
        return _places(self.starts, np.asarray(keys))

    def runs(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, list[tuple[int, Block]]]]:
        """Sort each stretch of the rows by group. Give it whole, and as one view for each group."""
        for run in coalesce(blocks, self.run_bytes):
            yield _split(run, self.group_of(run.vectors[self.vector]), len(self.starts))

    def parts(self, group: int, fragments: Iterable[Block]) -> Iterator["BlockPart"]:
        """Put a group's fragments back together, as one part for each center."""
        if self.keys is None:
            yield BlockPart(group, coalesce(fragments, _BLOCK_BYTES))
            return
        first, *after = np.searchsorted(self.keys, self.starts[group : group + 2])
        keys = self.keys[first : after[0] if after else None]
        if len(keys) == 1:
            yield BlockPart(int(keys[0]), coalesce(fragments, _BLOCK_BYTES))
        elif whole := list(fragments):
            block = Block.join(whole)
            places = _places(keys, block.vectors[self.vector])
            for place, rows in _split(block, places, len(keys))[1]:
                yield BlockPart(int(keys[place]), [rows])


@dataclass(frozen=True)
class BlockPart:
    center: int
    content: Iterable[Block]

    def blocks(self, reader: Reader) -> Iterator[Block]:
        return iter(self.content)


def _group_rows(rows: float, row_bytes: int) -> float:
    return float(np.clip(rows * row_bytes / _USUAL_GROUPS, *_GROUP_BYTES)) / row_bytes


def _places(starts: Array, keys: Array) -> Array:
    """For each key, the place of the last start that is not above it."""
    if keys.size > 1 and keys.min() >= 0 and (top := int(keys.max())) < keys.size:
        # Numbered centers are few, so each is searched for once and the rows look it up.
        return (np.searchsorted(starts, np.arange(top + 1), side="right") - 1).take(keys)
    return np.asarray(np.searchsorted(starts, keys, side="right") - 1)


def _split(block: Block, labels: Array, count: int) -> tuple[Block, list[tuple[int, Block]]]:
    """Labels of a narrow type are sorted by radix, in linear time."""
    ordered = block.take(np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable"))
    counts = np.bincount(labels)
    ends = np.cumsum(counts).tolist()
    return ordered, [
        (label, ordered.take(slice(ends[label] - counts[label], ends[label])))
        for label in np.flatnonzero(counts).tolist()
    ]
