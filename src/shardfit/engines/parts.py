"""Dealing a source's pieces to tasks, and reading them there."""

import contextlib
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from shardfit.data.small_reads import SmallReads
from shardfit.data.source import Piece, evenly, first_rows
from shardfit.design.block import Block, batch_rows
from shardfit.design.reader import Reader, Stretch
from shardfit.engines.base import Plan
from shardfit.engines.local.threads import in_threads
from shardfit.protocol.engine import WHOLE

_ROWS_WORTH_A_TASK = 16_000
_ROWS_WORTH_STRIPES = 200_000
_MOST_STRIPES = 4
_SHORT = 3  # A chunk of which a block would hold so many is worth copying into one.
_GOLDEN = (5**0.5 - 1) / 2
SAMPLE_PLACES = 8
_SAMPLE_ROWS_PER_PLACE = 16_384


class Chunk(NamedTuple):
    batch: pa.RecordBatch
    partition: int
    first_row: int


class RawPart:
    """A part whose rows are still Arrow batches."""

    def batches(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def blocks(self, reader: Reader) -> Iterator[Block]:
        # Splines and interactions can make a block far wider than its batch.
        most = batch_rows(len(reader.design.layout.dense_columns))
        for batch, stretches in _joined(self.batches(), most):
            yield reader(batch, stretches)
            del batch  # The next piece can then reuse this one's memory.


def _joined(chunks: Iterable[Chunk], most: int) -> Iterator[tuple[pa.RecordBatch, list[Stretch]]]:
    """Batches of a good length for arithmetic: long chunks are cut, and short ones are joined."""
    short: list[Chunk] = []
    rows = 0
    for chunk in chunks:
        batch, partition, first_row = chunk
        if short and (rows + len(batch) > most or batch.schema != short[0].batch.schema):
            yield from _as_one(short)
            short, rows = [], 0
        if len(batch) <= most // _SHORT:
            short.append(chunk)
            rows += len(batch)
            continue
        yield from _as_one(short)
        short, rows = [], 0
        for some in evenly(batch, most):
            yield some, [Stretch(partition, first_row, len(some))]
            first_row += len(some)
            del some
        del chunk, batch
    yield from _as_one(short)


def _as_one(chunks: list[Chunk]) -> list[tuple[pa.RecordBatch, list[Stretch]]]:
    each = [(c.batch, [Stretch(*c[1:], len(c.batch))]) for c in chunks if len(c.batch)]
    if len(each) > 1:
        # Narrow codes may not hold all the levels, nor one array all the text.
        with contextlib.suppress(pa.ArrowException, ValueError):
            (batch,) = pa.Table.from_batches([b for b, _ in each]).combine_chunks().to_batches()
            return [(batch, [stretch for _, (stretch,) in each])]
    return each


@dataclass(frozen=True, eq=False)
class PiecePart(RawPart):
    pieces: tuple[Piece, ...]
    columns: int
    stripe: int = 0  # Of every `stripes` batches, the one that is this part's.
    stripes: int = 1
    remote: bool = False

    @property
    def center(self) -> int:
        return self.pieces[0].partition

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces) // self.stripes

    def batches(self) -> Iterator[Chunk]:
        for piece, batches in zip(self.pieces, self._opened(), strict=True):
            first_row = piece.first_row
            for index, batch in enumerate(batches):
                if index % self.stripes == self.stripe:
                    yield Chunk(batch, piece.partition, first_row)
                first_row += batch.num_rows
                del batch  # The next piece can then reuse this one's memory.

    def _opened(self) -> Iterable[Iterable[pa.RecordBatch]]:
        """Small pieces in a store are fetched at once, since each is mostly waiting."""
        length = batch_rows(self.columns)
        if self.remote and len(self.pieces) > 1 and self.rows <= length:
            return SmallReads(True, None).map(lambda p: list(p.batches(length)), self.pieces)
        return (piece.batches(length) for piece in self.pieces)


