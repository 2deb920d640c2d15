"""Rows that were converted once, and are lent to one fit after another."""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import pyarrow as pa

from shardfit.data.query.selection import Selection
from shardfit.engines.base import Dataset, Executor
from shardfit.engines.overlap import Origin
from shardfit.errors import OptionError

if TYPE_CHECKING:
    from shardfit.engines.spark.engine import SparkEngine


class Prepared(Dataset):
    """What `shardfit.prepare` returns. Pass it as the `data` of a fit."""

    def __init__(self, dataset: Dataset, columns: Sequence[str], origin: Origin | None) -> None:
        self.origin, self.names = origin, columns
        self._fields = {name: dataset.field(name) for name in columns}
        self._engine = cast("SparkEngine", dataset.open(columns))
        self._release = weakref.finalize(self, self._engine.close)
        try:
            self._engine.settle()
            if self.route.endswith("each pass"):
                raise OptionError(
                    "This platform does not cache, so `prepare` needs `scratch`: a folder or URI "
                    "that all workers share, such as one in a Unity Catalog volume."
                )
        except BaseException:
            self.close()
            raise

    @property
    def route(self) -> str:
        return self._engine.route

    def field(self, name: str) -> pa.Field:
        return self._fields[name]

    def keeping(self, where: str) -> Dataset:
        return _Filtered(self, where)

    def open(self, columns: Sequence[str]) -> Executor:
        return self.lent(self.selection(columns))

    def lent(self, selection: Selection) -> Executor:
        if not self._release.alive:
            raise OptionError(
                "The prepared data has been closed. Fit inside its `with` block, or prepare again."
            )
        return self._engine.lent(selection)

    def close(self) -> None:
        """Remove the scratch files or the cache."""
        self._release()

    def __enter__(self) -> "Prepared":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = self.route if self._release.alive else "closed"
        return f"<shardfit.Prepared {len(self._fields)} columns, {state}>"


def origin_of(data: object) -> Origin | None:
    return data.origin if isinstance(data, Prepared) else Origin.of(data)


class _Filtered(Dataset):
    """One fit's rows. The next fit may want others."""

    def __init__(self, prepared: Prepared, where: str) -> None:
        self._prepared, self.names, self.where = prepared, prepared.names, where

    def field(self, name: str) -> pa.Field:
        return self._prepared.field(name)

    def open(self, columns: Sequence[str]) -> Executor:
        return self._prepared.lent(self.selection(columns))
