"""One Parquet file: opening it, and what its footer says."""

import inspect
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardfit.data.parquet.calendars import Calendar
from shardfit.data.scan import DataFile
from shardfit.data.source import PIECE_ROWS
from shardfit.errors import DataError

_OPTIONS: dict[str, Any] = {"coerce_int96_timestamp_unit": "us"}
if "page_checksum_verification" in inspect.signature(pq.ParquetFile).parameters:  # pyarrow 15.
    _OPTIONS["page_checksum_verification"] = True


class Run(NamedTuple):
    """Consecutive row groups that make one piece."""

    groups: range
    first_row: int
    rows: int


class Leaf(NamedTuple):
    """A column that is not nested: its name, and its place in a row group."""

    name: str
    at: int


@contextmanager
def parquet_file(
    file: DataFile,
    texts: tuple[Leaf, ...] = (),
    groups: range | None = None,
    buffer: int = 0,
    ahead: bool = False,
    is_glance: bool = False,
) -> Iterator[pq.ParquetFile]:
    """The `texts` are read as dictionaries, unless a DELTA encoding in `groups` forbids it."""
    try:
        with file.open(is_glance) as stream:

            def reader(names: list[str], metadata: Any = None) -> pq.ParquetFile:
                options = {"read_dictionary": names, "buffer_size": buffer, **_OPTIONS}
                return pq.ParquetFile(stream, metadata=metadata, pre_buffer=ahead, **options)

            opened = reader([leaf.name for leaf in texts])
            footer = opened.metadata
            groups = groups or range(footer.num_row_groups)
            names = [
                name
                for name, at in texts
                if not any("DELTA" in str(footer.row_group(g).column(at).encodings) for g in groups)
            ]
            yield opened if len(names) == len(texts) else reader(names, footer)
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"{file.uri} cannot be read as Parquet: {str(error).strip().rstrip('.')}. "
            "Write the file again, or move it out of the data."
        ) from None


class FooterReader:
    """Gives a key that files of one layout share, and the rows of each row group."""

    _last: tuple[pq.FileMetaData, object] | None = None  # Comparing is quicker than describing.

    def __call__(self, file: DataFile) -> tuple[object, list[int]]:
        with parquet_file(file, is_glance=True) as reader:
            footer, last = reader.metadata, self._last
            if not (
                last and footer.metadata == last[0].metadata and footer.schema == last[0].schema
            ):
                last = self._last = footer, _layout_key(reader)
        return last[1], [footer.row_group(at).num_rows for at in range(footer.num_row_groups)]


def _layout_key(reader: pq.ParquetFile) -> object:
    schema = reader.schema_arrow
    return (
        schema.remove_metadata().serialize().to_pybytes(),
        str(reader.schema).partition("\n")[2],  # The first line is an address in memory.
        Calendar.of(reader.metadata.metadata or {}),
        pandas_categoricals(schema),
    )


def runs_of(sizes: Sequence[int], wanted: Iterator[bool]) -> list[Run]:
    """The wanted row groups, merged into pieces."""
    runs: list[Run] = []
    for at, (rows, end) in enumerate(zip(sizes, itertools.accumulate(sizes), strict=True)):
        run = Run(range(at, at + 1), end - rows, rows)
        if not next(wanted):
            continue
        if runs and runs[-1].groups.stop == at and runs[-1].rows + rows <= PIECE_ROWS:
            last = runs.pop()
            run = Run(range(last.groups.start, at + 1), last.first_row, last.rows + rows)
        runs.append(run)
    return [run for run in runs if run.rows]


def pandas_categoricals(schema: pa.Schema) -> frozenset[str]:
    if b'"categorical"' not in (schema.metadata or {}).get(b"pandas", b""):
        return frozenset()
    columns = schema.pandas_metadata["columns"]
    return frozenset(c.get("field_name") for c in columns if c["pandas_type"] == "categorical")
