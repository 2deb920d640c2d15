"""Shards on Spark: in scratch files that tasks read themselves, or else in Spark's cache."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.fs import LocalFileSystem
from pyspark.sql import DataFrame, SparkSession

from shardfit.data.location import Location, reading
from shardfit.design.block import Block
from shardfit.design.layout import Layout
from shardfit.engines.base import Executor, Plan, Work
from shardfit.engines.groups import Derived
from shardfit.engines.parts import deal
from shardfit.engines.shards import Hold, Keeper, Store, chosen
from shardfit.engines.spark import wire
from shardfit.engines.spark.failures import plain_errors
from shardfit.engines.spark.jobs import Batches, map_messages, run_job, run_numbered, try_caching
from shardfit.engines.spark.scratch import scratch_file
from shardfit.engines.spool import Spool
from shardfit.protocol.shards import Load, RowChoice, Shard, Sharding

_ALIGNMENT = 64  # A cache line.
_TASK_ROWS = 1 << 25  # More are split into further tasks, so that an elastic cluster can grow.
_SHARD_BYTES = 256 << 20  # A shard's rows beyond this wait in a temporary file.


@dataclass(frozen=True)
class _StoredBlock:
    """Raw arrays in a file: the dense columns, and then each vector."""

    uri: str
    start: int
    size: int
    layout: Layout
    arrays: tuple[tuple[str, str, tuple[int, ...], int], ...]  # Name, type, shape and offset.

    def __call__(self) -> Block:
        with reading(self.uri):
            filesystem, path = Location(self.uri).resolve()
            is_local = isinstance(filesystem, LocalFileSystem)
            with pa.memory_map(path) if is_local else filesystem.open_input_file(path) as file:
                file.seek(self.start)
                stored = file.read_buffer(self.size)
        arrays = {
            name: np.ndarray(shape, dtype, stored, offset)
            for name, dtype, shape, offset in self.arrays
        }
        return Block(self.layout, arrays.pop(""), arrays)


@dataclass(frozen=True)
class _Files:
    folder: str

    @contextlib.contextmanager
    def __call__(self) -> Iterator[Hold]:
        with scratch_file(self.folder) as (uri, sink):
            yield functools.partial(_write, sink, uri)


def _write(sink: pa.NativeFile, uri: str, block: Block) -> Load:
    start, arrays = sink.tell(), []
    for name, array in {"": block.dense, **block.vectors}.items():
        arrays.append((name, array.dtype.str, array.shape, sink.tell() - start))
        sink.write(np.ascontiguousarray(array))
        sink.write(bytes(-array.nbytes % _ALIGNMENT))
    return _StoredBlock(uri, start, sink.tell() - start, block.layout, (*arrays,))


@dataclass(frozen=True)
class FileKeeper(Keeper):
    spark: SparkSession
    cores: int
    folder: str

    def store(self, is_passing: bool = False) -> Store:
        return _Files(self.folder)

    def run(self, work: Work, units: Sequence[Any], reply_bytes: int = 0) -> dict[int, Any]:
        waves = sum(unit.rows for unit in units) // (_TASK_ROWS * self.cores) + 1
        dealt = deal(units, self.cores * waves)
        return run_numbered(
            self.spark, functools.partial(_on_dealt, work, dealt), len(dealt), reply_bytes
        )


def _on_dealt(work: Work, dealt: list[list[Any]], ids: Batches) -> dict[int, Any]:
    return work(unit for batch in ids for task in batch["id"].to_pylist() for unit in dealt[task])


class CachedShards(Derived):
    """For a cluster that has no shared folder."""

    def __init__(
        self,
        source: Executor,
        fragments: DataFrame,
        tasks: int,
        layout: Layout,
        sharding: Sharding,
        cleanup: contextlib.ExitStack,
    ) -> None:
        super().__init__(source)
        self._frame, self._tasks, self._layout, self._cleanup = fragments, tasks, layout, cleanup
        self._rewrite(functools.partial(_coded, layout, sharding))

    def _rewrite(self, messages: Any) -> None:
        with plain_errors():
            self._frame = map_messages(self._frame, messages)
            try_caching(self._frame, self._cleanup)

    def run(self, work: Work, plan: Plan) -> dict[int, Any]:
        task = functools.partial(_on_shards, work, self._layout)
        return run_job(self._frame, task, self._tasks, plan.reply_bytes)

    def keep(self, choice: RowChoice) -> None:
        self._rewrite(functools.partial(_chosen, self._layout, choice))


def _groups(layout: Layout, batches: Batches) -> Iterator[tuple[int, list[Load]]]:
    for group, messages in itertools.groupby(wire.receive(batches), operator.itemgetter(0)):
        with contextlib.closing(Spool(_SHARD_BYTES)) as spool:
            yield group, [spool.hold(Block(layout, *arrays)) for _, arrays in messages]


def _messages(group: int, blocks: Iterable[Block]) -> Iterator[tuple[int, Any]]:
    return ((group, (block.dense, block.vectors)) for block in blocks)


def _coded(layout: Layout, sharding: Sharding, batches: Batches) -> Iterator[tuple[int, Any]]:
    for group, loads in _groups(layout, batches):
        yield from _messages(group, sharding.coded(layout, loads))


def _on_shards(work: Work, layout: Layout, batches: Batches) -> dict[int, Any]:
    groups = _groups(layout, batches)
    return work(Shard(0, header, loads) for _, (header, *loads) in groups if loads)


def _chosen(layout: Layout, choice: RowChoice, batches: Batches) -> Iterator[tuple[int, Any]]:
    for group, (header, *loads) in _groups(layout, batches):
        if loads:
            blocks = chosen(choice, shard := Shard(0, header, loads)) or shard.blocks()
            yield from _messages(group, itertools.chain([header()], blocks))
