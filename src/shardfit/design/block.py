"""Some rows of the design matrix, with their response, ready for arithmetic."""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardfit.design.census import Census
from shardfit.design.layout import Layout
from shardfit.families.family import at_limit
from shardfit.numerics import Array
from shardfit.numerics.hashing import paired
from shardfit.numerics.keyed import indicator
from shardfit.numerics.products import times_vector

CLUSTER_CELL = "cluster cell"
_CHUNK_NUMBERS = 1 << 20  # 8 MB for each temporary array.
_BATCH_NUMBERS = 3_800_000  # Under the 32 MB from which glibc maps each array afresh.


@dataclass(frozen=True, eq=False)
class Block:
    """Blocks may be cached, so nothing writes to their arrays.

    `vectors` holds one value per row under these keys, where the fit has them:
    `y`; `start`, `stop` and `stratum`; `limit`, see `Likelihood.at_limit`;
    `weights`, the product of `prior`, `frequency` and `trials`; `offset`;
    `center`, `cluster`, `cluster2` and `effect{i}` keys; `row`, a number unique in the data;
    `code{i}` and `value{i}` for the layout's coded groups.
    """

    layout: Layout
    dense: Array  # One row of this array for each dense column.
    vectors: dict[str, Array]
    census: Census | None = None

    def __len__(self) -> int:
        return int(self.dense.shape[1])

    @property
    def nbytes(self) -> int:
        return self.dense.nbytes + sum(vector.nbytes for vector in self.vectors.values())

    @property
    def y(self) -> Array:
        return self.vectors["y"]

    @property
    def weights(self) -> Array | None:
        return self.vectors.get("weights")

    @property
    def repeats(self) -> Array | float:
        return self.vectors.get("frequency", 1.0)

    def clusters(self, vector: str) -> Array:
        """The keys of one way of clustering; those of two ways' cells are made when needed."""
        if vector == CLUSTER_CELL:
            return paired(self.vectors["cluster"], self.vectors["cluster2"])
        return self.vectors[vector]

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def total(self, values: Array) -> float:
        """The weighted sum of one value per row."""
        return float(values.sum() if self.weights is None else values @ self.weights)

    def coded(self) -> Iterator[tuple[Array, Array, Array | None]]:
        """For each coded group: its cells' columns, the rows' cells, and their values if any."""
        for i, group in enumerate(self.layout.coded):
            yield group.columns, self.vectors[f"code{i}"], self.vectors.get(f"value{i}")

    def times(self, beta: Array) -> Array:
        """X beta, for a vector or a matrix."""
        product = self.dense.T @ beta[self.layout.dense_columns]
        for columns, codes, values in self.coded():
            by_cell = beta[columns]
            by_cell[columns < 0] = 0.0
            effect = by_cell.take(codes, axis=0)
            product += effect if values is None else (effect.T * values).T
        return product

    def with_offset(self, eta: Array) -> Array:
        return eta + self.vectors["offset"] if "offset" in self.vectors else eta

    def eta(self, beta: Array) -> Array:
        return self.with_offset(self.times(beta))

    def limit_signs(self, directions: Sequence[Array]) -> Array:
        """-1 or 1 for rows that the directions send to infinity, else 0. Earlier ones win."""
        return np.sign(self.limiting(np.zeros(len(self)), directions))

    def remaining(self, directions: Sequence[Array]) -> "Block":
        """The rows that no direction sends to infinity."""
        if directions and (signs := self.limit_signs(directions)).any():
            return self.take(signs == 0)
        return self

    def limiting(self, eta: Array, directions: Sequence[Array]) -> Array:
        return at_limit(eta, [self.times(direction) for direction in directions])

    def transpose_times(self, per_row: Array) -> Array:
        """X' r."""
        product = np.zeros(self.layout.width + 1)  # The last entry takes the reference cells.
        product[self.layout.dense_columns] = times_vector(self.dense, per_row)
        for columns, codes, values in self.coded():
            product[columns] = np.bincount(codes, scaled(per_row, values), len(columns))
        return product[:-1]

    def sums_by(self, groups: Array, count: int, per_row: Array) -> Array:
        """X' r within each of `count` groups of rows, as a `count` by d array."""
        dense = indicator(groups, count, per_row) @ self.dense.T
        if not self.layout.coded:
            return np.asarray(dense)
        width = self.layout.width + 1
        sums = np.zeros((count, width))
        sums[:, self.layout.dense_columns] = dense
        for columns, codes, cell_values in self.coded():
            places = groups * width + (columns % width)[codes]
            np.add.at(sums.reshape(-1), places, scaled(per_row, cell_values))
        return sums[:, :-1]

    def matrix(self) -> Array:
        """X itself, n by d. For few rows only: see `chunks`."""
        matrix = np.zeros((self.layout.width + 1, len(self))).T  # By column, as `dense` is.
        matrix[:, self.layout.dense_columns] = self.dense.T
        for columns, codes, values in self.coded():
            matrix[np.arange(len(self)), columns[codes]] = 1.0 if values is None else values
        return matrix[:, :-1]

    def quadratic(self, symmetric: Array) -> Array:
        """x' A x for each row."""
        dense = self.layout.dense_columns
        result = np.einsum("ij,ij->j", symmetric[np.ix_(dense, dense)] @ self.dense, self.dense)
        earlier: list[tuple[Array, Array]] = []
        for columns, codes, values in self.coded():
            at = columns[codes]
            x = scaled((at >= 0).astype(float), values)
            across = np.einsum("ji,ij->j", symmetric[:, dense][at], self.dense)
            for other_at, other_x in earlier:
                across += symmetric[at, other_at] * other_x
            result += x * (2 * across + x * symmetric[at, at])
            earlier.append((at, x))
        return result

    def take(self, rows: Array | slice) -> "Block":
        """The rows at some indices, under a mask, or (without a copy) in a slice."""
        if isinstance(rows, slice):
            dense = self.dense[:, rows]
        else:
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            dense = self.dense.take(rows, axis=1)
        return Block(self.layout, dense, {key: v[rows] for key, v in self.vectors.items()})

    def having(self, **vectors: Array) -> "Block":
        return replace(self, vectors={**self.vectors, **vectors})

    def squared(self) -> "Block":
        """The block whose columns are the squares of these."""
        values = {key: v**2 for key, v in self.vectors.items() if key.startswith("value")}
        return Block(self.layout, self.dense**2, {**self.vectors, **values})

    def chunks(self, width: int) -> Iterator["Block"]:
        """Slices so short that `width` numbers for each row are little memory."""
        step = max(1, _CHUNK_NUMBERS // max(1, width))
        return (self.take(slice(start, start + step)) for start in range(0, len(self), step))

    @staticmethod
    def join(blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        vectors = {
            key: np.concatenate([b.vectors[key] for b in blocks]) for key in blocks[0].vectors
        }
        dense = np.concatenate([b.dense for b in blocks], axis=1)
        counted = [b.census for b in blocks if b.census]
        census = functools.reduce(operator.iadd, counted, Census()) if counted else None
        return Block(blocks[0].layout, dense, vectors, census)


def coalesce(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Join neighbouring blocks until they have `size` bytes."""
    pending: list[Block] = []
    filled = 0
    for block in blocks:
        if len(block) or block.census:
            pending.append(block)
            filled += block.nbytes
        if filled >= size:
            yield Block.join(pending)
            pending, filled = [], 0
    if pending:
        yield Block.join(pending)


def scaled(values: Array, by: Array | None) -> Array:
    return values if by is None else values * by


def batch_rows(columns: int) -> int:
    """Enough rows that Python's overhead is small, and few enough that their memory is reused."""
    rows = max(1024, min(65_536, _BATCH_NUMBERS // max(1, columns)))
    # An odd number of cache lines: each column starts on one, and they do not evict each other.
    return rows // 16 * 16 - 8
