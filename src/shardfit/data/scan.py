"""The files that make up a data set, and how their contents become its rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSystem, FileType, LocalFileSystem

from shardfit.data.copies import Fingerprint
from shardfit.data.location import reaching, reading
from shardfit.data.tables.masks import RowMask
from shardfit.data.tables.schema import DeclaredColumn
from shardfit.errors import DataError, UnreachableError


@dataclass(frozen=True)
class DataFile:
    """A file as it was when listed. `label` is its path below the root."""

    filesystem: FileSystem = field(repr=False, compare=False)
    path: str
    uri: str
    label: str
    folders: tuple[str, ...]
    size: int
    modified: int | None
    fingerprint: Fingerprint | None  # Only local paths can lead to a different copy.
    # Partition values that a table gives this file, but not all of its files.
    values: Mapping[str, pa.Scalar] = field(default_factory=dict, compare=False)

    @property
    def local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @contextmanager
    def open(self, is_glance: bool = False) -> Iterator[pa.NativeFile]:
        """Open the file, and make sure before and after that it is the one that was listed.

        A glance leaves that to the reading of its rows, unless it fails.
        """
        if not is_glance:
            self._require_unchanged()
        try:
            with reaching(self.uri), reading(self.uri):
                stream = self.filesystem.open_input_file(self.path)
            with reading(self.uri), stream:
                yield stream
        except Exception:
            self._require_unchanged()
            raise
        if not is_glance:
            self._require_unchanged()

    def _require_unchanged(self) -> None:
        with reaching(self.uri), reading(self.uri):
            now = self.filesystem.get_file_info(self.path)
            is_same = now.size == self.size and (
                modified_time(self.filesystem, now) == self.modified
                or (self.fingerprint is not None and self.fingerprint.matches(self.path))
            )
        if now.type == FileType.NotFound:
            raise UnreachableError(
                f"Cannot open {self.uri}: it was removed, or this machine does not see it. "
                "Keep the data unchanged, in a place that all workers share."
            )
        if not is_same:
            raise DataError(
                f"{self.uri} changed while the fit was reading it. "
                "Fit again once nothing writes to it, and any copies on workers are the same."
            )


@dataclass(frozen=True)
class Scan:
    """A folder gives only `root` and `files`. A table's log or a query's plan says the rest.

    partition_values: for each column, one value per file. By default, from `key=value` folders.
    columns: each column's name in the files or in `partition_values`. By default, all as they are.
    skipped: files that a filter has ruled out, whose folders still count in a column's type.
    row_masks: by a file's position, the rows that a table has deleted from it.
    declared: a table's columns, which say where and how its files store them.
    """

    root: str
    files: Sequence[DataFile]
    partition_values: Mapping[str, pa.Array] | None = None
    columns: Mapping[str, str] | None = None
    row_masks: Mapping[int, RowMask] = field(default_factory=dict)
    skipped: Sequence[DataFile] = ()
    declared: Mapping[str, DeclaredColumn] | None = None

    def keeping(self, places: Sequence[int]) -> "Scan":
        """The scan of the files at these positions."""
        values, masks, kept = self.partition_values, self.row_masks, set(places)
        return replace(
            self,
            files=[self.files[at] for at in places],
            partition_values=values and {name: own.take(places) for name, own in values.items()},
            row_masks={new: masks[old] for new, old in enumerate(places) if old in masks},
            skipped=[*self.skipped, *(f for at, f in enumerate(self.files) if at not in kept)],
        )

    @property
    def remote(self) -> bool:
        return not self.files[0].local


def modified_time(filesystem: FileSystem, entry: FileInfo) -> int | None:
    if entry.mtime_ns is None or isinstance(filesystem, LocalFileSystem):
        return entry.mtime_ns
    # Object stores give milliseconds in a listing, but whole seconds for one object.
    return entry.mtime_ns // 10**9
