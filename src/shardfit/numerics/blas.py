"""BLAS's kernels, and keeping it to one thread: its others spin and starve our own."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_SMALL_ORDER = 16  # BLAS keeps a smaller matrix to one thread by itself.
_LARGE_ORDER = 1500  # Such a matrix repays several threads.
_AVX512 = ("SkylakeX", "Cooperlake", "SapphireRapids")


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@functools.cache
def has_small_kernels() -> bool:
    """With AVX-512, OpenBLAS multiplies small matrices without first copying them."""
    return any(each.get("architecture") in _AVX512 for each in _libraries().info())


class _OneThread:
    """The limit is the whole process's, so it lifts only when the last holder leaves."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.close()


one_blas_thread = _OneThread()


def threads_for(order: int) -> contextlib.AbstractContextManager[None]:
    """For work on square matrices of this order."""
    is_middling = _SMALL_ORDER <= order < _LARGE_ORDER
    return one_blas_thread() if is_middling else contextlib.nullcontext()
