"""Scratch files of uncompressed Arrow batches, which later passes read at no cost.

A file is a run of Arrow IPC streams, one for each piece. Unlike the IPC file format, a stream
lets each batch have its own dictionaries.
"""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
from pyarrow.fs import LocalFileSystem

from shardfit.data.location import Location, reaching, reading
from shardfit.data.source import PIECE_ROWS, slices
from shardfit.errors import DataError, StorageError

_PIECE_BYTES = 128 << 20  # Mapped pages count as memory until their piece is closed.


@dataclass(frozen=True)
class ArrowPiece:
    uri: str = field(repr=False)
    partition: int
    first_row: int
    rows: int
    offset: int
    columns: tuple[str, ...] | None = None

    def batches(self, batch_rows: int, enough: int | None = None) -> Iterator[pa.RecordBatch]:
        with reaching(self.uri), reading(self.uri):
            filesystem, path = Location(self.uri).resolve()
            is_local = isinstance(filesystem, LocalFileSystem)
            stream = pa.memory_map(path) if is_local else filesystem.open_input_file(path)
        rows = 0
        try:
            with reading(self.uri), stream:
                stream.seek(self.offset)
                for batch in pa.ipc.open_stream(stream):
                    rows += batch.num_rows
                    chosen = batch if self.columns is None else batch.select(self.columns)
                    yield from slices(chosen, batch_rows)
        except (OSError, pa.ArrowInvalid) as error:
            raise self._damaged(str(error)) from None
        if rows != self.rows:
            raise self._damaged(f"found {rows:,} of {self.rows:,} rows")

    def _damaged(self, cause: str) -> DataError:
        return DataError(
            f"The scratch file {Location(self.uri)} cannot be read ({cause}). "
            "Fit again, with a scratch folder that nothing else changes."
        )


def write_arrow_file(
    uri: str, batches: Iterable[pa.RecordBatch], partition: int, first_row: int = 0
) -> list[ArrowPiece]:
    """Write batches as they come. The pieces number their rows from `first_row`."""
    filesystem, path = Location(uri).resolve()
    parts = (part for batch in batches for part in slices(batch, PIECE_ROWS))
    pieces = []
    try:
        if isinstance(filesystem, LocalFileSystem):
            filesystem.create_dir(posixpath.dirname(path))
        with filesystem.open_output_stream(path, compression=None) as sink:
            batch = next(parts, None)
            while batch is not None:
                offset = sink.tell()
                rows, batch = _write_piece(sink, batch, parts)
                pieces.append(ArrowPiece(uri, partition, first_row, rows, offset))
                first_row += rows
    except OSError as error:
        raise cannot_write(uri, error) from None
    return pieces


def cannot_write(uri: str, error: OSError) -> StorageError:
    return StorageError(
        f"Cannot write the scratch file {Location(uri)}: {error}. "
        "Choose a `scratch` folder that is writable and has room."
    )


def _write_piece(
    sink: pa.NativeFile, batch: pa.RecordBatch, rest: Iterator[pa.RecordBatch]
) -> tuple[int, pa.RecordBatch | None]:
    """Write until the piece is full or the types change. Give its rows and the batch left over."""
    schema, limit, rows = batch.schema, sink.tell() + _PIECE_BYTES, 0
    with pa.ipc.new_stream(sink, schema) as writer:
        while batch is not None and batch.schema == schema:
            writer.write_batch(batch)
            rows += batch.num_rows
            batch = next(rest, None)
            if rows >= PIECE_ROWS or sink.tell() >= limit:
                break
    return rows, batch
