"""What an engine must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardfit.control import Control
from shardfit.data.query.selection import Selection
from shardfit.data.query.where import read_where
from shardfit.data.source import Source
from shardfit.engines.work import Answer
from shardfit.protocol.engine import WHOLE, Portion, Task

# What a task does with its parts. The engine adds up the values that tasks give for each key.
Work = Callable[[Iterator[Any]], dict[int, Any]]
Send = Callable[[Iterator[Any]], Iterator[tuple[int, Any]]]  # From parts to keyed values.
Receive = Callable[[int, list[Callable[[], Any]]], dict[int, Any]]  # Of a key and its held values.


@dataclass(frozen=True)
class Plan:
    whole: bool = False  # Whether a part must hold all of its center's rows.
    only: int | None = None  # The one center whose rows are wanted.
    reply_bytes: int = 0  # Roughly, of a task's reply, if replies are summed.
    portion: Portion = WHOLE
    by_center: bool = False  # Whether a part must hold no other center's rows.

    @classmethod
    def of(cls, task: Task) -> "Plan":
        request, layout = task.request, task.reader.design.layout if task.reader else None
        size = 0 if task.by_center else request.expected_bytes(layout)
        return cls(request.needs_whole_center, task.only, size, task.portion, task.by_center)


class Executor(ABC):
    """An engine that holds or reads the rows itself, and runs work over parts of them."""

    name: str
    reply_room: int
    route_reason: str | None = None  # Why Spark's reader is used, and what would avoid it.

    @property
    @abstractmethod
    def route(self) -> str: ...

    def partition_label(self, partition: int) -> str:
        return str(partition)

    @abstractmethod
    def run(self, work: Work, plan: Plan) -> dict[int, Any]: ...

    def answer(self, task: Task) -> dict[int, Any]:
        return self.run(Answer(task), Plan.of(task))

    def exchange(self, send: Send, receive: Receive, keys: int) -> dict[int, Any]:
        """Bring together the values that tasks send under each key, and gather what they yield."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None:
        """Release every cache and scratch file."""


class Dataset(ABC):
    """Data whose columns are known, before any are chosen."""

    names: Sequence[str]
    where: str | None = None  # Which rows `open` gives.

    @abstractmethod
    def field(self, name: str) -> pa.Field: ...

    @abstractmethod
    def open(self, columns: Sequence[str]) -> Executor: ...

    def keeping(self, where: str) -> "Dataset":
        self.where = where
        return self

    def selection(self, columns: Sequence[str]) -> Selection:
        kept = None if self.where is None else read_where(self.where, self.names, self.field)
        return Selection.of(columns, kept)


@dataclass(frozen=True)
class Subset:
    """Any data, standing for just its rows `where` a condition holds."""

    data: Any
    where: str | None


class SourceDataset(Dataset):
    def __init__(self, source: Source, control: Control) -> None:
        self.source, self.names, self.control = source, source.names, control

    def field(self, name: str) -> pa.Field:
        return self.source.field(name)
