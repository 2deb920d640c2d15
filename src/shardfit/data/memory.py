"""pandas, Polars and Arrow data that is already in this process."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardfit.data.common_types import holds, is_bytes, plain
from shardfit.data.parquet.levels import field_with_levels, levels_of, merged
from shardfit.data.source import PIECE_ROWS, Source, serialized
from shardfit.errors import DataError, OptionError
from shardfit.formula.columns import kind_of, require_column


@dataclass(frozen=True, eq=False)
class TablePiece:
    table: pa.Table
    partition: int
    first_row: int

    @property
    def rows(self) -> int:
        return self.table.num_rows

    def batches(self, batch_rows: int, enough: int | None = None) -> Iterator[pa.RecordBatch]:
        return (batch for batch in self.table.to_batches(batch_rows) if batch.num_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (serialized(self.table), self.partition, self.first_row)


def _unpickled(stream: pa.Buffer, partition: int, first_row: int) -> TablePiece:
    return TablePiece(pa.ipc.open_stream(stream).read_all(), partition, first_row)


def pieces_of(table: pa.Table) -> list[TablePiece]:
    starts = range(0, table.num_rows, PIECE_ROWS)
    return [TablePiece(table.slice(start, PIECE_ROWS), 0, start) for start in starts]


class MemorySource(Source):
    """One partition. A column is converted when it is first asked for."""

    partitions = ("0",)

    def __init__(self, data: Any) -> None:
        self._data = data
        self.is_lazy = is_instance(data, "polars", "LazyFrame")
        if isinstance(data, pa.Table | pa.RecordBatch):
            labels, self._convert = data.schema.names, _arrow_column
        elif is_instance(data, "pandas", "DataFrame"):
            labels, self._convert = data.columns.tolist(), _pandas_column
        elif self.is_lazy or is_instance(data, "polars", "DataFrame"):
            self._data = data.clear().collect() if self.is_lazy else data
            labels, self._convert = self._data.columns, _polars_column
        else:
            raise OptionError(
                f"`data` is a {type(data).__name__}. Pass a path or a list of paths, a Spark, "
                "pandas or Polars DataFrame, or an Arrow, Delta or Iceberg table."
            )
        self._query = data
        self._counts = Counter(map(str, labels))
        self._positions = {str(label): at for at, label in enumerate(labels)}
        self._columns: dict[str, tuple[pa.Field, Any]] = {}
        self.names = list(self._positions)

    def field(self, name: str) -> pa.Field:
        return self._column(name)[0]

    def pieces(self, columns: Sequence[str]) -> Sequence[TablePiece]:
        converted = [self._column(name) for name in columns]
        if self.is_lazy:
            return MemorySource(self.query(columns).collect()).pieces(columns)
        schema = pa.schema([field for field, _ in converted])
        table = pa.Table.from_arrays([values for _, values in converted], schema=schema)
        return pieces_of(table)

    def query(self, columns: Sequence[str]) -> Any:
        """A LazyFrame's query for just these columns."""
        polars = sys.modules["polars"]
        chosen = [polars.nth(self._positions[name]) for name in columns]
        types = [self.field(name).type for name in columns]
        # Integers of 128 bits are read as doubles.
        pairs = zip(chosen, types, strict=True)
        return self._query.select(
            [one.cast(polars.Float64) if kind == pa.float64() else one for one, kind in pairs]
        )

    def _column(self, name: str) -> tuple[pa.Field, Any]:
        if name not in self._columns:
            require_column(name, self._positions)
            if (count := self._counts[name]) > 1:
                raise DataError(f"The data has {count} columns named `{name}`. Rename all but one.")
            values, levels = self._convert(self._data, self._positions[name])
            if is_bytes(plain(values.type)) and holds(pa.large_string(), values):
                values = values.cast(pa.large_string())
            self._columns[name] = field_with_levels(name, values.type, levels), values
        return self._columns[name]


def is_instance(data: object, library: str, kind: str) -> bool:
    """An instance check that imports nothing: without the library there is no instance."""
    return isinstance(data, getattr(sys.modules.get(library), kind, ()))


def _arrow_column(frame: Any, position: int) -> tuple[Any, list[Any] | None]:
    values = frame.column(position)
    if str(values.type) == "string_view":
        values = values.cast(pa.large_string())
    if pa.types.is_dictionary(values.type) and values.type.ordered:
        chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
        return values, merged(levels_of(chunk.dictionary) for chunk in chunks)
    given = (frame.schema.field(position).metadata or {}).get(b"levels")
    return values, None if given is None else json.loads(given)


def _polars_column(frame: Any, position: int) -> tuple[Any, list[Any] | None]:
    polars = sys.modules["polars"]
    series = frame.to_series(position)
    if series.dtype == polars.Object:
        raise DataError(f"`{series.name}` holds Python objects. Convert it to numbers or text.")
    if str(series.dtype) in ("Int128", "UInt128"):
        series = series.cast(polars.Float64)
    levels = series.dtype.categories.to_list() if series.dtype == polars.Enum else None
    return series.to_frame().to_arrow().column(0), levels


def _pandas_column(frame: Any, position: int) -> tuple[Any, list[Any] | None]:
    pandas = sys.modules["pandas"]
    label = frame.columns[position]
    # Looking up a label is several times quicker than `iloc`.
    series = frame[label] if isinstance(label, str) else frame.iloc[:, position]
    if isinstance(series.dtype, pandas.CategoricalDtype):
        return _pandas_categorical(series.array)
    if isinstance(series.dtype, pandas.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        native = series.dtype.newbyteorder("=")
        return pa.array(series.to_numpy().astype(native, copy=False)), None
    try:
        values = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        examples = {type(value): value for value in series.dropna()}
        found = " and ".join(f"{value!r:.40} ({kind.__name__})" for kind, value in examples.items())
        raise DataError(
            f"`{label}` holds values such as {found}, which make no column of numbers or of text. "
            "Convert it with pandas.to_numeric or astype(str)."
        ) from None
    return _arrow_column(pa.table([values], names=["values"]), 0)


def _pandas_categorical(values: Any) -> tuple[pa.Array, list[Any]]:
    categories = values.categories
    try:
        dictionary = pa.array(categories)
        kind_of(pa.field("categories", dictionary.type))
    except (pa.ArrowException, OverflowError, TypeError, DataError):
        dictionary = None  # Such as the intervals of `pandas.cut`.
    if not dictionary or categories.inferred_type == "string":
        texts = (v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in categories)
        dictionary = pa.array(texts, pa.string())
    codes = pa.array(values.codes, mask=values.codes < 0)
    return pa.DictionaryArray.from_arrays(codes, dictionary), dictionary.to_pylist()
