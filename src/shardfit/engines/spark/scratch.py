"""Converting rows once to Arrow files, which every later pass reads directly."""

import contextlib
import functools
import itertools
import operator
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileType, LocalFileSystem
from pyspark.sql import DataFrame, SparkSession

from shardfit.data.arrow_files import ArrowPiece, cannot_write, write_arrow_file
from shardfit.data.location import Location
from shardfit.engines.parts import Chunk
from shardfit.engines.spark.jobs import Batches, numbered, run_job
from shardfit.engines.spark.platform import platform_of
from shardfit.engines.spark.stopping import quietly
from shardfit.errors import OptionError, ShardfitError, StorageError, UnreachableError

_MARKER = "in-use"
_BUFFER = 1 << 20


def scratch_folder(
    spark: SparkSession, shared: str | os.PathLike[str] | None, cleanup: contextlib.ExitStack
) -> str | None:
    """A new folder that all workers can reach, removed on cleanup; None if none is known."""
    is_here = platform_of(spark).is_one_machine
    if shared is None and not is_here:
        return None
    parent = tempfile.gettempdir() if shared is None else os.fspath(shared)
    if is_here and not Location(parent).has_scheme:
        parent = os.path.abspath(os.path.expanduser(parent))
    if Location(parent).is_relative:
        raise OptionError(
            f"`scratch` is the relative path {parent}, which differs from worker to worker. "
            "Give an absolute path or a URI."
        )
    folder = Location(parent).child(f"shardfit-{uuid.uuid4().hex}")
    cleanup.callback(_release, spark, folder)
    if is_here:
        _create(folder)
    else:
        _on_a_worker(spark, _create, folder)
    return folder


def _on_a_worker(spark: SparkSession, action: Callable[[str], object], folder: str) -> None:
    run_job(numbered(spark, 1), lambda _: {0: action(folder)})


def _create(folder: str) -> None:
    filesystem, path = Location(folder).resolve()
    if isinstance(filesystem, LocalFileSystem):
        with contextlib.suppress(OSError):  # Writing the marker reports it.
            os.makedirs(path, mode=0o700)
    write_arrow_file(Location(folder).child(_MARKER), [], 0)


def _release(spark: SparkSession, folder: str) -> None:
    if not _remove(folder) and not platform_of(spark).is_one_machine:
        with contextlib.suppress(ShardfitError):
            quietly(_on_a_worker, spark, _remove, folder)


def _remove(folder: str) -> bool:
    try:
        filesystem, path = Location(folder).resolve()
        filesystem.delete_file(f"{path}/{_MARKER}")  # First, so that cancelled tasks stop writing.
        filesystem.delete_dir(path)
    except (OSError, UnreachableError):
        return False
    return True


def require_shared(folder: str) -> None:
    filesystem, path = Location(Location(folder).child(_MARKER)).resolve()
    if filesystem.get_file_info(path).type == FileType.NotFound:
        raise StorageError(
            f"The workers do not all see the scratch folder {Location(folder)}. Name a `scratch` "
            "folder that they share, or none."
        )


@contextlib.contextmanager
def scratch_file(folder: str) -> Iterator[tuple[str, pa.NativeFile]]:
    """A task may run twice, so each attempt has its own file; only one attempt is heard."""
    uri = Location(folder).child(uuid.uuid4().hex)
    require_shared(folder)
    filesystem, path = Location(uri).resolve()
    try:
        with filesystem.open_output_stream(path, compression=None, buffer_size=_BUFFER) as sink:
            yield uri, sink
    except OSError as error:
        raise cannot_write(uri, error) from None


def chunks_of_parts(parts: Callable[[Batches], Iterable[Any]], rows: Batches) -> Iterable[Chunk]:
    return (chunk for part in parts(rows) for chunk in part.batches())


def write_scratch(
    frame: DataFrame, chunks: Callable[[Batches], Iterable[Chunk]], folder: str
) -> list[ArrowPiece]:
    written = run_job(frame, functools.partial(_write, chunks, folder))
    pieces = (piece for partition in written.values() for piece in partition)
    return sorted(pieces, key=operator.attrgetter("partition", "first_row"))


def _write(
    chunks: Callable[[Batches], Iterable[Chunk]], folder: str, batches: Batches
) -> dict[int, list[ArrowPiece]]:
    written: dict[int, list[ArrowPiece]] = {}
    for (partition, first_row), run in itertools.groupby(_in_runs(chunks(batches)), lambda c: c[0]):
        # A task may run twice, so each attempt has its own files; only one attempt is heard.
        uri = Location(folder).child(f"{uuid.uuid4().hex}.arrow")
        require_shared(folder)
        pieces = write_arrow_file(uri, (chunk.batch for _, chunk in run), partition, first_row)
        written.setdefault(partition, []).extend(pieces)
    return written


def _in_runs(chunks: Iterable[Chunk]) -> Iterable[tuple[tuple[int, int], Chunk]]:
    """Label each chunk with where its stretch of consecutive rows began."""
    start = expected = (-1, 0)
    for chunk in chunks:
        if (chunk.partition, chunk.first_row) != expected:
            start = (chunk.partition, chunk.first_row)
        expected = (chunk.partition, chunk.first_row + chunk.batch.num_rows)
        yield start, chunk
