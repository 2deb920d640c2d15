"""Choosing the route by which each kind of data reaches Spark's tasks."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from shardfit.control import Control
from shardfit.data.parquet.source import ParquetSource
from shardfit.data.query.computation import UnprovedError
from shardfit.data.query.selection import Selection
from shardfit.data.source import Piece, Source
from shardfit.engines.base import Dataset, Plan, SourceDataset
from shardfit.engines.spark.crossing import crossing, field_of, unmeasured_batches
from shardfit.engines.spark.engine import SparkEngine
from shardfit.engines.spark.failures import SPARK_ERRORS, plain_errors
from shardfit.engines.spark.feeds import Feed, FileFeed
from shardfit.engines.spark.jobs import small_reads_in_tasks
from shardfit.engines.spark.packed import PackedFeed
from shardfit.engines.spark.plans.direct import direct_source, plan_of, root_of
from shardfit.engines.spark.plans.plan import ParquetPlan
from shardfit.engines.spark.plans.pushdown import narrowed
from shardfit.engines.spark.platform import platform_of
from shardfit.engines.spark.reading import LocatedFrame, located, read_files
from shardfit.engines.spark.scratch import chunks_of_parts, scratch_folder, write_scratch
from shardfit.engines.spark.stopping import unwinding_on_sigterm
from shardfit.engines.spark.zones import field_in_session
from shardfit.errors import DataError

_LEAST_CLUSTER_TASKS = 16  # An elastic cluster may have few cores now, and grow.
_ONLY_SPARK_OPENS = (
    "Python cannot open the files. Give pyarrow on the driver and the workers the same access."
)


class SparkSource(SourceDataset):
    """Files or a frame in memory, which Python reads. `path` is None for the frame."""

    def __init__(
        self, spark: SparkSession, source: Source, control: Control, path: str | None = None
    ) -> None:
        super().__init__(source, control)
        self.spark, self.path = spark, path

    def field(self, name: str) -> pa.Field:
        if self.path is None:
            return self.source.field(name)
        return field_in_session(self.spark, self.source, name)

    def open(self, columns: Sequence[str]) -> SparkEngine:
        selection, route = self.selection(columns), _Route(self.spark, self.control)
        by_spark = (
            (lambda: route.through_spark(self.scan(), selection))
            if isinstance(self.source, ParquetSource)
            else None
        )
        return route.engine(lambda: route.direct(self.source, selection), by_spark)

    def scan(self) -> LocatedFrame:
        """The same Parquet files and columns, for tasks that cannot open them."""
        assert isinstance(self.source, ParquetSource)
        with plain_errors():
            return read_files(self.spark, self.source.scan, self.source)


class FrameDataset(Dataset):
    """`scan` is the frame's files, if only Spark can open them."""

    def __init__(
        self, frame: DataFrame, control: Control, scan: LocatedFrame | None = None
    ) -> None:
        self.frame, self.control, self.scan = frame, control, scan
        with plain_errors():
            self.names = frame.columns

    def field(self, name: str) -> pa.Field:
        return field_of(self.frame, name)

    def open(self, columns: Sequence[str]) -> SparkEngine:
        if self.frame.isStreaming:
            raise DataError("A stream has no fixed rows to fit. Read it with `spark.read` instead.")
        spark, selection = self.frame.sparkSession, self.selection(columns)
        route, frame, plan = _Route(spark, self.control), self.frame, None

        def by_spark() -> Feed:
            return route.through_spark(self.scan or _located(frame, plan), selection)

        if self.scan:
            return route.engine(by_spark, reason=_ONLY_SPARK_OPENS)
        try:
            with plain_errors():
                frame = narrowed(frame, selection.filter) if selection.filter else frame
            plan = plan_of(frame, selection.inputs)
            platform_of(spark).refuse_tables(plan.files)
            with small_reads_in_tasks(spark):
                source, computed = direct_source(spark, plan, selection)
            feed = route.direct(source, computed)  # It tries the filter on a few rows.
        except UnprovedError as error:
            return route.engine(by_spark, reason=str(error))
        return route.engine(lambda: feed, by_spark)


def _located(frame: DataFrame, plan: ParquetPlan | None) -> DataFrame | LocatedFrame:
    """A plain scan's files stay its centers. That takes a path for every row, which is slow."""
    if plan and plan.files and plan.selection.is_plain and "_metadata" not in frame.columns:
        with contextlib.suppress(*SPARK_ERRORS):  # A view hides which file a row is from.
            if (rows := located(frame)).columns:
                return LocatedFrame(rows, root_of(plan), plan.files)
    return frame


class _Route:
    """Makes one engine's feeds, which share its cleanup."""

    def __init__(self, spark: SparkSession, control: Control) -> None:
        self._spark, self._control, self._cleanup = spark, control, contextlib.ExitStack()
        platform = platform_of(spark)
        self._cores, self._is_here = platform.cores(), platform.is_one_machine

    def engine(
        self,
        first: Callable[[], Feed],
        fallback: Callable[[], Feed] | None = None,
        reason: str | None = None,
    ) -> SparkEngine:
        self._cleanup.enter_context(unwinding_on_sigterm())
        try:
            return SparkEngine(
                first(), self._cores, self._cleanup, fallback, reason, self._control.scratch
            )
        except BaseException:
            self._cleanup.close()
            raise

    def direct(self, source: Source, selection: Selection) -> Feed:
        label = source.partitions.__getitem__
        feed = FileFeed(
            self._spark, self._cores, (), 0, label, "direct", read=lambda s: s.pieces(source)
        )
        feed = replace(feed, remote=source.remote).selecting(selection)
        if not source.costly:
            return feed
        tasks, kept = feed.tasks(Plan()), Selection.of(selection.columns, None)
        chunks = functools.partial(chunks_of_parts, tasks.parts)
        converted = self._converted(tasks.frame, chunks, label, "direct")
        return converted.selecting(kept) if converted else feed

    def through_spark(self, rows: DataFrame | LocatedFrame, selection: Selection) -> Feed:
        """Cross from the JVM once, which also freezes a plan that is not deterministic."""
        tasks = max(4 * self._cores, 0 if self._is_here else _LEAST_CLUSTER_TASKS)
        with plain_errors(), unmeasured_batches(self._spark):
            label: Callable[[int], str] = str
            if isinstance(rows, LocatedFrame):
                label = rows.labels().__getitem__
                selected, reading = crossing(rows.located, selection.inputs, rows.files)
            else:
                selected, reading = crossing(rows, selection.inputs, None)
            selected = selected.coalesce(tasks)
            feed = self._converted(selected, reading.chunks, label, "spark-reader")
            return (
                feed or PackedFeed.of(selected, reading, tasks, label, self._cleanup)
            ).selecting(selection)

    def _converted(self, frame: DataFrame, chunks: Any, label: Any, by: str) -> FileFeed | None:
        if (folder := scratch_folder(self._spark, self._control.scratch, self._cleanup)) is None:
            return None
        written = write_scratch(frame, chunks, folder)

        def read(selection: Selection) -> Sequence[Piece]:
            return selection.over([replace(p, columns=tuple(selection.inputs)) for p in written])

        return FileFeed(
            self._spark, self._cores, (), 0, label, f"{by}, scratch files", self._is_here, read=read
        )
