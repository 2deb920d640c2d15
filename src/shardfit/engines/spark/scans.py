"""Recognising a DataFrame that is nothing but a Parquet scan, whose files tasks may read."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame

from shardfit.engines.sources.listing import list_files
from shardfit.engines.sources.parquet import ParquetSource
from shardfit.engines.spark.failures import SPARK_ERRORS
from shardfit.engines.spark.paths import common_folder, file_key, input_files, literal
from shardfit.engines.spark.session import is_classic
from shardfit.errors import DataError
from shardfit.model.columns import Kind, kind_of


@dataclass(frozen=True)
class Scan:
    frame: DataFrame  # The reader's own, since a view of it hides which file a row is from.
    root: str | None  # None for files from several folders.
    files: list[str]  # From `sorted_files`.

    def labels(self) -> list[str]:
        paths = [file_key(uri) for uri in self.files]
        folder = self.root if self.root and self.root not in paths else common_folder(paths)
        return [path[len(folder) + 1 :] for path in paths]


def sorted_files(frame: DataFrame) -> list[str]:
    return sorted(input_files(frame), key=file_key)


def plain_scan(frame: DataFrame) -> Scan | None:
    """Filters, renames, casts and reader options all make Spark's plan differ from a bare read."""
    try:
        given = _given_paths(frame)
        if not given or "_metadata" in frame.columns:
            return None
        twin = frame.sparkSession.read.schema(frame.schema).parquet(*given)
        files = sorted_files(twin)
        keys = list(map(file_key, files))
        if keys and frame.sameSemantics(twin) and keys == sorted(map(file_key, input_files(frame))):
            return Scan(twin, _root(keys, given), files)
    except SPARK_ERRORS:
        pass
    return None


def _given_paths(frame: DataFrame) -> list[str]:
    """The paths as the reader was given them; none for a catalog table or a longer plan.

    Spark compares scans by this spelling, which no public API tells. It is only a guess until
    `sameSemantics` confirms it.
    """
    if not is_classic(frame.sparkSession):
        return list(getattr(frame._plan, "_paths", None) or ())
    plan = frame._jdf.queryExecution().analyzed()
    while plan.nodeName() in ("SubqueryAlias", "View"):
        plan = plan.child()
    if plan.nodeName() != "LogicalRelation" or plan.catalogTable().isDefined():
        return []
    path, roots = plan.relation().options().get("path"), plan.relation().location().rootPaths()
    if path.isDefined():
        return [path.get()]
    return [literal(root) for root in roots.mkString("\0").split("\0")]


def _root(files: list[str], given: list[str]) -> str | None:
    """The file or folder that stands for these files, with the same `key=value` columns."""
    folder = common_folder(files)
    name = posixpath.basename(given[0].rstrip("/")).replace("\\", "") if len(given) == 1 else None
    root = files[0] if len(files) == 1 else folder
    while posixpath.basename(root) != name and (root in files or "=" in posixpath.basename(root)):
        root = posixpath.dirname(root)
    if posixpath.basename(root) == name:
        return root
    return folder if all(posixpath.dirname(file) == folder for file in files) else None


def direct_source(scan: Scan, fields: Iterable[pa.Field]) -> ParquetSource | None:
    """The scan's files for pyarrow to read, unless that might give other values than Spark."""
    if scan.root is None:
        return None
    try:
        listing = list_files(scan.root)
        if [_place(f.uri) for f in listing.files] != [_place(file_key(f)) for f in scan.files]:
            return None
        source = ParquetSource(listing)
        for theirs in fields:
            ours = source.field(theirs.name)
            # Spark may rebase old dates to another calendar.
            is_date = kind_of(ours) in (Kind.DATE, Kind.TIMESTAMP)
            if is_date or ours.type != theirs.type:
                return None
    except DataError:
        return None
    return source


def _place(uri: str) -> str:
    return uri.rpartition("://")[2]
