"""Recognising a DataFrame that is nothing but a Parquet scan, whose files tasks may read."""

import posixpath
from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame

from shardfit.engines.sources.listing import list_files
from shardfit.engines.sources.parquet import ParquetSource
from shardfit.engines.spark.crossing import field_of, file_key
from shardfit.engines.spark.jobs import SPARK_ERRORS
from shardfit.errors import DataError
from shardfit.model.columns import Kind, kind_of

_MOST_LISTED_ROOTS = 1000


def scanned_files(frame: DataFrame) -> tuple[str | None, list[str]] | None:
    """The root (None for a list of files) and the sorted files of a plain scan, else None."""
    try:
        files = sorted(frame.inputFiles(), key=file_key)
        for roots in _possible_roots(files):
            if frame.sameSemantics(frame.sparkSession.read.schema(frame.schema).parquet(*roots)):
                return (roots[0] if len(roots) == 1 else None), files
    except SPARK_ERRORS:
        pass
    return None


def _possible_roots(files: Sequence[str]) -> Iterator[list[str]]:
    """Spark compares scans by the paths that they were given, which no public API tells."""
    if not files:
        return
    paths = [file_key(uri) for uri in files]
    folder = posixpath.commonprefix(paths).rpartition("/")[0]
    if len(paths) == 1:
        yield paths
    yield [folder]
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
        yield [folder]
    if 1 < len(paths) <= _MOST_LISTED_ROOTS:
        yield paths


def direct_source(
    frame: DataFrame, root: str, files: Sequence[str], columns: Sequence[str]
) -> ParquetSource | None:
    """The scan's files for pyarrow to read, unless that might give other values than Spark."""
    try:
        listing = list_files(root)
        if [_place(file.uri) for file in listing.files] != [_place(file_key(f)) for f in files]:
            return None
        source = ParquetSource(listing)
        # Other names mean a renaming, which `sameSemantics` does not see, or a merged schema.
        if source.names != frame.columns:
            return None
        for name in columns:
            ours, sparks = source.field(name), field_of(frame, name)
            # Spark may rebase old dates to another calendar.
            if kind_of(ours) != kind_of(sparks) or kind_of(ours) in (Kind.DATE, Kind.TIMESTAMP):
                return None
    except DataError:
        return None
    return source


def _place(uri: str) -> str:
    return uri.rpartition("://")[2]
