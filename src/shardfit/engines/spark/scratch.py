"""Converting rows once to Arrow files, which every later pass reads directly."""

import contextlib
import functools
import itertools
import operator
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable

from pyspark.sql import DataFrame, SparkSession

from shardfit.engines.sources.arrow_files import ArrowPiece, write_arrow_file
from shardfit.engines.sources.listing import resolve
from shardfit.engines.spark.crossing import Chunk
from shardfit.engines.spark.jobs import Batches, run_job
from shardfit.engines.spark.session import is_one_machine


def scratch_folder(
    spark: SparkSession, shared: str | os.PathLike[str] | None, cleanup: contextlib.ExitStack
) -> str | None:
    """A new folder that all workers can reach, removed on cleanup; None if none is known."""
    if shared is None:
        if not is_one_machine(spark):
            return None
        return cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardfit-"))
    parent, mark, query = os.fspath(shared).partition("?")
    parent = parent if ":/" in parent else os.path.abspath(parent)
    folder = f"{parent.rstrip('/')}/shardfit-{uuid.uuid4().hex}{mark}{query}"
    filesystem, path = resolve(folder)
    cleanup.callback(_remove, filesystem.delete_dir, path)
    return folder


def _remove(delete: Callable[[str], None], path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        delete(path)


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
    parent, mark, query = folder.partition("?")
    for (partition, first_row), run in itertools.groupby(_in_runs(chunks(batches)), lambda c: c[0]):
        # A task may run twice, so each attempt has its own files; only one attempt is heard.
        uri = f"{parent}/{uuid.uuid4().hex}.arrow{mark}{query}"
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
