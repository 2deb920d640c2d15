"""Saving and loading, such that a folder holds one whole model or none at every moment.

The manifest is written last and names each file with its checksum. To replace a model, the new
files are first committed in a side folder, so no step depends on renaming a folder.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from shardfit import __version__
from shardfit.engines.stores import Store, open_store
from shardfit.errors import ShardfitError, StorageError
from shardfit.results import format as saved_format

if TYPE_CHECKING:
    from shardfit.results.fit import Fit

MANIFEST = "manifest.json"
_UNFINISHED = "_unfinished"  # Marks files as left by an interrupted save, and so free to replace.
_SIDE_FOLDERS = ("_next-a/", "_next-b/")
_FILE_NAME = re.compile(r"\w+\.(parquet|html)")
_DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@contextlib.contextmanager
def writing(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write to {store.label}: {error.strerror or error}. "
            "Choose a folder that you may write to and that has room."
        ) from None


def check_destination(folder: str | os.PathLike[str], overwrite: bool) -> None:
    """Fail now, not after the fit, if the model could not be saved there."""
    store = open_store(folder)
    with writing(store):
        _refuse_to_replace(store, overwrite)
        store.write("_probe", b"")
        store.delete("_probe")


def _refuse_to_replace(store: Store, overwrite: bool) -> None:
    taken = store.exists(MANIFEST) or (
        store.exists("coefficients.parquet") and not store.exists(_UNFINISHED)
    )
    if taken and not overwrite:
        raise StorageError(
            f"{store.label} already holds a model. Choose another folder, or replace it with "
            "`--overwrite` (in Python, `overwrite=True`)."
        )


def save(
    fit: Fit,
    folder: str | os.PathLike[str],
    overwrite: bool,
    extras: Mapping[str, bytes] | None = None,
) -> str:
    """Gives the folder as it may be shown. `extras`, such as a report, are not needed to load."""
    files, description = saved_format.to_files(fit)
    store = open_store(folder)

    def commit(prefix: str) -> None:
        for name, content in files.items():
            store.write(prefix + name, content)
        manifest = {
            "format_version": saved_format.VERSION,
            "shardfit_version": __version__,
            "folder": prefix,
            "files": {name: _digest(content) for name, content in files.items()},
            "extras": list(extras or ()),
            "model": description,
            "model_digest": _digest_of_json(description),
        }
        store.write(MANIFEST, json.dumps(manifest, indent=1, allow_nan=False).encode())

    with writing(store):
        _refuse_to_replace(store, overwrite)
        store.write(_UNFINISHED, b"")
        if store.exists(MANIFEST):
            in_use, outdated = _earlier_files(store)
            commit(next(side for side in _SIDE_FOLDERS if side != in_use))
            for name in outdated - files.keys():
                store.delete(name)
        for name, content in (extras or {}).items():
            store.write(name, content)
        commit("")
        for name in (*_SIDE_FOLDERS, _UNFINISHED):
            store.delete(name.rstrip("/"))
    return store.label


def _earlier_files(store: Store) -> tuple[str, set[str]]:
    try:
        manifest = json.loads(store.read(MANIFEST))
        names = {*manifest["files"], *manifest["extras"]}
        return manifest["folder"], set(filter(_FILE_NAME.fullmatch, names))
    except _DAMAGE:
        return "", set()


def load(folder: str | os.PathLike[str]) -> dict[str, Any]:
    store = open_store(folder)
    try:
        if not store.exists(MANIFEST):
            raise _NoModelError(
                f"{store.label} holds no model: it has no {MANIFEST}. Check the path, and that "
                "the run that wrote it finished."
            )
        manifest = json.loads(store.read(MANIFEST))
        if manifest["format_version"] > saved_format.VERSION:
            raise _NoModelError(
                f"The model in {store.label} has format version {manifest['format_version']}, "
                f"newer than this shardfit reads ({saved_format.VERSION}). Upgrade shardfit."
            )
        return saved_format.from_files(_verified_files(store, manifest), manifest["model"])
    except _NoModelError:
        raise
    except (*_DAMAGE, OSError, pa.ArrowException, ShardfitError) as error:
        cause = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else error
        raise StorageError(
            f"The model in {store.label} is damaged or unreadable ({cause}). "
            "Restore it from a copy, or fit it again."
        ) from None


class _NoModelError(StorageError):
    pass


def _verified_files(store: Store, manifest: Mapping[str, Any]) -> dict[str, bytes]:
    if _digest_of_json(manifest["model"]) != manifest["model_digest"]:
        raise ValueError(f"{MANIFEST} was changed")
    files = {}
    for name, digest in manifest["files"].items():
        if manifest["folder"] not in ("", *_SIDE_FOLDERS) or not _FILE_NAME.fullmatch(name):
            raise ValueError(f"{MANIFEST} names a file outside the model")
        files[name] = store.read(manifest["folder"] + name)
        if _digest(files[name]) != digest:
            raise ValueError(f"{name} was changed")
    return files


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_of_json(value: Any) -> str:
    return _digest(json.dumps(value, sort_keys=True).encode())
