"""Python values as Spark rows.

Values are cut into short rows, because Spark 3.5 limits an Arrow batch by rows and not by bytes.
"""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame

SCHEMA = "key long, sender long, sequence long, last boolean, data binary"
_ROW_BYTES = 8 << 10
_BATCH_BYTES = 4 << 20


def task_number() -> int:
    context = TaskContext.get()
    assert context is not None, "only tasks have numbers"
    return context.partitionId()


def send(messages: Iterable[tuple[int, Any]]) -> Iterator[pa.RecordBatch]:
    """Rows for each (key, value). The key decides where a shuffle takes the value."""
    sender, sequence = task_number(), 0
    for key, value in messages:
        pickled = pa.py_buffer(pickle.dumps(value, protocol=5))
        for start in range(0, pickled.size, _BATCH_BYTES):
            size = min(_BATCH_BYTES, pickled.size - start)
            offsets = np.r_[0:size:_ROW_BYTES, size].astype(np.int32)
            rows = len(offsets) - 1
            buffers = [None, pa.py_buffer(offsets), pickled.slice(start, size)]
            columns = {
                "key": np.full(rows, key, np.int64),
                "sender": np.full(rows, sender, np.int64),
                "sequence": np.arange(sequence, sequence + rows, dtype=np.int64),
                "last": offsets[1:].astype(np.int64) + start == pickled.size,
                "data": pa.Array.from_buffers(pa.binary(), rows, buffers),
            }
            yield pa.RecordBatch.from_pydict(columns)
            sequence += rows


def receive(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    rows = (
        row
        for batch in batches
        for row in zip(*(batch[c].to_pylist() for c in ("key", "last", "data")), strict=True)
    )
    return assemble(rows)


def assemble(rows: Iterable[tuple[int, bool, bytes]]) -> Iterator[tuple[int, Any]]:
    pickled = bytearray()
    for key, last, data in rows:
        pickled += data
        if last:
            value, pickled = pickle.loads(pickled), bytearray()
            yield key, value


def shuffle(messages: DataFrame, tasks: int) -> DataFrame:
    """Bring each key's values together, whole and in a fixed order."""
    return messages.repartition(tasks, "key").sortWithinPartitions("key", "sender", "sequence")
