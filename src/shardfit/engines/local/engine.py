"""The in-process engine: threads over pieces, with a cache of blocks under a budget."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shardfit.control import Control
from shardfit.data.lazy import streamed
from shardfit.data.memory import MemorySource, TablePiece
from shardfit.data.source import Piece
from shardfit.design.block import Block
from shardfit.design.reader import Reader
from shardfit.engines.base import Executor, Plan, Receive, Send, SourceDataset, Work
from shardfit.engines.groups import Fragments, StoredGroups
from shardfit.engines.local.shards import SpoolKeeper, on_threads
from shardfit.engines.local.threads import cores, in_threads, until_stopped
from shardfit.engines.parts import Chunk, PiecePart, deal, heads, parts_of, sample_quotas
from shardfit.engines.shards import StoredShards
from shardfit.engines.spool import Held, MemoryBudget, Spool, kept_in_memory
from shardfit.engines.work import Answer, merge_into
from shardfit.protocol.engine import Engine, Task
from shardfit.protocol.grouping import Grouping
from shardfit.protocol.shards import Sharding

# Filling fresh memory costs as much as several local reads, so a large cache awaits a long fit.
_FEW_NUMBERS = 1 << 26
_USUAL_PASSES = 6
_SMALL_PIECE_NUMBERS = 1 << 18  # Opening a file this small costs more than reading it.


class LocalDataset(SourceDataset):
    def open(self, columns: Sequence[str]) -> Executor:
        cleanup, selection = contextlib.ExitStack(), self.selection(columns)
        if isinstance(self.source, MemorySource) and self.source.is_lazy:
            stream = streamed(
                self.source.query(selection.inputs), selection.inputs, self.control.scratch
            )
            pieces = selection.over(cleanup.enter_context(stream))
        else:
            pieces = selection.pieces(self.source)
        numbers = len(columns) * sum(piece.rows for piece in pieces)
        is_fragmented = numbers < _SMALL_PIECE_NUMBERS * len(pieces)
        is_slow = self.source.costly or self.source.remote or is_fragmented
        patience = 0 if is_slow or numbers < _FEW_NUMBERS else _USUAL_PASSES
        engine = LocalEngine(pieces, len(columns), self.source.partitions, self.control, patience)
        engine.remote = self.source.remote
        engine.cleanup.push(cleanup)
        return engine


class _Cache:
    """The blocks of whole parts, for one design at a time, once `patience` readings are past."""

    def __init__(self, size: int, patience: int) -> None:
        self.size, self._patience = size, patience
        self._readings: Counter[object] = Counter()
        self._design: object = None
        self._blocks: dict[object, list[Block]] = {}
        self._budget = MemoryBudget(size)

    def blocks(self, part: PiecePart, reader: Reader, fresh: Iterator[Block]) -> Iterator[Block]:
        if self._design is not reader.design:
            self._design, self._blocks, self._budget = reader.design, {}, MemoryBudget(self.size)
        key = _key(part)
        known = self._blocks.get(key)
        if known is not None and (not reader.counting or all(b.census for b in known)):
            yield from known
            return
        self._readings[key] += 1
        kept: list[Block] | None = [] if self._readings[key] > self._patience else None
        for block in fresh:
            if kept is not None and self._budget.take(block.nbytes):
                kept.append(block)
            else:
                kept = None
            yield block
        if kept is not None:
            self._blocks[key] = kept

    def adopt(self, part: PiecePart, reader: Reader, blocks: list[Block]) -> None:
        """Serve later readings from the part's rows as they are held elsewhere, in any order."""
        if self._design is reader.design:
            self._blocks[_key(part)] = blocks


def _key(part: PiecePart) -> object:
    return tuple(map(id, part.pieces)), part.stripe, part.stripes


@dataclass(frozen=True, eq=False)
class _CachedPart(PiecePart):
    cache: _Cache = field(kw_only=True)

    def batches(self) -> Iterator[Chunk]:
        return until_stopped(super().batches())

    def blocks(self, reader: Reader) -> Iterator[Block]:
        return until_stopped(self.cache.blocks(self, reader, super().blocks(reader)))


