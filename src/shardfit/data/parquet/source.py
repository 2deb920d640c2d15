"""Parquet files, read with pyarrow so as to give what Spark's reader gives."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardfit.data.columns import all_names
from shardfit.data.common_types import converted
from shardfit.data.hive import folder_texts, inferred, repeated
from shardfit.data.parquet.columns import ColumnReader, FileSchema, ParquetColumn
from shardfit.data.parquet.file import FooterReader, parquet_file, runs_of
from shardfit.data.parquet.levels import field_with_levels
from shardfit.data.scan import DataFile, Scan
from shardfit.data.small_reads import SmallReads
from shardfit.data.source import Source, first_rows
from shardfit.data.tables.masks import RowMask
from shardfit.formula.columns import require_column

# One column at a time decodes about twice as fast, since its pages stay in the CPU's cache. A
# smaller piece would not repay the calls, and a larger one is streamed to bound the memory.
_LEAST_ROWS = 10_000
_MOST_VALUES = 1 << 24
# From a store, a piece up to this size is fetched in a few requests at once, not one per column.
_MOST_FETCHED = 1 << 25
_LOCAL_BUFFER = 64 << 10
_REMOTE_BUFFER = 64 << 20  # Bytes, for all columns together.


@dataclass(frozen=True)
class ParquetPiece:
    """Text arrives dictionary-encoded, and numbers in the file's own width."""

    file: DataFile
    partition: int
    first_row: int
    rows: int
    row_groups: range
    columns: tuple[str, ...]
    origins: tuple[ColumnReader | pa.Scalar, ...]
    mask: RowMask | None = None

    def batches(self, batch_rows: int, enough: int | None = None) -> Iterator[pa.RecordBatch]:
        start, kept = 0, self.mask.kept(self.first_row, self.rows) if self.mask else None
        for rows, stored in self._stretches(batch_rows, min(self.rows, enough or self.rows)):
            if kept is None and self._is_finished(stored):
                yield stored
                continue
            arrays = [self._column(origin, stored, rows) for origin in self.origins]
            table = pa.Table.from_arrays(arrays, names=self.columns)
            if kept is not None:
                table, start = table.filter(kept[start : start + rows]), start + rows
            yield from filter(len, table.to_batches(batch_rows))

    def _is_finished(self, stored: Any) -> bool:
        """With tiny files, going over the columns again would take as long as reading them."""
        if not isinstance(stored, pa.RecordBatch) or (*stored.schema.names,) != self.columns:
            return False
        return all(
            isinstance(origin, ColumnReader)
            and origin.leaf.name == name
            and origin.is_finished(kind)
            for origin, name, kind in zip(
                self.origins, self.columns, stored.schema.types, strict=True
            )
        )

    def _column(self, origin: ColumnReader | pa.Scalar, stored: Any, rows: int) -> Any:
        if not isinstance(origin, ColumnReader):
            return repeated(origin, rows)
        values = stored[origin.leaf.name]
        if isinstance(values, pa.ChunkedArray):
            return pa.chunked_array([origin.finished(chunk, self.file) for chunk in values.chunks])
        return origin.finished(values, self.file)

    def _stretches(self, batch_rows: int, wanted: int) -> Iterator[tuple[int, Any]]:
        """Counts of consecutive rows, each with their stored columns by name."""
        stored = [origin for origin in self.origins if isinstance(origin, ColumnReader)]
        names, groups = [column.leaf.name for column in stored], list(self.row_groups)
        by_column = self.rows >= _LEAST_ROWS and wanted * len(names) <= _MOST_VALUES
        buffer = _LOCAL_BUFFER if self.file.local else _REMOTE_BUFFER // max(len(names), 8)
        is_whole = self.rows < _LEAST_ROWS or (by_column and wanted == self.rows)
        ahead = not self.file.local and self.rows * len(names) <= _MOST_FETCHED
        with parquet_file(
            self.file,
            tuple(column.leaf for column in stored if column.text),
            self.row_groups,
            buffer=0 if ahead or is_whole else buffer,
            ahead=ahead,
        ) as reader:
            if not stored:
                for start in range(0, wanted, batch_rows):
                    yield min(batch_rows, wanted - start), None
            elif by_column and not ahead:
                yield wanted, {name: self._head(reader, name, wanted) for name in names}
            else:
                step = wanted if by_column else batch_rows
                for batch in reader.iter_batches(step, groups, names, use_threads=False):
                    yield batch.num_rows, batch

    def _head(self, reader: pq.ParquetFile, name: str, rows: int) -> pa.ChunkedArray:
        # Picked by name, because asking for `a.b` also brings a struct `a` that has a field `b`.
        groups = list(self.row_groups)
        if rows == self.rows:
            return reader.read_row_groups(groups, [name], use_threads=False)[name]
        batches = reader.iter_batches(rows, groups, [name], use_threads=False)
        return pa.chunked_array([batch[name] for batch in first_rows(batches, rows)])


