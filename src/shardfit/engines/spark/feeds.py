"""The ways in which Spark tasks get their parts: from files, or from Spark's own rows."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from shardfit.data.query.selection import Selection
from shardfit.data.source import Piece, serialized
from shardfit.design.block import Block
from shardfit.design.layout import Layout
from shardfit.engines.base import Plan, Work
from shardfit.engines.parts import PiecePart, deal, heads, parts_of, sample_quotas
from shardfit.engines.spark import wire
from shardfit.engines.spark.jobs import Batches, numbered, run_job, run_numbered
from shardfit.protocol.grouping import BlockPart, Grouping

# More work than this is split into further tasks, so that an elastic cluster can grow.
_TASK_NUMBERS = 1 << 28


@dataclass(frozen=True)
class Tasks:
    frame: DataFrame
    count: int
    parts: Callable[[Batches], Iterator[Any]]  # Runs in each task.


class Feed:
    route: str
    label: Callable[[int], str]  # Of a partition.

    def tasks(self, plan: Plan) -> Tasks:
        raise NotImplementedError

    def sample(self, rows: int) -> list[pa.RecordBatch]:
        raise NotImplementedError

    def selecting(self, selection: Selection) -> "Feed":
        """Some of this feed's rows and columns."""
        raise NotImplementedError

    def run(self, work: Work, plan: Plan) -> dict[int, Any]:
        tasks = self.tasks(plan)
        parts = tasks.parts
        return run_job(tasks.frame, lambda rows: work(parts(rows)), tasks.count, plan.reply_bytes)


@dataclass(frozen=True)
class FileFeed(Feed):
    """Tasks read files themselves, so no row passes through the JVM."""

    spark: SparkSession
    cores: int
    pieces: Sequence[Piece]
    columns: int
    label: Callable[[int], str]
    route: str
    driver_reads: bool = True
    remote: bool = False
    read: Callable[[Selection], Sequence[Piece]] = field(kw_only=True, default=lambda _: ())

    def _dealt(self, plan: Plan) -> list[list[PiecePart]]:
        numbers = sum(piece.rows for piece in self.pieces) * self.columns
        waves = numbers // (_TASK_NUMBERS * self.cores) + 1
        part = functools.partial(PiecePart, remote=self.remote)
        return deal(parts_of(self.pieces, self.columns, self.cores, plan, part), self.cores * waves)

    def tasks(self, plan: Plan) -> Tasks:
        dealt = self._dealt(plan)
        parts = functools.partial(_dealt_parts, dealt)
        return Tasks(numbered(self.spark, len(dealt)), len(dealt), parts)

    def run(self, work: Work, plan: Plan) -> dict[int, Any]:
        dealt = self._dealt(plan)
        return run_numbered(
            self.spark, lambda ids: work(_dealt_parts(dealt, ids)), len(dealt), plan.reply_bytes
        )

    def sample(self, rows: int) -> list[pa.RecordBatch]:
        quotas = sample_quotas(self.pieces, rows)
        if self.driver_reads:
            return heads(quotas, self.remote)
        taken = run_numbered(self.spark, functools.partial(_heads, quotas), 1)
        return [batch for stream in taken.values() for batch in pa.ipc.open_stream(stream)]

    def selecting(self, selection: Selection) -> "FileFeed":
        def narrowed(further: Selection) -> Sequence[Piece]:
            return self.read(selection.then(further))

        return replace(
            self, pieces=self.read(selection), columns=len(selection.inputs), read=narrowed
        )


def _dealt_parts(dealt: list[list[PiecePart]], batches: Batches) -> Iterator[PiecePart]:
    return (part for batch in batches for task in batch["id"].to_pylist() for part in dealt[task])


def _heads(quotas: list[tuple[Piece, int]], _: Batches) -> dict[int, pa.Buffer]:
    return dict(enumerate(map(serialized, heads(quotas, False))))


@dataclass(frozen=True)
class GroupFeed(Feed):
    """Blocks that a shuffle has brought together by group."""

    frame: DataFrame
    count: int
    grouping: Grouping
    layout: Layout
    route: str
    label: Callable[[int], str]

    def tasks(self, plan: Plan) -> Tasks:
        frame = self.frame
        if plan.only is not None:
            frame = frame.where(frame["key"] == int(self.grouping.group_of(plan.only)))
        return Tasks(frame, self.count, functools.partial(_group_parts, self.grouping, self.layout))


def _group_parts(grouping: Grouping, layout: Layout, batches: Batches) -> Iterator[BlockPart]:
    for group, messages in itertools.groupby(wire.receive(batches), operator.itemgetter(0)):
        yield from grouping.parts(group, (Block(layout, *arrays) for _, arrays in messages))
