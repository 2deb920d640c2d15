"""One column across Parquet files: its type, and its levels if it is a categorical."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardfit.data.columns import Names
from shardfit.data.common_types import candidates, converted, holds, is_bytes, plain
from shardfit.data.parquet.calendars import Calendar, rebased
from shardfit.data.parquet.file import Leaf, pandas_categoricals, parquet_file
from shardfit.data.parquet.levels import levels_of, merged
from shardfit.data.scan import DataFile
from shardfit.data.tables.schema import DeclaredColumn
from shardfit.errors import DataError

_BUFFER = 1 << 20
_BATCH_ROWS = 65_536
_GLANCE_ROWS = 256  # Bytes may be images, so few are read at a time.


class ColumnReader(NamedTuple):
    """How to get a column from a file that stores it."""

    leaf: Leaf
    text: bool
    cast: pa.DataType | None
    legacy_zone: str | None
    declared: DeclaredColumn | None = None

    def finished(self, values: pa.Array, file: DataFile) -> pa.Array:
        if self.legacy_zone is not None:
            values = rebased(values, self.legacy_zone)
        if self.cast is not None:
            try:
                table = self.declared
                values = table.conformed(values) if table else converted(values, self.cast)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise DataError(
                    f"`{self.leaf.name}` in {file.uri} has values that are not {self.cast}, such "
                    "as bytes that are not UTF-8. Write the column with one type in all files."
                ) from None
        return values.dictionary_encode() if self.text else values

    def is_finished(self, stored: pa.DataType) -> bool:
        is_coded = not self.text or pa.types.is_dictionary(stored)
        return is_coded and self.legacy_zone is None and self.cast is None


@dataclass(frozen=True, eq=False)
class StoredColumn:
    """A column as the files of one layout store it."""

    files: Sequence[DataFile]
    leaf: Leaf
    kind: pa.DataType
    is_int96: bool
    legacy_zone: str | None
    is_ordered: bool
    is_categorical: bool
    declared: DeclaredColumn | None = None

    def reader(self, wanted: pa.DataType) -> ColumnReader:
        keeps = self.kind == wanted or all(map(pa.types.is_floating, (self.kind, wanted)))
        if self.declared:  # Nested fields of one name and type may still be different fields.
            keeps = self.kind == wanted and not self.declared.children
        cast = None if keeps else wanted
        return ColumnReader(self.leaf, wanted == pa.string(), cast, self.legacy_zone, self.declared)

    def telling(self, file: DataFile, rows: int = _BATCH_ROWS) -> Iterator[pa.Array]:
        """Values that show which types would hold the column: if possible, just its extremes."""
        with parquet_file(file, buffer=_BUFFER) as reader:
            is_whole = pa.types.is_integer(self.kind)
            is_ticks = pa.types.is_timestamp(self.kind) and not self.is_int96
            for at in range(reader.num_row_groups):
                group = reader.metadata.row_group(at)
                known = group.column(self.leaf.at).statistics if self.leaf.at >= 0 else None
                if known is not None and known.has_min_max and (is_whole or is_ticks):
                    ends = [known.min, known.max] if is_whole else [known.min_raw, known.max_raw]
                    yield pa.array(ends, self.kind)
                elif known is None or known.null_count != group.num_rows:
                    for batch in reader.iter_batches(rows, [at], [self.leaf.name], False):
                        values = batch[self.leaf.name].drop_null()
                        if pa.types.is_floating(self.kind):
                            values = values.filter(pc.invert(values.is_null(nan_is_null=True)))
                        if len(values):
                            yield values

    @property
    def extremes(self) -> Callable[[DataFile], list[Any]]:
        """Gives each row group's least and greatest stored value by turns; None if unknown."""
        kind = self.kind
        is_time = kind == pa.date32() or pa.types.is_timestamp(kind)
        is_raw = is_time and not (self.is_int96 or self.legacy_zone)
        is_plain = pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.string())
        return (
            functools.partial(_extremes, self.leaf.at, is_raw) if is_plain or is_raw else _nothing
        )

    def orders(self, wanted: pa.DataType, file: DataFile) -> list[tuple[Any, ...]]:
        """Each order that the file gives the levels, and singly those that it gives none."""
        origin, last = self.reader(wanted), None
        found: dict[tuple[Any, ...], None] = {}
        texts = (self.leaf,) if origin.text else ()
        with parquet_file(file, texts, buffer=_BUFFER) as reader:
            for at in range(reader.num_row_groups):
                # Only text keeps the writer's dictionary, and values outside it may follow.
                chunk = reader.metadata.row_group(at).column(self.leaf.at)
                is_kept = self.is_categorical and origin.text and chunk.has_dictionary_page
                for batch in reader.iter_batches(_BATCH_ROWS, [at], [self.leaf.name], False):
                    values = origin.finished(batch[self.leaf.name], file)
                    values = values.dictionary if origin.text else values.unique()
                    if last is None or not values.equals(last):
                        levels, last = levels_of(values), values
                        found.update(dict.fromkeys([levels] if is_kept else zip(levels)))
        return list(found)


def _extremes(leaf: int, is_raw: bool, file: DataFile) -> list[Any]:
    found = list[Any]()
    with parquet_file(file) as reader:
        for at in range(reader.num_row_groups):
            ends, known = [None, None], reader.metadata.row_group(at).column(leaf).statistics
            with contextlib.suppress(UnicodeError):  # Long text is cut short, anywhere.
                if known is not None and known.has_min_max:
                    ends = [known.min_raw, known.max_raw] if is_raw else [known.min, known.max]
            found += ends if all(end == end for end in ends) else [None, None]
    return found


def _nothing(_: DataFile) -> list[Any]:
    return []


