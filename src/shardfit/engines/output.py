"""Streaming mapped rows to a folder of Parquet files that is never mistaken for whole too soon."""

import contextlib
import os
import re
import uuid
from collections.abc import Iterator

import pyarrow.parquet as pq
from pyarrow.fs import FileInfo, FileSelector, FileType, LocalFileSystem

from shardfit.engines.base import Dataset
from shardfit.engines.local import LocalDataset
from shardfit.engines.mapping import RowMap, extended, extended_schema, refuse_to_shadow
from shardfit.engines.sources.base import Piece, Source
from shardfit.engines.sources.listing import printable, resolve
from shardfit.engines.threads import in_threads
from shardfit.errors import StorageError, listing

_DRAFT = "_unfinished-"  # Readers skip names that start with an underscore.
# It is not Parquet, so no reader accepts the folder while parts are being swapped.
_BARRIER = "part--unfinished.parquet"
_PART = re.compile(r"part-.*\.parquet")


def refuse_to_touch(data: str, out: str) -> None:
    """Output in or above the input would replace it, or be read as data the next time."""
    folder = _canonical(out)
    # A pattern may match anything below its fixed part.
    fixed = data if os.path.exists(data) else re.sub(r"[^/]*[*\[?].*", "", printable(data))
    source = _canonical(fixed)
    is_pattern_here = fixed != data and "**" not in data and "/" not in data[len(fixed) :]
    is_inside = folder.startswith(source) and not is_pattern_here
    if is_inside or source.startswith(folder):
        raise StorageError(
            f"The output {printable(out)} overlaps the input {printable(data)}. Choose a folder "
            "that neither holds the data nor lies inside it."
        )


def _canonical(path: str) -> str:
    if ":/" in path and not path.startswith("file:"):
        return re.sub(r"^s3[an]:", "s3:", printable(path)).rstrip("/") + "/"
    return os.path.realpath(resolve(path)[1]).rstrip("/") + "/"


def write_rows(dataset: Dataset, function: RowMap, out: str, overwrite: bool) -> None:
    refuse_to_shadow(dataset.names, function)
    if isinstance(dataset, LocalDataset):
        folder = OutputFolder(out, overwrite)
        with folder.drafting() as draft:
            _write_pieces(dataset.source, function, folder, draft)
    else:
        from shardfit.engines.spark.mapping import write_frame

        write_frame(dataset, function, out, overwrite)


def _write_pieces(source: Source, function: RowMap, folder: "OutputFolder", draft: str) -> None:
    schema, pieces = extended_schema(source, function), source.pieces(source.names)

    def write(numbered: tuple[int, Piece | None]) -> None:
        number, piece = numbered
        path = f"{folder.root}/{draft}/part-{number:07d}.parquet"
        with pq.ParquetWriter(path, schema, filesystem=folder.filesystem) as writer:
            for batch in extended(piece, schema, function) if piece else ():
                writer.write_batch(batch)

    in_threads(write, list(enumerate(pieces)) or [(0, None)])


class OutputFolder:
    """Earlier output stays whole until all the new parts are written."""

    def __init__(self, out: str, overwrite: bool) -> None:
        self.filesystem, self.root = resolve(out)
        self._label, self._overwrite = printable(out), overwrite

    @contextlib.contextmanager
    def drafting(self) -> Iterator[str]:
        """The name of a hidden folder inside this one, whose parts are published on success."""
        draft = _DRAFT + uuid.uuid4().hex
        try:
            self._refuse_to_replace()
            self.filesystem.create_dir(f"{self.root}/{draft}")
            try:
                yield draft
                self._publish(draft)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    self.filesystem.delete_dir(f"{self.root}/{draft}")
        except OSError as error:
            raise StorageError(
                f"Cannot write to {self._label}: {error.strerror or error}. "
                "Choose a folder that you may write to and that has room."
            ) from None

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def _entries(self, inner: str = "") -> list[FileInfo]:
        selector = FileSelector(f"{self.root}/{inner}".rstrip("/"), allow_not_found=True)
        return self.filesystem.get_file_info(selector)

    def _parts(self, inner: str = "") -> list[FileInfo]:
        return [e for e in self._entries(inner) if e.is_file and _PART.fullmatch(e.base_name)]

    def _refuse_to_replace(self) -> None:
        if self.filesystem.get_file_info(self.root).type == FileType.File:
            raise StorageError(f"{self._label} is a file. Give a folder for the output.")
        parts = {entry.base_name for entry in self._parts()}
        names = (entry.base_name for entry in self._entries())
        if others := sorted(n for n in names if n not in parts and not n.startswith(("_", "."))):
            raise StorageError(
                f"{self._label} holds {listing(others, 3)}, which are not predictions and are "
                "never replaced. Choose an empty or new folder."
            )
        if parts and not self._overwrite:
            raise StorageError(
                f"{self._label} already holds output. Choose another folder, or replace it with "
                "`--overwrite`."
            )

    def _publish(self, draft: str) -> None:
        files, barrier = self.filesystem, f"{self.root}/{_BARRIER}"
        self._refuse_to_replace()  # Another run may have finished meanwhile.
        with files.open_output_stream(barrier) as stream:
            stream.write(b"The run that wrote this folder did not finish.\n")
        for entry in self._parts():
            if entry.base_name != _BARRIER:
                files.delete_file(entry.path)
        for entry in self._parts(draft):
            files.move(entry.path, f"{self.root}/{entry.base_name}")
        files.delete_file(barrier)
        files.open_output_stream(f"{self.root}/_SUCCESS").close()
