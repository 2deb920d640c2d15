"""What every kind of data looks like to an engine."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

PIECE_ROWS = 250_000


class Piece(Protocol):
    """Consecutive rows of one partition that a single task can read. Plain, picklable data."""

    @property
    def partition(self) -> int: ...

    @property
    def first_row(self) -> int:
        """With the partition, numbers the rows: no two pieces' numbers overlap. Below 2**40."""

    @property
    def rows(self) -> int:
        """Exact where the format tells, else an estimate."""

    def batches(self, batch_rows: int, enough: int | None = None) -> Iterator[pa.RecordBatch]:
        """Stream the chosen columns, in order, in batches of at most `batch_rows`.

        The stream may end after `enough` rows, which are all that the caller wants.
        """


class Source(Protocol):
    names: Sequence[str]
    partitions: Sequence[str]  # A label for each: a file's path below the folder, or "0".
    costly: bool = False  # Whether reading is so slow that an engine should convert the data once.
    remote: bool = False  # Whether each read crosses a network.

    def field(self, name: str) -> pa.Field:
        """One column's type. Metadata `levels`, a JSON list, gives a categorical's order."""

    def pieces(self, columns: Sequence[str]) -> Sequence[Piece]:
        """Pieces that read just these columns, in order of partition and row."""


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    return (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


def evenly(batch: pa.RecordBatch, most: int) -> Iterator[pa.RecordBatch]:
    """The fewest slices that are short enough, of one length."""
    count = -(-batch.num_rows // most)
    return iter([batch] * count) if count <= 1 else slices(batch, -(-batch.num_rows // count))


def first_rows(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch.slice(0, rows)
        rows -= batch.num_rows
        if rows <= 0:
            return


def serialized(rows: pa.Table | pa.RecordBatch) -> pa.Buffer:
    """An Arrow stream. Pickling a slice would take along all the rows that it was cut from."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue()
