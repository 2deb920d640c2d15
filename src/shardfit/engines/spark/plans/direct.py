"""Whether tasks that read a DataFrame's files themselves would get just Spark's rows."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from shardfit.data.listing import named_files
from shardfit.data.parquet.source import ParquetSource
from shardfit.data.query.computation import Computation, UnprovedError
from shardfit.data.query.selection import Selection
from shardfit.data.query.skipping import without_other_folders
from shardfit.data.scan import Scan
from shardfit.engines.spark.crossing import field_of
from shardfit.engines.spark.failures import SPARK_ERRORS, cause_of
from shardfit.engines.spark.paths import common_folder, mounted_volume
from shardfit.engines.spark.plans.classic import classic_plan
from shardfit.engines.spark.plans.connect import connect_plan
from shardfit.engines.spark.plans.nans import refusing_doubtful_nans
from shardfit.engines.spark.plans.plan import ParquetPlan, unproved
from shardfit.engines.spark.platform import platform_of
from shardfit.errors import DataError

# Most only choose files, or type the values of folders.
_KNOWN_OPTIONS = {
    *("path", "paths", "basepath", "mergeschema", "recursivefilelookup", "pathglobfilter"),
    *("modifiedbefore", "modifiedafter", "timezone", "compression", "serialization.format"),
    *("datetimerebasemode", "int96rebasemode", "header", "inferschema"),
}
_SWITCHES = (
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.parquet.fieldId.read.enabled",
    "spark.sql.parquet.int96TimestampConversion",
)
_SURPRISES: tuple[type[Exception], ...] = (
    *SPARK_ERRORS,
    LookupError,
    AttributeError,
    TypeError,
    ValueError,
    RecursionError,
)


def plan_of(frame: DataFrame, columns: Sequence[str]) -> ParquetPlan:
    read = connect_plan if platform_of(frame.sparkSession).is_remote else classic_plan
    try:
        plan = read(frame, columns)
    except UnprovedError:
        raise
    except _SURPRISES as error:
        raise unproved(f"a form that shardfit does not know ({cause_of(error):.100})") from None
    for name, column in plan.selection.columns.items():
        if not _are_alike(column.type, field_of(frame, name).type):
            raise unproved(f"an unexpected type for `{name}`")
    return plan


def root_of(plan: ParquetPlan) -> str:
    """The folder that holds the files, above any `key=value` ones that tell them apart."""
    root = common_folder(plan.files)
    while len(plan.files) > 1 and "=" in posixpath.basename(root) and plan.partition_values:
        root = posixpath.dirname(root)
    return root


def direct_source(
    spark: SparkSession, plan: ParquetPlan, later: Selection | None = None
) -> tuple[ParquetSource, Selection]:
    """The files, and what the plan and then a `later` selection make of their rows."""
    selection = plan.selection
    nodes = [*selection.columns.values(), *filter(None, [selection.filter])]
    types = {node.value: node.type for node in _stored_columns(nodes)}
    if not plan.files or not types:
        raise UnprovedError("Spark names no file or no column to read.")
    _require_usual_settings(spark, plan, list(types.values()))
    try:
        root, *paths = (mounted_volume(path) or path for path in (root_of(plan) + "/", *plan.files))
        files = named_files(root, paths)
        scan = Scan(root.rstrip("/"), files, plan.partition_values, {name: name for name in types})
        for path, file in zip(plan.files, files, strict=True):
            seconds = (file.modified or 0) // (10**9 if file.local else 1)
            if plan.listed.get(path, (file.size, seconds)) != (file.size, seconds):
                raise DataError(f"{file.uri} is not as Spark listed it. Read the DataFrame anew.")
        is_typed = all(values.type == types[name] for name, values in plan.partition_values.items())
        if not is_typed:
            raise DataError("Spark gives the folders' values other types.")
        if selection.filter:
            scan = without_other_folders(scan, selection.filter, plan.partition_values)
        source = ParquetSource(scan)
        source.int96_zone = "UTC"
        for name, kind in types.items():
            _require_alike(spark, source, plan, name, kind)
    except DataError as error:
        raise UnprovedError(f"Python cannot read the files as Spark does. {error}") from None
    # Spark's own skipping overlooks NaN in some files, so skip just when it does.
    skips = _setting(spark, "spark.sql.parquet.filterPushdown") != "false"
    selection = replace(selection.then(later) if later else selection, skips=skips)
    if skips and (condition := selection.filter):
        selection = replace(selection, filter=refusing_doubtful_nans(condition, source.extremes))
    return source, selection


def _stored_columns(nodes: Sequence[Computation]) -> Iterator[Computation]:
    for node in nodes:
        yield from [node] if node.function == "Column" else _stored_columns(node.arguments)


def _setting(spark: SparkSession, name: str) -> str | None:
    try:
        return str(spark.conf.get(name)).lower()
    except SPARK_ERRORS:  # Serverless compute hides most, and lets no one change those.
        return None


def _require_usual_settings(
    spark: SparkSession, plan: ParquetPlan, types: list[pa.DataType]
) -> None:
    for name in sorted(plan.options.keys() - _KNOWN_OPTIONS):
        raise unproved(f"the reader option {name}", "Leave it out.")
    for name in _SWITCHES:
        if _setting(spark, name) == "true":
            raise unproved(f"the setting {name}", "Turn it off.")
    for name in ("datetime", "int96") if any(map(pa.types.is_temporal, types)) else ():
        setting = f"spark.sql.parquet.{name}RebaseModeInRead"
        mode = plan.options.get(f"{name}rebasemode") or _setting(spark, setting)
        if (mode or "").lower() not in ("corrected", "exception"):
            raise unproved(
                "dates in what may be the legacy calendar", f"Set {setting} to CORRECTED."
            )


def _require_alike(
    spark: SparkSession, source: ParquetSource, plan: ParquetPlan, name: str, kind: pa.DataType
) -> None:
    column = source.stored(name)
    if name in plan.partition_values:
        if column.stored and not plan.listed:
            raise DataError(f"`{name}` is both in the files and in their folders' names.")
        return
    if column.stored and not _are_alike(column.kind, kind):
        raise DataError(f"`{name}` is stored as {column.kind}, where Spark has {kind}.")
    for own in column.stored.values():
        if own.legacy_zone is not None:
            raise DataError(f"`{name}` is stored in Spark's legacy calendar.")
        if own.leaf.name != name and _setting(spark, "spark.sql.caseSensitive") != "false":
            raise DataError(f"`{name}` is spelled `{own.leaf.name}` in some files.")


def _are_alike(ours: pa.DataType, theirs: pa.DataType) -> bool:
    if pa.types.is_timestamp(ours) and pa.types.is_timestamp(theirs):
        return ours.unit != "ns" and (ours.tz is None) == (theirs.tz is None)
    is_narrower = pa.types.is_unsigned_integer(ours) and pa.types.is_signed_integer(theirs)
    return bool(ours == theirs or (is_narrower and ours.bit_width < theirs.bit_width))
