"""From a path, glob or URI to the data files that it stands for."""

import functools
import os
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from shardfit.data import patterns
from shardfit.data.commits import uncommitted
from shardfit.data.copies import Fingerprint
from shardfit.data.location import Location, reaching
from shardfit.data.scan import DataFile, Scan, modified_time
from shardfit.data.small_reads import SmallReads
from shardfit.data.table_logs import LOGS, folders_above, refuse_table_logs
from shardfit.errors import DataError, UnreachableError


def list_files(path: str | os.PathLike[str], among: int = 1) -> Scan:
    """The data files of a file, folder or glob, sorted, without those that Spark hides.

    `among` counts the paths that are listed together.
    """
    filesystem, inner = Location(path).resolve()
    shown = str(Location(path))
    with reaching(shown):
        root, matches = _matches(filesystem, inner)
        if not matches:
            raise UnreachableError(f"There is no file or folder at {shown}. Check the path.")
        below = [(match, entry) for match in matches for entry in _entries(filesystem, match)]
    prefix = "" if isinstance(filesystem, LocalFileSystem) else _uri_prefix(shown, inner)
    markers = [entry.path for _, entry in below]
    markers += markers_above(filesystem, [match.path for match in matches])
    refuse_table_logs(prefix + marker for marker in markers)

    found = {}
    for match, entry in below:
        parts = entry.path[len(match.path) :].split("/")[1:]
        if entry.is_file and entry.size and not any(map(is_hidden, parts)):
            found[entry.path] = entry, tuple(parts[:-1])
    with reaching(shown):
        # A file that is named outright is wanted, whatever the markers beside it say.
        parents = {posixpath.dirname(m.path) for m in matches if m.is_file and m.path != inner}
        beside = [entry for at in parents for entry in filesystem.get_file_info(FileSelector(at))]
        paths = {entry.path for entry in (*beside, *(entry for _, entry in below))}
        dead = uncommitted(paths, lambda path: filesystem.open_input_file(path).read())
        files = [
            DataFile(
                filesystem,
                name,
                uri=prefix + name,
                label=name[len(root) :].lstrip("/") or entry.base_name,
                folders=folders,
                size=entry.size,
                modified=modified_time(filesystem, entry),
                fingerprint=None if prefix else Fingerprint.of(name, among * len(found)),
            )
            for name, (entry, folders) in sorted(found.items())
            if name not in dead
        ]
    if not files:
        raise DataError(
            f"{shown} holds no data. Empty files, those of an unfinished Databricks write, and "
            "those in a folder whose names start with `.` or `_`, are skipped. Check the path."
        )
    return Scan(prefix + root, files)


def named_files(root: str, uris: Sequence[str]) -> list[DataFile]:
    """The files that another program has listed, by their unescaped URIs, on one file system."""
    host = re.match(r"([\w+.-]+:(//[^/]*)?)?", uris[0])[0]  # type: ignore[index]
    filesystem, base = Location(host + "/").resolve()
    if not all(uri.startswith(host + "/") for uri in uris):
        raise UnreachableError("The files are in several stores.")

    paths = [base.rstrip("/") + uri[len(host) :] for uri in uris]
    each: Any = SmallReads(remote=True).map if host else map
    found = each(functools.partial(_size_and_time, filesystem), [*zip(paths, uris, strict=True)])

    def describe(path: str, uri: str, known: tuple[int, int | None]) -> DataFile:
        with reaching(uri):
            fingerprint = None if host else Fingerprint.of(path, len(uris))
        label = uri[len(root) :].lstrip("/")
        return DataFile(filesystem, path, uri, label, (), *known, fingerprint)

    return list(map(describe, paths, uris, found))


def _size_and_time(filesystem: FileSystem, place: tuple[str, str]) -> tuple[int, int | None]:
    path, uri = place
    with reaching(uri):
        if not (entry := filesystem.get_file_info(path)).is_file:
            raise FileNotFoundError("this machine does not see it")
    return entry.size, modified_time(filesystem, entry)


def _uri_prefix(uri: str, inner: str) -> str:
    """What stands before an inner path in its URI. Object stores' paths hold the bucket."""
    scheme, _, rest = uri.partition("://")
    return f"{scheme}://{rest.partition('/')[0] if inner.startswith('/') else ''}"


def is_hidden(name: str) -> bool:
    return (
        name.startswith(".") or name.endswith("._COPYING_") or (name[0] == "_" and "=" not in name)
    )


def _entries(filesystem: FileSystem, match: FileInfo) -> list[FileInfo]:
    if match.is_file:
        return [match]
    return filesystem.get_file_info(FileSelector(match.path, recursive=True))


def _matches(filesystem: FileSystem, inner: str) -> tuple[str, list[FileInfo]]:
    """The part of the path before any wildcard, and the files and folders that match."""
    literal = filesystem.get_file_info(inner)
    if literal.type != FileType.NotFound:
        return inner, [literal]
    root = patterns.fixed_folder(inner)
    found = {
        entry.path: entry
        for pattern in patterns.alternatives(inner)
        for entry in _walk(filesystem, pattern)
        if root is None or not any(map(is_hidden, filter(None, entry.path[len(root) :].split("/"))))
    }
    return patterns.plain(inner) if root is None else root, list(found.values())


def _walk(filesystem: FileSystem, pattern: str) -> list[FileInfo]:
    """What a pattern without braces matches. Only folders that may hold a match are listed."""
    root = patterns.fixed_folder(pattern)
    start = filesystem.get_file_info(patterns.plain(pattern) if root is None else root)
    found = [] if start.type == FileType.NotFound else [start]
    if root is None:
        return found
    for step in filter(None, pattern.split("/")[len(root.rstrip("/").split("/")) :]):
        deep = step == patterns.ANY_DEPTH
        folders = {entry.path: entry for entry in found if entry.type == FileType.Directory}
        found = list(folders.values()) if deep else []
        for folder in folders:
            inside = filesystem.get_file_info(FileSelector(folder, recursive=deep))
            found += [entry for entry in inside if patterns.matches(step, entry.base_name)]
    return found


def markers_above(filesystem: FileSystem, paths: Sequence[str]) -> list[str]:
    """Paths in these paths' ancestors that may mark a managed table."""
    found = []
    for folder in folders_above(paths):
        for name in (log.partition("/")[0] for log in LOGS):
            marker = posixpath.join(folder, name)
            try:
                if filesystem.get_file_info(marker).type == FileType.Directory:
                    inside = filesystem.get_file_info(FileSelector(marker))
                    found += [marker, *(entry.path for entry in inside)]
            except OSError:
                # Access is often granted to one prefix only.
                continue
    return found
