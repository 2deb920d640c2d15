"""Some rows and columns of any source, chosen and computed as each piece is read."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.data.parquet.source import ParquetSource
from shardfit.data.query.computation import Computation, joined
from shardfit.data.query.skipping import may_hold
from shardfit.data.source import Piece, Source, evenly, first_rows

_GLANCES = 3
_GLANCE_ROWS = 2048
_MOST_STRETCH = 2
_FEW_LEVELS = 4096


@dataclass(frozen=True, eq=False)
class Selection:
    """`columns` are computed for the rows where `filter` is true."""

    columns: Mapping[str, Computation]
    filter: Computation | None = None
    skips: bool = True  # Whether row groups may be judged by their statistics.

    @classmethod
    def of(cls, names: Iterable[str], filter: Computation | None) -> "Selection":
        return cls({name: Computation("Column", pa.null(), value=name) for name in names}, filter)

    @cached_property
    def _used(self) -> list[str]:
        return list(dict.fromkeys(name for one in self.columns.values() for name in one.columns))

    @cached_property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self._used, *(self.filter.columns if self.filter else ())]))

    @property
    def is_plain(self) -> bool:
        pairs = self.columns.items()
        return not self.filter and all(c.function == "Column" and c.value == n for n, c in pairs)

    def then(self, later: "Selection") -> "Selection":
        """One selection for both. The later one's columns must be plain, as from `of`."""
        filters = [self.filter] if self.filter else []
        if later.filter:
            filters.append(self._inlined(later.filter))
        columns = {name: self.columns[name] for name in later.columns}
        return Selection(columns, joined("And", filters) if filters else None, self.skips)

    def _inlined(self, node: Computation) -> Computation:
        if node.function == "Column":
            return self.columns[node.value]
        return replace(node, arguments=tuple(map(self._inlined, node.arguments)))

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.filter and not (kept := self.filter.holds(batch)).all():
            # Finding the places once, for all columns, is several times quicker than `filter`.
            used = batch.select(self._used or self.inputs)
            batch = pc.take(used, np.flatnonzero(kept), boundscheck=False)
        values = [_without_spare_levels(one(batch)) for one in self.columns.values()]
        return pa.record_batch(values, list(self.columns))

    def over(self, pieces: Sequence[Piece], share: float = 1.0) -> Sequence[Piece]:
        """Of pieces that have the `inputs`."""
        return pieces if self.is_plain else [SelectedPiece(p, self, share) for p in pieces]

    def pieces(self, source: Source) -> Sequence[Piece]:
        if self.filter is None:
            return self.over(source.pieces(self.inputs))
        if not (isinstance(source, ParquetSource) and self.skips):
            return self.over(source.pieces(self.inputs))
        groups = may_hold(self.filter, source.extremes)
        share = self._share(source.pieces(self.filter.columns or self.inputs, groups))
        return self.over(source.pieces(self.inputs, groups), share)

    def _share(self, pieces: Sequence[Piece]) -> float:
        """A guess at the share of rows that is kept."""
        assert self.filter is not None
        kept = [
            self.filter.holds(batch).mean()
            for piece in pieces[:: math.ceil(len(pieces) / _GLANCES) or 1]
            for batch in first_rows(piece.batches(_GLANCE_ROWS, _GLANCE_ROWS), _GLANCE_ROWS)
        ]
        return max(float(np.mean(kept or [1])), 1 / _GLANCE_ROWS)


def _without_spare_levels(values: pa.Array) -> pa.Array:
    """Or a few kept rows of each batch would hold on to every label that was read."""
    is_coded = pa.types.is_dictionary(values.type)
    if not is_coded or len(values.dictionary) <= max(_FEW_LEVELS, len(values)):
        return values
    used = values.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, values.dictionary.take(used.dictionary))


@dataclass(frozen=True)
class SelectedPiece:
    piece: Piece
    selection: Selection
    share: float  # Of its rows that may be kept, so that a sample reads enough of them.

    @property
    def partition(self) -> int:
        return self.piece.partition

    @property
    def first_row(self) -> int:
        return self.piece.first_row

    @property
    def rows(self) -> int:
        return self.piece.rows

    def batches(self, batch_rows: int, enough: int | None = None) -> Iterator[pa.RecordBatch]:
        # Longer batches leave about as many rows, and so no more blocks than they need.
        length = int(batch_rows / max(self.share, 1 / _MOST_STRETCH))
        read = self.piece.batches(length, enough and math.ceil(enough / self.share))
        return (some for kept in map(self.selection, read) for some in evenly(kept, batch_rows))
