"""Choosing the route by which each kind of data reaches Spark's tasks."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from shardfit.control import Control
from shardfit.engines.base import Dataset, Plan
from shardfit.engines.sources.base import Source
from shardfit.engines.sources.csv_options import CsvOptions
from shardfit.engines.sources.opening import open_source
from shardfit.engines.sources.parquet import ParquetSource
from shardfit.engines.spark.crossing import Chunk, crossing, field_of, file_key
from shardfit.engines.spark.engine import SparkEngine
from shardfit.engines.spark.feeds import Feed, FileFeed
from shardfit.engines.spark.jobs import SPARK_ERRORS, Batches, plain_errors
from shardfit.engines.spark.packed import PackedFeed
from shardfit.engines.spark.scans import direct_source, scanned_files
from shardfit.engines.spark.scratch import scratch_folder, write_scratch
from shardfit.engines.spark.session import is_one_machine, parallelism
from shardfit.errors import UnreachableError

_LEAST_CROSSING_TASKS = 64


def spark_dataset(
    spark: SparkSession, data: Any, csv: CsvOptions | None, control: Control
) -> Dataset:
    """A path or an in-memory frame, for Spark's tasks to read."""
    is_path = isinstance(data, str | os.PathLike)
    # On a cluster, a path with no scheme is on Spark's default file system, not the driver's.
    if is_path and ":/" not in os.fspath(data) and not is_one_machine(spark) and csv is None:
        with contextlib.suppress(*SPARK_ERRORS):
            return _parquet_frame(spark, data, control)
    try:
        return SourceDataset(spark, open_source(data, csv), control)
    except UnreachableError:
        if is_path and ":/" in os.fspath(data):
            with plain_errors():
                return _parquet_frame(spark, data, control)
        raise


def _parquet_frame(spark: SparkSession, path: Any, control: Control) -> "FrameDataset":
    frame = spark.read.parquet(os.fspath(path))
    assert frame.schema, "Spark Connect looks at the files only when asked for the schema"
    return FrameDataset(frame, control)


@dataclass(frozen=True)
class _Opener:
    """What is shared while one engine's feeds are made."""

    spark: SparkSession
    columns: Sequence[str]
    control: Control
    cleanup: contextlib.ExitStack

    @functools.cached_property
    def cores(self) -> int:
        return parallelism(self.spark)

    def direct(self, source: Source) -> FileFeed:
        pieces, label = source.pieces(self.columns), source.partitions.__getitem__
        return FileFeed(self.spark, self.cores, pieces, len(self.columns), label, "direct")

    def converted(
        self,
        frame: DataFrame,
        chunks: Callable[[Batches], Any],
        label: Callable[[int], str],
        by: str,
    ) -> FileFeed | None:
        folder = scratch_folder(self.spark, self.control.scratch, self.cleanup)
        if folder is None:
            return None
        pieces, route = write_scratch(frame, chunks, folder), f"{by}, scratch files"
        local = is_one_machine(self.spark)
        return FileFeed(self.spark, self.cores, pieces, len(self.columns), label, route, local)

    def through_spark(self, frame: DataFrame, files: Sequence[str] | None) -> Feed:
        """Cross from the JVM once, which also freezes a plan that is not deterministic."""
        label = _file_labels(files).__getitem__ if files else str
        tasks = max(_LEAST_CROSSING_TASKS, 4 * self.cores)
        with plain_errors():
            selected, reading = crossing(frame, self.columns, files)
            selected = selected.coalesce(tasks)
            return self.converted(selected, reading.chunks, label, "spark-reader") or PackedFeed(
                selected, reading, tasks, label, self.cleanup
            )

    def engine(self, make: Callable[[], Feed], fallback: Callable[[], Feed] | None) -> SparkEngine:
        try:
            return SparkEngine(make(), self.cores, self.cleanup, fallback)
        except BaseException:
            self.cleanup.close()
            raise


@dataclass(frozen=True)
class SourceDataset:
    spark: SparkSession
    source: Source
    control: Control

    @property
    def names(self) -> Sequence[str]:
        return self.source.names

    def field(self, name: str) -> pa.Field:
        return self.source.field(name)

    def open(self, columns: Sequence[str]) -> SparkEngine:
        opener = _Opener(self.spark, columns, self.control, contextlib.ExitStack())
        fallback = functools.partial(self._through_spark, opener)
        is_parquet = isinstance(self.source, ParquetSource)
        return opener.engine(lambda: self._feed(opener), fallback if is_parquet else None)

    def _feed(self, opener: _Opener) -> Feed:
        feed = opener.direct(self.source)
        if not self.source.costly:
            return feed
        tasks = feed.tasks(Plan())
        chunks = functools.partial(_chunks_of_parts, tasks.parts)
        return opener.converted(tasks.frame, chunks, feed.partition_label, "direct") or feed

    def _through_spark(self, opener: _Opener) -> Feed:
        assert isinstance(self.source, ParquetSource)
        with plain_errors():
            frame = parquet_frame(self.spark, self.source)
            return opener.through_spark(frame, sorted(frame.inputFiles(), key=file_key))


@dataclass(frozen=True)
class FrameDataset:
    frame: DataFrame
    control: Control

    @property
    def names(self) -> Sequence[str]:
        with plain_errors():
            return self.frame.columns

    def field(self, name: str) -> pa.Field:
        return field_of(self.frame, name)

    def open(self, columns: Sequence[str]) -> SparkEngine:
        opener = _Opener(self.frame.sparkSession, columns, self.control, contextlib.ExitStack())
        root, files = scanned_files(self.frame) or (None, None)
        through_spark = functools.partial(opener.through_spark, self.frame, files)
        source = direct_source(self.frame, root, files, columns) if root and files else None
        if source is None:
            return opener.engine(through_spark, None)
        return opener.engine(lambda: opener.direct(source), through_spark)


def parquet_frame(spark: SparkSession, source: ParquetSource) -> DataFrame:
    reader = spark.read
    if source.root not in source.files:
        reader = reader.option("basePath", source.root)
    return reader.parquet(*source.files)


def _chunks_of_parts(parts: Callable[[Batches], Iterator[Any]], rows: Batches) -> Iterator[Chunk]:
    return (Chunk(*batch) for part in parts(rows) for batch in part.batches())


def _file_labels(files: Sequence[str]) -> list[str]:
    paths = [file_key(uri) for uri in files]
    folder = posixpath.commonprefix(paths).rpartition("/")[0]
    return [path[len(folder) + 1 :] for path in paths]
