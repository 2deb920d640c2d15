"""Sending shardfit's own code along with each task, so that workers need not install it."""

import functools
import hashlib
import json
import zlib
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any

from pyspark import cloudpickle

from shardfit.errors import EngineError


def _modules(folder: Any, package: str) -> Iterator[tuple[str, tuple[bool, str]]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _modules(entry, f"{package}.{entry.name}")
        elif entry.name.endswith(".py"):
            is_package = entry.name == "__init__.py"
            name = package if is_package else f"{package}.{entry.name[:-3]}"
            yield name, (is_package, entry.read_text("utf-8"))


@functools.cache
def _archive() -> tuple[bytes, str]:
    sources = json.dumps(dict(_modules(resources.files("shardfit"), "shardfit")), sort_keys=True)
    archive = zlib.compress(sources.encode(), 1)
    return archive, hashlib.sha256(archive).hexdigest()


def shipped(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap a function so that it runs, against this very code, on any worker.

    Files and artifacts cannot be added to every kind of session, but a closure always travels.
    """
    archive, digest = _archive()
    try:
        pickled = cloudpickle.dumps(function)  # Now, since Spark Connect may capture values later.
    except Exception as error:
        raise EngineError(
            f"The model cannot be sent to Spark's workers: {error}. A Loss must not refer to a "
            "session, a DataFrame, an open file or a lock."
        ) from None

    # This is pickled by value, so it must not refer to anything in shardfit.
    def run(argument):  # type: ignore[no-untyped-def]
        import importlib.util
        import pickle
        import sys

        if not any(getattr(finder, "shardfit", None) == digest for finder in sys.meta_path):
            sources = json.loads(zlib.decompress(archive))

            class Finder:
                shardfit = digest

                def find_spec(self, name, path, target=None):  # type: ignore[no-untyped-def]
                    if name not in sources:
                        return None
                    return importlib.util.spec_from_loader(name, self, is_package=sources[name][0])

                def create_module(self, spec):  # type: ignore[no-untyped-def]
                    return None

                def exec_module(self, module):  # type: ignore[no-untyped-def]
                    name = module.__name__
                    exec(compile(sources[name][1], f"<{name}>", "exec"), vars(module))

            others = [finder for finder in sys.meta_path if not hasattr(finder, "shardfit")]
            sys.meta_path[:] = [Finder(), *others]
            for name in sources:
                sys.modules.pop(name, None)
        return pickle.loads(pickled)(argument)

    return run
