"""CSV and TSV files, plain or gzipped."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import pyarrow as pa

from shardfit.data.columns import Names, all_names
from shardfit.data.csv import text as csv_text
from shardfit.data.csv.cells import CsvFile
from shardfit.data.csv.dates import day_order, days_of
from shardfit.data.csv.dialect import find_dialect
from shardfit.data.csv.numbers import blanked, count, matching
from shardfit.data.csv.options import CsvOptions
from shardfit.data.csv.text import Span
from shardfit.data.csv.types import CsvColumn, infer_column
from shardfit.data.hive import folder_columns, repeated
from shardfit.data.scan import Scan
from shardfit.data.small_reads import SmallReads
from shardfit.data.source import Source, slices
from shardfit.errors import DataError, listing
from shardfit.formula.columns import require_column

_SAMPLE_BYTES = 2**19
_SAMPLE_FILES = 32
# With this many files every core has work, and cutting them would only cost a scan.
_ENOUGH_FILES = 64
_GZIP_RATIO = 4


@dataclass(frozen=True)
class CsvPiece:
    """`stored` maps a position in the file's rows to its column."""

    file: CsvFile
    partition: int
    span: Span
    columns: tuple[str, ...]
    stored: dict[int, CsvColumn]
    constants: dict[str, pa.Scalar]

    @property
    def first_row(self) -> int:
        # No row is shorter than a byte, so offsets keep the pieces' numbers apart.
        return self.span[0] - self.file.dialect.start

    @property
    def rows(self) -> int:
        data = self.file.file
        stop = self.span[1] or data.size * (_GZIP_RATIO if csv_text.gzipped(data) else 1)
        return max(round((stop - self.span[0]) / self.file.dialect.row_bytes), 1)

    def batches(self, batch_rows: int, enough: int | None = None) -> Iterator[pa.RecordBatch]:
        for block in self.file.blocks(self.span, csv_text.BLOCK_BYTES):
            read = self._read(block)
            arrays = {c.name: values for c, values in zip(self.stored.values(), read, strict=True)}
            arrays |= {
                name: repeated(value, len(read[0])) for name, value in self.constants.items()
            }
            batch = pa.RecordBatch.from_arrays([arrays[n] for n in self.columns], self.columns)
            yield from slices(batch, batch_rows)

    def _read(self, block: bytes) -> list[pa.Array]:
        columns = self.stored.values()
        parsed = self.file.parsed(block, {at: c.parsed_type for at, c in self.stored.items()})
        if parsed is not None:
            read = [c.from_parsed(raw, self.file) for c, raw in zip(columns, parsed, strict=True)]
            if all(values is not None for values in read):
                return read
        cells = self.file.cells(block, list(self.stored))
        return [c.from_cells(text, self.file) for c, text in zip(columns, cells, strict=True)]

    def widened(self, used: Collection[str]) -> set[tuple[str, pa.DataType]]:
        """The columns that some cell here does not fit, and the types that they need."""
        found = set()
        for block in self.file.blocks(self.span, csv_text.BLOCK_BYTES):
            texts = self.file.cells(block, list(self.stored))
            for column, cells in zip(self.stored.values(), texts, strict=True):
                needed = column.type_to_hold(cells, self.file, verbatim=column.name not in used)
                found |= {(column.name, needed)} if needed != column.type else set()
        return found


