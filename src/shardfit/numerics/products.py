"""Products of a few long rows, arranged for the CPU's caches and BLAS's fastest kernels."""

import numpy as np

from shardfit.numerics import Array
from shardfit.numerics.blas import has_small_kernels

_CACHE_LINE = 64  # Bytes.
_FEW = 2048  # Rows. Up to this many, the plain product stays in the cache.
_CHUNK = 8192  # Stays in the cache, and is long enough that NumPy does not buffer it.
_PADDING = 16  # Keeps rows from competing for the same places in the cache.
# Where BLAS has kernels for small matrices, narrow rows go fastest in tiles.
_NARROW = 64
_STACKED_ROWS = 256  # Weighted copies of the rows that share one product.
_TILE_LENGTH = 512  # Keeps a tile's product within OpenBLAS's size for small matrices.
_PANEL_ROWS = 12  # Few, so that little of the upper triangle is computed.


def aligned_empty(rows: int, length: int, dtype: type = np.float64) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = rows * length * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(rows, length)


def times_vector(rows: Array, vector: Array) -> Array:
    """`dot` lets other threads run, which `@` does not for a short result; but it copies views."""
    return np.asarray(rows.dot(vector) if rows.flags.c_contiguous else rows @ vector)


def weighted_squares(rows: Array, weights: Array, rough: bool = False) -> Array:
    """X diag(w) X' for each row w of `weights`. `rough` ones have six digits or more, for speed."""
    if rows.shape[1] <= _FEW or not len(rows):
        return np.array([(rows * each) @ rows.T for each in weights])
    if rough:
        scale = np.abs(weights).max()
        with np.errstate(all="ignore"):
            squares = scale * _by_chunks(rows, weights / scale, np.float32)
        if np.isfinite(squares).all():
            return np.asarray(squares)
    return _by_chunks(rows, weights, np.float64)


def _by_chunks(rows: Array, weights: Array, dtype: type) -> Array:
    count, sets = len(rows), len(weights)
    together = 1 if count > _NARROW else max(1, _STACKED_ROWS // max(1, count))
    if sets > together:
        parts = (weights[at : at + together] for at in range(0, sets, together))
        return np.concatenate([_by_chunks(rows, part, dtype) for part in parts])
    if sets == 1 and (count > _NARROW or not has_small_kernels()):
        for sign in (1, -1):
            if (signed := weights[0] if sign > 0 else -weights[0]).min() >= 0:
                return sign * _square(rows, np.sqrt(signed, dtype=dtype))[None]
    return _products(rows, weights.astype(dtype, copy=False))


def _square(rows: Array, roots: Array) -> Array:
    """NumPy halves the work when it sees a matrix times its own transpose."""
    (count, length), step = rows.shape, _CHUNK + _PADDING
    scratch = aligned_empty(1, count * min(step, length), roots.dtype.type)[0]
    total = np.zeros((count, count))
    for start in range(0, length, step):
        chunk = rows[:, start : start + step]
        scaled = scratch[: chunk.size].reshape(chunk.shape)
        if chunk.dtype != scaled.dtype:
            scaled[:], chunk = chunk, scaled
        np.multiply(chunk, roots[start : start + step], out=scaled)
        total += scaled.dot(scaled.T)
    return total


def _products(rows: Array, weights: Array) -> Array:
    (count, length), sets = rows.shape, len(weights)
    scratch = aligned_empty(count * (sets + 1), min(_CHUNK, length) + _PADDING, weights.dtype.type)
    total = np.zeros((count * sets, count))  # A row for each row of X and each set of weights.
    for start in range(0, length, _CHUNK):
        chunk = rows[:, start : start + _CHUNK]
        scaled, cast = scratch[: len(total), : chunk.shape[1]], scratch[-count:, : chunk.shape[1]]
        if chunk.dtype != weights.dtype:
            cast[:], chunk = chunk, cast
        by_row = scratch[: len(total)].reshape(count, sets, -1)[..., : chunk.shape[1]]
        np.multiply(chunk[:, None], weights[:, start : start + _CHUNK], out=by_row)
        if count <= _NARROW:
            _add_lower_tiles(total, scaled, chunk)
        else:
            total += scaled @ chunk.T
    lower = np.tril(total.reshape(count, sets, count).transpose(1, 0, 2))
    return np.asarray(lower + np.tril(lower, -1).transpose(0, 2, 1))


def _add_lower_tiles(total: Array, left: Array, right: Array) -> None:
    """A panel's tiles go in one call, since threads queue for Python between calls."""
    (count, length), sets = right.shape, len(left) // len(right)
    tiles, rest = divmod(length, _TILE_LENGTH)
    whole, step = length - rest, _PANEL_ROWS if sets == 1 else _PANEL_ROWS // 2
    lefts = left[:, :whole].reshape(len(left), tiles, _TILE_LENGTH).transpose(1, 0, 2)
    rights = right[:, :whole].reshape(count, tiles, _TILE_LENGTH).transpose(1, 2, 0)
    for first in range(0, count, step):
        panel, last = slice(first * sets, (first + step) * sets), first + step
        total[panel, :last] += (lefts[:, panel] @ rights[:, :, :last]).sum(axis=0)
    if rest:
        total += left[:, whole:] @ right[:, whole:].T