class ParquetSource(Source):
    """One partition for each file. A column is missing in the rows of files that lack it."""

    int96_zone: str | None = None  # For INT96 timestamps, if no file names a zone.

    def __init__(self, scan: Scan) -> None:
        self.scan, self._files, self._reads = scan, scan.files, SmallReads(scan.remote)
        self.remote, self.partitions = scan.remote, [file.label for file in scan.files]
        self._read_footers()
        stored = all_names(layout.names for layout in self._layouts)
        self._given = scan.partition_values or {}
        self._folders = folder_texts(scan, stored) if scan.partition_values is None else {}
        self._names = scan.columns or {n: n for n in (*stored, *self._folders, *self._given)}
        self.names = list(self._names)
        self._columns: dict[str, tuple[ParquetColumn, pa.Array | None]] = {}
        self._extremes: dict[str, tuple[pa.Array, pa.Array]] = {}
        self._fields: dict[str, pa.Field] = {}

    def field(self, name: str) -> pa.Field:
        if name not in self._fields:
            column, by_file = self._column(name)
            if by_file is None:
                kind, levels = column.kind, column.levels()
            else:
                kind = by_file.type
                levels = column.folder_levels(by_file)
            self._fields[name] = field_with_levels(name, kind, levels)
        return self._fields[name]

    def stored(self, name: str) -> ParquetColumn:
        return self._column(name)[0]

    def extremes(self, name: str) -> tuple[pa.Array, pa.Array]:
        """A column's least and greatest value in each row group of each file; null if not known."""
        if name not in self._extremes:
            column, by_file = self._column(name)
            kind, found = column.kind if by_file is None else by_file.type, {}
            for own in column.stored.values() if by_file is None else ():
                files = [file for file in own.files if self._names[name] not in file.values]
                for file, ends in zip(files, self._reads.map(own.extremes, files), strict=True):
                    if any(end is not None for end in ends):
                        found[file.uri] = converted(pa.array(ends, own.kind), kind)
            pairs = zip(self._files, self._footers, strict=True)
            every = pa.concat_arrays(
                [found.get(file.uri, pa.nulls(2 * len(sizes), kind)) for file, (_, sizes) in pairs]
            )
            self._extremes[name] = every[0::2], every[1::2]
        return self._extremes[name]

    def pieces(self, columns: Sequence[str], groups: Any = True) -> list[ParquetPiece]:
        """`groups` says of each row group, or of all, whether it is wanted."""
        wanted = iter(np.broadcast_to(groups, sum(len(sizes) for _, sizes in self._footers)))
        names = tuple(columns)
        found = [self._column(name) for name in names]
        stored = {
            layout: tuple(
                own.reader(column.kind) if (own := column.stored.get(layout)) else column.absent
                for column, _ in found
            )
            for layout in self._layouts
        }
        pieces = []
        for at, (file, (layout, sizes)) in enumerate(zip(self._files, self._footers, strict=True)):
            origins = stored[layout]
            if self._folders or self._given:
                origins = tuple(
                    origin if by_file is None else by_file[at]
                    for (_, by_file), origin in zip(found, origins, strict=True)
                )
            if file.values:
                stands_for = map(self._names.__getitem__, names)
                origins = tuple(map(file.values.get, stands_for, origins))
            mask = self.scan.row_masks.get(at)
            for run, start, rows in runs_of(sizes, wanted):
                pieces.append(ParquetPiece(file, at, start, rows, run, names, origins, mask))
        return pieces

    def _column(self, name: str) -> tuple[ParquetColumn, pa.Array | None]:
        """The stored column, and each file's value if folder names take its place."""
        if name not in self._columns:
            require_column(name, self._names)
            stored = self._names[name]
            declared = self.scan.declared[stored] if self.scan.declared else None
            threads = self._reads.threads
            column = ParquetColumn(stored, self._layouts, threads, self.int96_zone, declared)
            texts = self._folders.get(stored)
            by_file = self._given.get(stored) if texts is None else self._typed(texts, column)
            self._columns[name] = column, by_file
        return self._columns[name]

    def _typed(self, texts: Sequence[str | None], column: ParquetColumn) -> pa.Array | None:
        """As in Spark, a folder's value stands for a stored one. It takes the stored type."""
        if not any(map(column.has_values, column.stored.values())):
            return inferred(texts)
        try:
            return pa.array(texts, pa.string()).cast(column.kind)
        except pa.ArrowException:
            return None if len(column.stored) == len(self._layouts) else inferred(texts)

    def _read_footers(self) -> None:
        groups: dict[object, tuple[int, list[DataFile]]] = {}
        footers = []
        read = self._reads.map(FooterReader(), self._files)
        for file, (key, sizes) in zip(self._files, read, strict=True):
            number, files = groups.setdefault(key, (len(groups), []))
            files.append(file)
            footers.append((number, sizes))
        with ThreadPoolExecutor(self._reads.threads) as pool:
            self._layouts = list(pool.map(FileSchema, [files for _, files in groups.values()]))
        self._footers = [(self._layouts[number], sizes) for number, sizes in footers]