class CsvSource(Source):
    """One partition for each file."""

    costly = True

    def __init__(self, found: Scan, options: CsvOptions) -> None:
        self._options, self.remote = options, found.remote
        self.partitions = [file.label for file in found.files]
        with ThreadPoolExecutor(SmallReads(found.remote).threads) as pool:
            dialects = list(pool.map(partial(find_dialect, options=options), found.files))
        self._files = {
            at: CsvFile(file, dialect, options)
            for at, (file, dialect) in enumerate(zip(found.files, dialects, strict=True))
            if dialect is not None
        }
        if not self._files:
            raise DataError(f"{found.root} has no header and no rows. Check how it was exported.")
        self._headers = {at: Names(f.dialect.names, f.file.uri) for at, f in self._files.items()}
        headers = [[name for name in file.dialect.names if name] for file in self._files.values()]
        # Columns may come and go around a common core. Other differences suggest a wrong header.
        core = {name.lower() for name in min(headers, key=len)}
        self._may_lack = all(core <= {name.lower() for name in names} for names in headers)
        own = all_names(headers if self._may_lack else headers[:1])
        self._folders = folder_columns(found, own)
        self._names = dict.fromkeys([*own, *self._folders])
        self.names = list(self._names)
        self._columns: dict[str, CsvColumn] = {}
        for name in options.text:
            require_column(name, self._names)

    @property
    def has_rows(self) -> bool:
        return bool(self._head)

    def field(self, name: str) -> pa.Field:
        return pa.field(
            name, (self._folders[name] if name in self._folders else self._column(name)).type
        )

    def read_as_text(self, names: Iterable[str]) -> None:
        self._columns |= {name: CsvColumn(name, pa.string()) for name in names}

    def has_long_codes(self, name: str) -> bool:
        """Whether the first rows hold integers that would merge if read as numbers."""
        head = () if name in self._folders else self._head_cells(name)
        return any(count(matching(cells, r"[-+]?\d{19,}")) for _, cells in head)

    def settle_types(self, used: Collection[str], each: Callable[[Any, Any], list[Any]]) -> None:
        """Read everything once with `each`, to give every column one type that loses nothing.

        A column that is not `used` only passes through, so it is text if any cell would suffer.
        """
        own = [name for name in self.names if name not in self._folders]
        texts = [name for name in own if self._column(name).type == pa.string()]
        self.read_as_text(name for name in texts if name not in used)
        pieces = self._pieces([name for name in own if name not in texts])
        needs = set().union(*each(partial(CsvPiece.widened, used=used), pieces))
        for name, kind in sorted(needs, key=lambda need: need[1] == pa.string()):
            self._columns[name] = CsvColumn(name, kind)

    def pieces(self, columns: Sequence[str]) -> list[CsvPiece]:
        for name in columns:
            self.check_first_rows(name)
        return self._pieces(columns)

    def check_first_rows(self, name: str) -> None:
        """A fault near the top is reported before the long work starts."""
        if name not in self._folders:
            for at, cells in self._head_cells(name):
                self._column(name).from_cells(cells, self._files[at])

    def _pieces(self, columns: Sequence[str]) -> list[CsvPiece]:
        stored = [self._column(name) for name in columns if name not in self._folders]
        pieces = []
        for at, file in self._files.items():
            constants = {name: self._folders[name][at] for name in columns if name in self._folders}
            positions = {}
            for column in stored:
                if (position := self._position(at, column.name)) is None:
                    constants[column.name] = pa.scalar(None, column.type)
                else:
                    positions[position] = column
            # Some column must be read to count the rows.
            positions = positions or {0: CsvColumn("", pa.string())}
            pieces += [
                CsvPiece(file, at, span, tuple(columns), positions, constants)
                for span in self._spans[at]
            ]
        return pieces

    def _position(self, at: int, name: str) -> int | None:
        position = self._headers[at].position(name)
        if position is None and not self._may_lack:
            file = self._files[at]
            raise DataError(
                f"{file.file.uri} has no column `{name}`, only {listing(file.dialect.names)}. "
                "Mend its header, or choose the other files with a pattern such as `part-*.csv`."
            )
        return position

    def _column(self, name: str) -> CsvColumn:
        if name not in self._columns:
            require_column(name, self._names)
            sample = [cells for _, cells in self._head_cells(name)]
            if all(blanked(cells).null_count == len(cells) for cells in sample):
                sample = list(islice(self._values(name), 2))  # It starts empty, so read on.
            column = infer_column(name, sample, self._options)
            if pa.types.is_temporal(column.type) and column.date_order is None:
                column = replace(column, date_order=self._later_order(name, sample))
            self._columns[name] = column
        return self._columns[name]

    def _head_cells(self, name: str) -> list[tuple[int, pa.Array]]:
        places = ((at, self._position(at, name)) for at in self._head)
        return [(at, self._head[at][position]) for at, position in places if position is not None]

    def _values(self, name: str) -> Iterator[pa.Array]:
        """A column from its start, block by block and without gaps."""
        for at, file in self._files.items():
            if (position := self._position(at, name)) is None:
                continue
            for block in file.blocks((file.dialect.start, None), csv_text.BLOCK_BYTES):
                cells = file.cells(block, [position])[0]
                if len(values := blanked(cells).drop_null()):
                    yield values

    def _later_order(self, name: str, sample: Sequence[pa.Array]) -> str | None:
        """Rows sorted by date may go on for long before a day after the 12th."""
        days = days_of(cell for cells in sample for cell in cells.drop_null().unique().to_pylist())
        for cells in self._values(name) if days else ():
            days |= days_of(cells.unique().to_pylist())
            if order := day_order(days):
                return order
        return None

    @cached_property
    def _head(self) -> dict[int, list[pa.Array]]:
        """The first rows of the data as text, by file."""
        head, size = {}, 0
        for at, file in self._files.items():
            named = max(position for position, name in enumerate(file.dialect.names) if name)
            for block in file.blocks((file.dialect.start, None), _SAMPLE_BYTES):
                head[at] = file.cells(block, range(named + 1))
                size += len(block)
                break
            if size >= _SAMPLE_BYTES // 2 or len(head) == _SAMPLE_FILES:
                break
        return head

    @cached_property
    def _spans(self) -> dict[int, list[Span]]:
        if len(self._files) >= _ENOUGH_FILES:
            return {at: [(file.dialect.start, None)] for at, file in self._files.items()}
        return {
            at: csv_text.spans(f.file, f.options.encoding, f.dialect.separator, f.dialect.start)
            for at, f in self._files.items()
        }
