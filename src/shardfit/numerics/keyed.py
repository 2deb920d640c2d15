"""Sums by key that can be built up in any order."""

import numpy as np
from scipy import sparse

from shardfit.numerics import Array

_PENDING_NUMBERS = 1 << 20


def indicator(codes: Array, size: int, weights: Array | None = None) -> sparse.csc_matrix:
    """The `size` by n matrix whose product with n rows adds them up by code."""
    count = len(codes)
    values = np.ones(count) if weights is None else weights
    index = np.int32 if count < 1 << 31 else np.int64  # Spares SciPy a scan for the narrowest.
    places = codes.astype(index), np.arange(count + 1, dtype=index)
    return sparse.csc_matrix((values, *places), shape=(size, count))


class KeyedSums:
    """One row of sums for each distinct integer key."""

    def __init__(self, keys: Array, sums: Array) -> None:
        """`keys` must be sorted and distinct."""
        self._parts = [(keys, sums)]

    @classmethod
    def empty(cls, width: int) -> "KeyedSums":
        return cls(np.empty(0, np.int64), np.empty((0, width)))

    def __iadd__(self, other: "KeyedSums") -> "KeyedSums":
        self._parts = [part for part in self._parts + other._parts if len(part[0])] or self._parts
        merged, *pending = (sums.size for _, sums in self._parts)
        # Merging only when the backlog has doubled keeps the total work linear.
        if sum(pending) > max(merged, _PENDING_NUMBERS):
            self.merged()
        return self

    def merged(self) -> tuple[Array, Array]:
        """The sorted keys and their sums."""
        if len(self._parts) > 1:
            keys, sums = (np.concatenate(column) for column in zip(*self._parts, strict=True))
            distinct, codes = np.unique(keys, return_inverse=True)
            self._parts = [(distinct, indicator(codes, len(distinct)) @ sums)]
        return self._parts[0]

    def __getstate__(self) -> dict[str, object]:
        return {"_parts": [self.merged()]}

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.merged())
