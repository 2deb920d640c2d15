"""Bringing a DataFrame's rows out of the JVM, which is the slow step, as cheaply as can be."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import DecimalType, TimestampType

from shardfit.design.block import batch_rows
from shardfit.engines.parts import Chunk
from shardfit.engines.spark.failures import SPARK_ERRORS
from shardfit.engines.spark.jobs import Batches
from shardfit.engines.spark.paths import file_key
from shardfit.engines.spark.stopping import quietly
from shardfit.engines.spark.zones import session_zone
from shardfit.errors import DataError

_BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"
_BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"
_USUAL_BATCH_ROWS = 10_000
_LEAST_PACKED = 4  # An array costs Spark as much as two or three columns.
_TILE_ROWS = 1024  # Transposed within the CPU's cache, which is over twice as fast.
_ARROW_TYPES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "varchar": pa.string(),
    "char": pa.string(),
    "date": pa.date32(),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}


def field_of(frame: DataFrame, name: str) -> pa.Field:
    schema = frame.schema
    if (count := schema.names.count(name)) > 1:
        raise DataError(f"The data has {count} columns named `{name}`. Rename or drop some.")
    found = schema.fields[schema.names.index(name)].dataType
    if isinstance(found, DecimalType):
        return pa.field(name, pa.decimal128(found.precision, found.scale))
    if isinstance(found, TimestampType):
        return pa.field(name, pa.timestamp("us", session_zone(frame.sparkSession)))
    if found.typeName() not in _ARROW_TYPES:
        raise DataError(
            f"`{name}` has the type {found.simpleString()}, which a model cannot use. "
            "Make plain columns of numbers or text from it, or leave it out."
        )
    return pa.field(name, _ARROW_TYPES[found.typeName()])


def by_position(frame: DataFrame) -> DataFrame:
    """The frame with plain names, so that no user's name is ever parsed as an expression."""
    return frame.toDF(*(f"c{place}" for place in range(len(frame.schema))))


@dataclass(frozen=True)
class Crossing:
    """What a task needs to turn Spark's batches back into the user's columns."""

    doubles: tuple[str, ...]
    others: tuple[str, ...]
    files: dict[str, int] | None  # For a plain scan, each file's partition.

    @property
    def columns(self) -> tuple[str, ...]:
        return self.doubles + self.others

    def chunks(self, batches: Batches) -> Iterator[Chunk]:
        """Batches of one partition each, of a good size for arithmetic."""
        size = batch_rows(len(self.doubles) + len(self.others))
        seen: dict[int, int] = {}
        for (partition, _), slices in itertools.groupby(self._slices(batches), lambda s: s[0]):
            for table in _gathered((rows for _, rows in slices), size):
                start = table["row"][0].as_py() if self.files else seen.get(partition, 0)
                seen[partition] = start + table.num_rows
                yield Chunk(self._restored(table), partition, start)

    def _slices(self, batches: Batches) -> Iterator[tuple[tuple[int, int], pa.RecordBatch]]:
        """Rows of one partition. The key also changes where a task skips part of a file."""
        position = 0
        for batch in batches:
            if self.files:
                paths = batch["partition"].dictionary_encode()
                numbers = [self.files[file_key(path)] for path in paths.dictionary.to_pylist()]
                places = np.array(numbers, np.int64)[paths.indices.to_numpy()]
                shifts = batch["row"].to_numpy() - np.arange(position, position + len(batch))
            else:
                places = batch["partition"].to_numpy()
                shifts = np.zeros_like(places)
            position += len(batch)
            changes = (places[1:] != places[:-1]) | (shifts[1:] != shifts[:-1])
            cuts = [0, *(np.flatnonzero(changes) + 1).tolist(), len(batch)] if len(batch) else []
            for start, stop in itertools.pairwise(cuts):
                yield (int(places[start]), int(shifts[start])), batch.slice(start, stop - start)

    def _restored(self, table: pa.Table) -> pa.RecordBatch:
        columns = {}
        if self.doubles:
            matrix = np.empty((len(self.doubles), table.num_rows))
            filled = 0
            for chunk in table["doubles"].chunks:
                rows = chunk.flatten().to_numpy(zero_copy_only=False).reshape(len(chunk), -1)
                for tile in np.split(rows, range(_TILE_ROWS, len(rows), _TILE_ROWS)):
                    matrix[:, filled : filled + len(tile)] = tile.T
                    filled += len(tile)
            columns = dict(zip(self.doubles, map(pa.array, matrix), strict=True))
        for place, name in enumerate(self.others):
            values = table[f"other{place}"]
            is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
            columns[name] = _encoded(values) if is_text else values.combine_chunks()
        return pa.RecordBatch.from_pydict(columns)


def _encoded(texts: pa.ChunkedArray) -> pa.DictionaryArray:
    """In narrow codes, which are less to store. Arrow gives every chunk the levels of all."""
    chunks = texts.dictionary_encode().chunks
    codes, levels = pa.concat_arrays([chunk.indices for chunk in chunks]), chunks[-1].dictionary
    narrow = codes.cast(pa.from_numpy_dtype(np.min_scalar_type(-1 - len(levels))), safe=False)
    return pa.DictionaryArray.from_arrays(narrow, levels, safe=False)


def _gathered(batches: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        pending.append(batch)
        if sum(map(len, pending)) + len(batch) > size:
            yield pa.Table.from_batches(pending)
            pending = []
    if pending:
        yield pa.Table.from_batches(pending)


def crossing(
    frame: DataFrame, columns: Sequence[str], files: Sequence[str] | None
) -> tuple[DataFrame, Crossing]:
    """The frame to map over, and how to read it.

    With `files`, those are the partitions, and the frame ends with each row's file and number.
    """
    fields = frame.schema.fields[: -2 if files else None]
    types = {field.name: (f"c{i}", field.dataType.typeName()) for i, field in enumerate(fields)}
    doubles = tuple(name for name in columns if types[name][1] == "double")
    doubles = doubles if len(doubles) >= _LEAST_PACKED else ()
    others = tuple(name for name in columns if name not in doubles)
    selected = [f"{types[name][0]} AS other{place}" for place, name in enumerate(others)]
    if doubles:  # Spark converts one array about twice as fast as it does separate columns.
        selected.append(f"array({', '.join(types[name][0] for name in doubles)}) AS doubles")
    if files:
        selected += [f"c{len(fields)} AS partition", f"c{len(fields) + 1} AS row"]
    else:
        selected.append("spark_partition_id() AS partition")
    places = {path: place for place, path in enumerate(files)} if files else None
    return by_position(frame).selectExpr(*selected), Crossing(doubles, others, places)


@contextlib.contextmanager
def unmeasured_batches(spark: SparkSession) -> Iterator[None]:
    """Spark 4 adds up a batch's bytes after every row, which takes as long as converting it.

    It does not under the highest limit. Batches stay small, since their rows are limited too.
    """
    is_lifted = False
    with contextlib.suppress(*SPARK_ERRORS):  # Spark 3.5 has no limit, and serverless hides it.
        is_default = spark.conf.get(_BATCH_BYTES, None) is None and spark.conf.get(_BATCH_BYTES)
        if is_default and 0 < int(spark.conf.get(_BATCH_ROWS) or 0) <= _USUAL_BATCH_ROWS:
            spark.conf.set(_BATCH_BYTES, 2**31 - 1)
            is_lifted = True
    try:
        yield
    finally:
        if is_lifted:
            quietly(spark.conf.unset, _BATCH_BYTES)
