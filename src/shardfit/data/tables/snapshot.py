"""From the files that one version of a table lists to a `Scan`."""

import importlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow.fs import FileSystem, LocalFileSystem

from shardfit.data.copies import Fingerprint
from shardfit.data.location import reaching
from shardfit.data.scan import DataFile, Scan, modified_time
from shardfit.data.small_reads import REMOTE_THREADS
from shardfit.data.tables.masks import RowMask
from shardfit.data.tables.schema import DeclaredColumn
from shardfit.errors import DataError, UnreachableError


class LiveFile(NamedTuple):
    filesystem: FileSystem
    path: str
    uri: str
    values: Mapping[str, pa.Scalar]  # Of the columns in which all its rows are alike.
    mask: RowMask | None = None


def library(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise DataError(
            f"Reading this {extra.title()} table needs `{error.name}`. Install it with "
            f"`pip install 'shardfit[{extra}]'`, or pass Spark's own DataFrame of the table."
        ) from None


def snapshot_scan(root: str, live: Sequence[LiveFile], columns: Sequence[DeclaredColumn]) -> Scan:
    if not live:
        raise DataError(f"{root} holds no data. Check the table, its version and any filter.")

    def found(file: LiveFile) -> DataFile:
        with reaching(file.uri):
            entry = file.filesystem.get_file_info(file.path)
        if not entry.is_file:
            raise UnreachableError(
                f"{file.uri} is part of the table, but is not there. If a vacuum removed it, "
                "read a later version."
            )
        is_local = isinstance(file.filesystem, LocalFileSystem)
        return DataFile(
            file.filesystem,
            file.path,
            file.uri,
            label=file.uri.removeprefix(root + "/"),
            folders=(),
            size=entry.size,
            modified=modified_time(file.filesystem, entry),
            fingerprint=Fingerprint.of(file.path, len(live)) if is_local else None,
            values={name: value for name, value in file.values.items() if name not in shared},
        )

    shared = {
        column.name: pa.array([file.values[column.name].as_py() for file in live], column.kind)
        for column in columns
        if all(column.name in file.values for file in live)
    }
    is_local = isinstance(live[0].filesystem, LocalFileSystem)
    with ThreadPoolExecutor(1 if is_local else REMOTE_THREADS) as pool:
        files = list(pool.map(found, live))
    return Scan(
        root,
        files,
        partition_values=shared,
        columns={column.name: column.name for column in columns},
        row_masks={at: file.mask for at, file in enumerate(live) if file.mask},
        declared={column.name: column for column in columns},
    )
