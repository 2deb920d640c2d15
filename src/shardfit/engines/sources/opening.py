"""Choosing the reader for whatever a user passes as `data`."""

import os

from shardfit.engines.sources.base import Source
from shardfit.engines.sources.csv_options import CsvOptions
from shardfit.engines.sources.listing import list_files
from shardfit.engines.sources.memory import MemorySource
from shardfit.engines.sources.parquet import ParquetSource
from shardfit.errors import OptionError


def open_source(data: object, csv: CsvOptions | None = None) -> Source:
    """Open a path, glob or URI, a pandas or Polars frame, or an Arrow table or batch."""
    source: Source
    if isinstance(data, str | os.PathLike):
        source = ParquetSource(list_files(data))
    else:
        source = MemorySource(data)
    if csv not in (None, CsvOptions()):
        raise OptionError("CSV options were given, but the data is not CSV. Leave them out.")
    return source
