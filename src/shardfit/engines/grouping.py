"""Regrouping rows by a key: the two halves of a shuffle, shared by every engine.

Neighbouring keys travel together in a *group*, so that many small centers are few messages.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shardfit.model.block import Block, coalesce
from shardfit.model.reader import Reader
from shardfit.numerics import Array

_RUN_BYTES = 32 << 20
_GROUP_BYTES = (8 << 20, 64 << 20)
_USUAL_GROUPS = 1024
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class Grouping:
    vector: str  # The block's vector that holds the keys.
    starts: Array  # The least key of each group.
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
        starts = np.array([(group << 64) // count - (1 << 63) for group in range(count)], np.int64)
        return cls(vector, starts, np.full(count, rows / count))

    def group_of(self, keys: Array | int) -> Array:
        return np.asarray(np.searchsorted(self.starts, keys, side="right") - 1)

    def runs(self, blocks: Iterable[Block]) -> Iterator[list[tuple[int, Block]]]:
        """Cut each stretch of the rows into one fragment for each group."""
        for run in coalesce(blocks, _RUN_BYTES):
            groups = self.group_of(run.vectors[self.vector])
            yield list(_split(run, groups.astype(np.min_scalar_type(len(self.starts)))))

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
            places = np.searchsorted(keys, block.vectors[self.vector])
            for place, rows in _split(block, places.astype(np.min_scalar_type(len(keys)))):
                yield BlockPart(int(keys[place]), [rows])


@dataclass(frozen=True)
class BlockPart:
    center: int
    content: Iterable[Block]

    def blocks(self, reader: Reader) -> Iterator[Block]:
        return iter(self.content)


def _group_rows(rows: float, row_bytes: int) -> float:
    return float(np.clip(rows * row_bytes / _USUAL_GROUPS, *_GROUP_BYTES)) / row_bytes


def _split(block: Block, labels: Array) -> Iterator[tuple[int, Block]]:
    """Labels of a narrow type are sorted by radix, in linear time."""
    ordered = block.take(np.argsort(labels, kind="stable"))
    counts = np.bincount(labels)
    ends = np.cumsum(counts).tolist()
    for label in np.flatnonzero(counts).tolist():
        yield label, ordered.take(slice(ends[label] - counts[label], ends[label]))