class LocalEngine(Executor):
    name = "local"
    route = "in-process"
    remote = False

    def __init__(
        self,
        pieces: Sequence[Piece],
        columns: int,
        labels: Sequence[str],
        control: Control,
        patience: int = 0,
    ) -> None:
        self._pieces, self._columns, self._labels = pieces, columns, labels
        self._control, self.reply_room = control, control.cache_bytes // cores()
        self._cache = _Cache(control.cache_bytes, patience)
        self.cleanup = contextlib.ExitStack()

    def partition_label(self, partition: int) -> str:
        return self._labels[partition]

    @property
    def piece_rows(self) -> list[int]:
        return [piece.rows for piece in self._pieces]

    def _tasks(self, plan: Plan) -> list[list[PiecePart]]:
        part = functools.partial(_CachedPart, cache=self._cache, remote=self.remote)
        return deal(parts_of(self._pieces, self._columns, cores(), plan, part), cores())

    def run(self, work: Work, plan: Plan) -> dict[int, Any]:
        replies = in_threads(lambda parts: work(iter(parts)), self._tasks(plan))
        return functools.reduce(merge_into, replies)

    def answer(self, task: Task) -> dict[int, Any]:
        """Replies are added in place, so their size needs no estimate."""
        plan = Plan(task.request.needs_whole_center, task.only, 0, task.portion, task.by_center)
        return self.run(Answer(task), plan)

    def sample(self, rows: int) -> tuple[Executor, int]:
        return holding(heads(sample_quotas(self._pieces, rows), self.remote))

    def exchange(self, send: Send, receive: Receive, keys: int) -> dict[int, Any]:
        """Keys take turns: small fits would only contend for Python, and large ones use threads."""
        with contextlib.closing(Spool(self._control.cache_bytes, self._control.scratch)) as spool:

            def keep(parts: Iterator[Any]) -> dict[int, Any]:
                kept = ({key: [spool.keep(value)]} for key, value in send(parts))
                return functools.reduce(merge_into, kept, {})

            held = self.run(keep, Plan())
            return functools.reduce(merge_into, (receive(k, held.pop(k)) for k in sorted(held)), {})

    def regroup(self, reader: Reader, grouping: Grouping) -> Engine:
        spool = Spool(self._control.cache_bytes, self._control.scratch)
        self.cleanup.callback(spool.close)

        def scatter(parts: list[PiecePart]) -> dict[int, list[tuple[int, Held]]]:
            held: dict[int, list[tuple[int, Held]]] = {}
            for bundle in _bundles(parts, grouping.run_bytes // (8 * self._columns)):
                kept: list[Block] | None = []
                for run, fragments in grouping.runs(b for p in bundle for b in p.blocks(reader)):
                    # The fragments are views of their run, so they stay or go together.
                    if kept is not None and spool.budget.take(run.nbytes):
                        kept.append(run)
                    else:
                        kept = None
                    hold = spool.spill if kept is None else kept_in_memory
                    for group, rows in fragments:
                        held.setdefault(group, []).append((len(rows), hold(rows)))
                if kept is not None and len(bundle) == 1:
                    self._cache.adopt(bundle[0], reader, kept)
            return held

        by_group = functools.reduce(merge_into, in_threads(scatter, self._tasks(Plan())))
        return StoredGroups(self, on_threads, grouping, Fragments.of_each(by_group))

    def shard(self, reader: Reader, sharding: Sharding) -> Engine:
        rows = sharding.rows.sum()
        keeper = SpoolKeeper(self._control, rows, rows * sharding.row_bytes, self.cleanup)
        shards = StoredShards.of(self, keeper, reader, sharding)
        self._cache = _Cache(0, 0)  # They take its place.
        return shards

    def close(self) -> None:
        self._cache = _Cache(0, 0)
        self.cleanup.close()


def holding(batches: Sequence[pa.RecordBatch]) -> tuple[Executor, int]:
    """An engine over a sample, and the sample's bytes."""
    pieces = [TablePiece(pa.Table.from_batches([batch]), 0, 0) for batch in batches]
    engine = LocalEngine(pieces, batches[0].num_columns if batches else 0, ["sample"], Control())
    return engine, sum(batch.nbytes for batch in batches)


def _bundles(parts: list[PiecePart], rows: int) -> Iterator[list[PiecePart]]:
    """Each large part by itself, and the small ones together, to keep fragments large."""
    yield from ([part] for part in parts if part.rows >= rows)
    yield [part for part in parts if part.rows < rows]
