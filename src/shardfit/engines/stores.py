"""Folders that results are written to and read from."""

import os
import posixpath
import uuid
from typing import Protocol

from pyarrow.fs import FileType, LocalFileSystem

from shardfit.engines.sources.listing import printable, resolve


class Store(Protocol):
    """Files by name, below one folder. Failures are `OSError`."""

    @property
    def label(self) -> str:
        """The folder as it may be shown, without credentials."""

    def exists(self, name: str) -> bool: ...

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, content: bytes) -> None:
        """Afterwards the file holds the old content or the new, never a part of either."""

    def delete(self, name: str) -> None:
        """Remove a file or a folder, if it is there."""


def open_store(folder: str | os.PathLike[str]) -> Store:
    return ArrowStore(folder)


class ArrowStore:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._filesystem, self._root = resolve(folder)
        self.label = printable(folder)

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name)

    def exists(self, name: str) -> bool:
        return bool(self._filesystem.get_file_info(self._path(name)).type != FileType.NotFound)

    def read(self, name: str) -> bytes:
        with self._filesystem.open_input_file(self._path(name)) as stream:
            return bytes(stream.read())

    def write(self, name: str, content: bytes) -> None:
        path = self._path(name)
        if not isinstance(self._filesystem, LocalFileSystem):
            with self._filesystem.open_output_stream(path, compression=None) as stream:
                stream.write(content)  # An object appears only when its upload completes.
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        draft = posixpath.join(posixpath.dirname(path), f".{uuid.uuid4().hex}.tmp")
        try:
            with open(draft, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
        finally:
            if os.path.exists(draft):
                os.remove(draft)

    def delete(self, name: str) -> None:
        path = self._path(name)
        kind = self._filesystem.get_file_info(path).type
        if kind == FileType.Directory:
            self._filesystem.delete_dir(path)
        elif kind == FileType.File:
            self._filesystem.delete_file(path)