class FileSchema:
    """The files that share a schema, and its columns."""

    def __init__(self, files: Sequence[DataFile]) -> None:
        self._files = files
        with parquet_file(files[0]) as reader:
            self._schema = reader.schema_arrow
            self._calendar = Calendar.of(reader.metadata.metadata or {})
            leaves = map(reader.schema.column, range(len(reader.schema)))
            self._leaves = {
                leaf.name: (at, leaf.physical_type)
                for at, leaf in enumerate(leaves)
                if leaf.path == leaf.name
            }
        self.names = self._schema.names
        self._names = Names(self.names, files[0].uri)
        self.categoricals = pandas_categoricals(self._schema)

    @functools.cached_property
    def _fields(self) -> list[pa.Field]:
        return list(self._schema)

    def stored(self, name: str, declared: DeclaredColumn | None = None) -> StoredColumn | None:
        position = declared.position(self._fields) if declared else self._names.position(name)
        if position is None or pa.types.is_null((field := self._schema.field(position)).type):
            return None
        at, physical = self._leaves.get(field.name, (-1, None))
        kind, is_int96 = plain(field.type), physical == "INT96"
        is_enum = any(key.startswith(b"_PL_ENUM") for key in field.metadata or ())
        is_ordered = is_enum or (pa.types.is_dictionary(field.type) and field.type.ordered)
        return StoredColumn(
            self._files,
            Leaf(field.name, at),
            kind,
            is_int96,
            self._calendar.zone if self._calendar.is_legacy(kind, is_int96) else None,
            is_ordered,
            is_categorical=is_ordered or field.name in self.categoricals,
            declared=declared,
        )


class ParquetColumn:
    """Footers give the type. Values are read only where files differ, or for a categorical."""

    def __init__(
        self,
        name: str,
        layouts: Sequence[FileSchema],
        threads: int,
        int96_zone: str | None,
        declared: DeclaredColumn | None = None,
    ) -> None:
        self._name, self._threads, self._int96_zone = name, threads, int96_zone
        self._declared = declared
        self._is_pandas_categorical = any(name in layout.categoricals for layout in layouts)
        self.stored = {layout: own for layout in layouts if (own := layout.stored(name, declared))}
        if declared:
            self.kind = declared.kind
            return
        if len({own.kind for own in self.stored.values()}) > 1:
            # Writers give any type to a column with no values, so that type says nothing.
            filled = {layout: own for layout, own in self.stored.items() if self.has_values(own)}
            self.stored = filled or dict(itertools.islice(self.stored.items(), 1))
        self.kind = self._common_type() if self.stored else pa.null()

    @property
    def absent(self) -> pa.Scalar:
        """The value in the rows of files that lack the column."""
        return self._declared.default if self._declared else pa.scalar(None, self.kind)

    def folder_levels(self, by_file: pa.Array) -> list[Any] | None:
        """For a categorical that names folders. pandas records that it is one, but no order."""
        if self._is_pandas_categorical and not self.stored and not self._declared:
            return sorted(set(levels_of(by_file)))
        return self.levels(levels_of(by_file)) if by_file.type == self.kind else None

    def has_values(self, own: StoredColumn) -> bool:
        return any(self._each(own, lambda file: any(map(len, own.telling(file, _GLANCE_ROWS)))))

    def levels(self, others: Sequence[Any] = ()) -> list[Any] | None:
        """A categorical's levels, with `others` among them. None for any other column."""
        if self._declared and not self._declared.is_categorical:
            return None
        stored = sorted(self.stored.values(), key=lambda own: not own.is_categorical)
        if not stored or not stored[0].is_categorical or pa.types.is_nested(self.kind):
            return None
        files = (self._each(own, functools.partial(own.orders, self.kind)) for own in stored)
        orders = [order for some in files for found in some for order in found]
        is_declared = any(own.is_ordered for own in stored) and any(len(o) > 1 for o in orders)
        return merged([*orders, *zip(others)], ties_sorted=not is_declared)

    def _each(self, own: StoredColumn, read: Callable[[DataFile], Any]) -> Iterator[Any]:
        yield read(own.files[0])  # It often settles the question.
        with ThreadPoolExecutor(self._threads) as pool:
            yield from pool.map(read, own.files[1:])

    def _common_type(self) -> pa.DataType:
        stored = list(self.stored.values())
        # INT96 holds instants and names no zone, so it takes that of the others.
        zones = (getattr(own.kind, "tz", None) for own in stored)
        zone = next(filter(None, zones), self._int96_zone)
        kinds = [pa.timestamp("us", zone) if own.is_int96 else own.kind for own in stored]
        options = candidates(set(kinds))
        if not options:
            at = next(at for at in range(len(kinds)) if not candidates(set(kinds[: at + 1])))
            raise DataError(
                f"`{self._name}` is {kinds[at]} in {stored[at].files[0].uri}, but {kinds[0]} in "
                f"{stored[0].files[0].uri}. Write it with one type in all files."
            )
        *tried, last = options
        kind = next((k for k in tried if all(self._holds(k, own) for own in stored)), last)
        return pa.string() if is_bytes(kind) and self._starts_as_text() else kind

    def _holds(self, kind: pa.DataType, own: StoredColumn) -> bool:
        def in_file(file: DataFile) -> bool:
            return all(holds(kind, values) for values in own.telling(file))

        return own.reader(kind).cast is None or all(self._each(own, in_file))

    def _starts_as_text(self) -> bool:
        """Impala and older Hive store text without saying that it is text."""
        files = ((own, file) for own in self.stored.values() for file in own.files)
        found = (values for own, file in files for values in own.telling(file, _GLANCE_ROWS))
        return all(holds(pa.string(), values) for values in itertools.islice(found, 1))
