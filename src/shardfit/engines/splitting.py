"""Running a function on each group's rows, in tasks, whatever the groups' sizes.

One pass counts the groups. A second cuts the rows into fragments, and sends each to its bucket:
some small groups that fit in memory together, or one large group, whose rows wait in a file.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardfit.data.memory import pieces_of
from shardfit.data.source import Piece, serialized
from shardfit.design.reader import columns_of_batch
from shardfit.engines.base import Executor, Plan
from shardfit.engines.parts import Chunk
from shardfit.errors import DataError, LimitError, listing
from shardfit.formula.columns import is_text
from shardfit.formula.expressions import keys_of
from shardfit.formula.formula import Variable
from shardfit.formula.recoding import Key
from shardfit.limits import MAX_GROUPS
from shardfit.numerics import Array

BUCKET_NUMBERS = 1 << 23  # 64 MB, of which sorting makes a copy.
_RUN_NUMBERS = 1 << 22  # Rows are cut in long runs, so that fragments are not tiny.
_LEAST_BUCKETS = 64  # Several for each task, which evens out their work.
_ROWS_OF_A_FIT = 20_000  # What a fit costs however few its rows.


class Fragment(NamedTuple):
    place: tuple[int, int]  # Its run's partition and first row, which restore the data's order.
    rows: int
    stream: pa.Buffer  # The rows in Arrow's form, with a last column that numbers their groups.

    @property
    def nbytes(self) -> int:
        return int(self.stream.size)


def group_sizes(engine: Executor, by: tuple[Variable, ...]) -> dict[Key, int]:
    sizes = engine.run(functools.partial(_count, by), Plan())[0]
    _refuse_many(by, sizes)
    return dict(sizes)


def _count(by: tuple[Variable, ...], parts: Iterator[Any]) -> dict[int, Counter[Key]]:
    sizes = Counter[Key]()
    for batch, _, _ in (chunk for part in parts for chunk in part.batches()):
        places, keys = keys_of(by, columns_of_batch(batch), {})
        sizes.update({k: n for k, n in zip(keys, np.bincount(places).tolist(), strict=False) if n})
        _refuse_many(by, sizes)
    return {0: sizes}


def _refuse_many(by: tuple[Variable, ...], sizes: Counter[Key]) -> None:
    if len(sizes) > MAX_GROUPS:
        raise LimitError(
            f"There are more than {MAX_GROUPS:,} groups of {listing(v.name for v in by)}, the "
            "limit. Use coarser groups, or one model with absorbed effects."
        )


@dataclass(frozen=True, eq=False)
class Splitter:
    by: tuple[Variable, ...]
    numbers: dict[Key, int]
    buckets: Array  # Of each group. They rise with the groups' numbers.
    is_large: Array  # For each group: whether it is too large for memory.

    @classmethod
    def of(cls, by: tuple[Variable, ...], sizes: dict[Key, int], columns: int) -> "Splitter":
        rows, room = np.array(list(sizes.values())), BUCKET_NUMBERS // (columns + 1)
        share = (rows + _ROWS_OF_A_FIT).sum() / _LEAST_BUCKETS
        buckets, bucket, held, work = [], -1, room + 1, 0
        for size in rows.tolist():
            if held + size > room or work >= share:
                bucket, held, work = bucket + 1, 0, 0
            buckets.append(bucket)
            held, work = held + size, work + size + _ROWS_OF_A_FIT
        return cls(by, {key: n for n, key in enumerate(sizes)}, np.array(buckets), rows > room)

    def run(self, engine: Executor, function: Callable[[Sequence[Piece]], Any]) -> dict[int, Any]:
        """What the function gives for each group, by the group's number."""
        each_bucket = functools.partial(self._apply, function)
        return engine.exchange(self._fragments, each_bucket, int(self.buckets[-1]) + 1)

    def _fragments(self, parts: Iterator[Any]) -> Iterator[tuple[int, Fragment]]:
        for run in _runs(chunk for part in parts for chunk in part.batches()):
            groups = np.concatenate([self._groups_of(chunk.batch) for chunk in run])
            table = pa.Table.from_batches([chunk.batch for chunk in run])
            # A dictionary would travel whole with every fragment.
            plain = [_decoded(column) for column in table.columns]
            table = pa.table([*plain, groups], [*table.column_names, ""])
            for bucket, rows in _split(table, self.buckets[groups]):
                place = run[0].partition, run[0].first_row
                yield bucket, Fragment(place, len(rows), serialized(rows))

    def _groups_of(self, batch: pa.RecordBatch) -> Array:
        places, keys = keys_of(self.by, columns_of_batch(batch), {})
        groups = np.array([self.numbers.get(key, -1) for key in keys], np.int32)[places]
        if groups.min(initial=0) < 0:
            raise DataError("The data gave different groups in two passes. Write it out first.")
        return groups

    def _apply(
        self,
        function: Callable[[Sequence[Piece]], Any],
        bucket: int,
        held: list[Callable[[], Fragment]],
    ) -> dict[int, Any]:
        first = int(np.searchsorted(self.buckets, bucket))
        if self.is_large[first]:
            found = sorted((load()[:2], at) for at, load in enumerate(held))
            starts = itertools.accumulate((rows for (_, rows), _ in found), initial=0)
            pairs = zip(found, starts, strict=False)
            return {
                first: function([_HeldPiece(held[at], n, start) for ((_, n), at), start in pairs])
            }
        tables = map(_table, sorted((load() for load in held), key=lambda each: each.place))
        table = pa.concat_tables(tables, promote_options="permissive")  # Files may differ in width.
        groups = _split(_without_groups(table), table.column(table.num_columns - 1).to_numpy())
        return {group: function(pieces_of(rows.combine_chunks())) for group, rows in groups}


@dataclass(frozen=True, eq=False)
class _HeldPiece:
    load: Callable[[], Fragment]
    rows: int
    first_row: int
    partition = 0

    def batches(self, batch_rows: int, enough: int | None = None) -> Iterator[pa.RecordBatch]:
        return iter(_without_groups(_table(self.load())).to_batches(batch_rows))


def _runs(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    """Consecutive rows of one partition."""
    run: list[Chunk] = []
    for chunk in (chunk for chunk in chunks if chunk.batch.num_rows):
        if run and not _continues(run, chunk):
            yield run
            run = []
        run.append(chunk)
    if run:
        yield run


def _continues(run: list[Chunk], chunk: Chunk) -> bool:
    first, last = run[0], run[-1]
    is_next = chunk[1:] == (last.partition, last.first_row + last.batch.num_rows)
    is_short = (chunk.first_row - first.first_row) * chunk.batch.num_columns < _RUN_NUMBERS
    return is_next and is_short and chunk.batch.schema == last.batch.schema


def _split(table: pa.Table, labels: Array) -> Iterator[tuple[int, pa.Table]]:
    """Each label's rows, in their order."""
    low, counts = labels.min(), np.bincount(labels - labels.min())
    if len(counts) > 1:  # NumPy sorts short integers in linear time.
        narrow = (labels - low).astype(np.min_scalar_type(len(counts)))
        table = table.take(np.argsort(narrow, kind="stable"))
    starts = np.cumsum(counts) - counts
    return ((int(low + at), table.slice(starts[at], counts[at])) for at in np.flatnonzero(counts))


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_text(column.type):
        return column.cast(pa.large_string())
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _table(fragment: Fragment) -> pa.Table:
    return pa.ipc.open_stream(fragment.stream).read_all()


def _without_groups(table: pa.Table) -> pa.Table:
    return table.remove_column(table.num_columns - 1)