def parts_of(
    pieces: Sequence[Piece],
    columns: int,
    workers: int,
    plan: Plan,
    part: Callable[..., PiecePart] = PiecePart,
) -> list[PiecePart]:
    pieces = pieces if plan.portion == WHOLE else _portion(pieces, *plan.portion)
    pieces = [piece for piece in pieces if plan.only in (None, piece.partition)]
    if plan.whole:
        by_partition = itertools.groupby(pieces, lambda piece: piece.partition)
        return [part(tuple(run), columns) for _, run in by_partition]
    # A huge row group cannot be cut, so several workers decode it and share the arithmetic.
    spare = max(1, min(_MOST_STRIPES, workers // max(1, len(pieces))))
    most = 0 if plan.by_center else min(batch_rows(columns), sum(p.rows for p in pieces) // workers)
    return [
        part(run, columns, stripe, stripes)
        for run in _runs(pieces, most)
        for stripes in [spare if run[0].rows > _ROWS_WORTH_STRIPES else 1]
        for stripe in range(stripes)
    ]


def _runs(pieces: Sequence[Piece], most: int) -> Iterator[tuple[Piece, ...]]:
    """Neighbours that have at most so many rows together, and each larger piece by itself."""
    run: list[Piece] = []
    rows = 0
    for piece in pieces:
        if run and (not most or rows + piece.rows > most):
            yield tuple(run)
            run, rows = [], 0
        run.append(piece)
        rows += piece.rows
    if run:
        yield tuple(run)


def _portion(pieces: Sequence[Piece], low: float, high: float) -> Sequence[Piece]:
    """In the golden ratio's order, which spreads any portion evenly and follows no period."""
    order = np.argsort(np.arange(len(pieces)) * _GOLDEN % 1)
    rows = np.array([pieces[at].rows for at in order]) + 1
    middles = (np.cumsum(rows) - rows / 2) / rows.sum()
    return [pieces[at] for at in np.sort(order[(low <= middles) & (middles < high)])]


class Sized(Protocol):
    @property
    def rows(self) -> int: ...


Unit = TypeVar("Unit", bound=Sized)


def deal(units: Sequence[Unit], tasks: int) -> list[list[Unit]]:
    """Share units among at most `tasks` tasks: evenly, and the same way every time."""
    tasks = max(1, min(tasks, len(units), sum(u.rows for u in units) // _ROWS_WORTH_A_TASK))
    loads = [(0, task) for task in range(tasks)]
    dealt: list[list[int]] = [[] for _ in range(tasks)]
    for index in sorted(range(len(units)), key=lambda i: -units[i].rows):
        load, task = loads[0]
        dealt[task].append(index)
        heapq.heapreplace(loads, (load + units[index].rows, task))
    return [[units[index] for index in sorted(indices)] for indices in dealt]


def sample_quotas(pieces: Sequence[Piece], rows: int) -> list[tuple[Piece, int]]:
    """How many rows to take from the head of which pieces. Each piece opened has a cost."""
    pieces = [piece for piece in pieces if piece.rows]
    total = sum(piece.rows for piece in pieces)
    if total <= rows:
        return [(piece, rows) for piece in pieces]
    places = max(1, min(SAMPLE_PLACES, rows // _SAMPLE_ROWS_PER_PLACE))
    places = min(len(pieces), max(places, rows * len(pieces) // total))
    chosen = (pieces[(2 * place + 1) * len(pieces) // (2 * places)] for place in range(places))
    return [(piece, rows // places) for piece in chosen]


def heads(quotas: Sequence[tuple[Piece, int]], remote: bool) -> list[pa.RecordBatch]:
    each: Any = SmallReads(True, None).map if remote else in_threads
    return [batch for batches in each(_head, quotas) for batch in batches]


def _head(quota: tuple[Piece, int]) -> list[pa.RecordBatch]:
    piece, rows = quota
    return list(first_rows(piece.batches(min(rows, 32_768), enough=rows), rows))
