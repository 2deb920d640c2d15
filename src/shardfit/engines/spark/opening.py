"""From a path, a table's name or an in-memory frame to a dataset for Spark's tasks."""

import contextlib
import os
import re
from typing import Any

from pyspark.sql import SparkSession

from shardfit.control import Control
from shardfit.engines.base import Dataset
from shardfit.engines.sources.csv_options import CsvOptions
from shardfit.engines.sources.listing import printable, resolve
from shardfit.engines.sources.opening import open_source
from shardfit.engines.sources.parquet import ParquetSource
from shardfit.engines.spark.datasets import FrameDataset, SourceDataset
from shardfit.engines.spark.failures import SPARK_ERRORS, cause_of, plain_errors
from shardfit.engines.spark.paths import files_below, input_files, qualified, refuse_managed_tables
from shardfit.engines.spark.session import is_classic
from shardfit.errors import DataError, UnreachableError

_TABLE_NAME = re.compile(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}")


def spark_dataset(
    spark: SparkSession, data: Any, csv: CsvOptions | None, control: Control
) -> Dataset:
    if not isinstance(data, str | os.PathLike):
        return SourceDataset(spark, open_source(data, csv), control)
    if isinstance(data, str) and csv is None and _is_table(spark, data):
        with plain_errors():
            return FrameDataset(spark.table(data), control)
    path = qualified(spark, os.fspath(data))
    # Only a Connect server knows where a path with no scheme is.
    if ":/" not in path and not is_classic(spark) and csv is None:
        with contextlib.suppress(*SPARK_ERRORS):
            return _read_by_spark(spark, path, control)
    try:
        source = open_source(path, csv)
    except UnreachableError as error:
        if ":/" not in path or printable(path) != path or csv is not None:
            raise
        try:
            return _read_by_spark(spark, path, control)
        except SPARK_ERRORS as other:
            raise UnreachableError(
                f"{error} Spark cannot read it as Parquet either: {cause_of(other)}"
            ) from None
    # A pattern, whose root is only a part of it, has chosen its own files.
    if isinstance(source, ParquetSource) and source.root.endswith(resolve(path)[1]):
        nested = [label for label in source.partitions if "/" in label]
        if len(nested) < len(source.partitions):
            _refuse_skipped(path, nested)
    return SourceDataset(spark, source, control)


def _is_table(spark: SparkSession, name: str) -> bool:
    if not _TABLE_NAME.fullmatch(name) or os.path.exists(name):
        return False
    try:
        return spark.catalog.tableExists(name)
    except SPARK_ERRORS:
        return False


def _read_by_spark(spark: SparkSession, path: str, control: Control) -> FrameDataset:
    everything = files_below(spark, path)
    refuse_managed_tables(spark, everything)
    frame = spark.read.parquet(path)
    _refuse_skipped(path, sorted(set(everything) - set(input_files(frame))))
    return FrameDataset(frame, control)


def _refuse_skipped(path: str, files: list[str]) -> None:
    """A path means all files below it, but to Spark only those in `key=value` folders."""
    if files:
        raise DataError(
            f"{printable(path)} has files of its own, and others in subfolders that Spark's reader "
            f"skips, such as {files[0]}. Choose with a pattern such as `*.parquet`, or pass a "
            "DataFrame."
        )
