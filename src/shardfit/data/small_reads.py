"""One small read from each of many files, such as of their footers."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from shardfit.errors import ShardfitError

Item = TypeVar("Item")
Result = TypeVar("Result")
# Has other machines apply a function to stretches of the items, and joins the results in order.
Delegate = Callable[[Callable[[Sequence[Any]], list[Any]], Sequence[Any]], list[Any]]

REMOTE_THREADS = 64  # They wait on the network. Local ones mostly wait on each other.
MANY_FILES = 512  # Fewer would not repay a job.

_delegate = ContextVar[Delegate | None]("delegate", default=None)


@contextlib.contextmanager
def delegating(delegate: Delegate) -> Iterator[None]:
    """For all the files that are listed inside, so that the driver is not the queue for them."""
    token = _delegate.set(delegate)
    try:
        yield
    finally:
        _delegate.reset(token)


@dataclass(frozen=True)
class SmallReads:
    remote: bool
    delegate: Delegate | None = field(default_factory=_delegate.get)

    @property
    def threads(self) -> int:
        return REMOTE_THREADS if self.remote else 2

    def map(self, read: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        here = functools.partial(_in_threads, self.threads, read)
        if self.delegate and len(items) >= MANY_FILES:
            with contextlib.suppress(ShardfitError):  # Perhaps only the driver sees the files.
                return self.delegate(here, items)
        return here(items)


def stretches(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    step = -(-len(items) // count) or 1
    return [items[start : start + step] for start in range(0, len(items), step)]


def _in_threads(
    threads: int, read: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(lambda some: list(map(read, some)), stretches(items, 32 * threads))
        return [result for results in done for result in results]
