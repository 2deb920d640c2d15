"""Adding computed columns to rows, in whatever form the rows came."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardfit.data.location import Location
from shardfit.data.memory import MemorySource, TablePiece
from shardfit.data.source import PIECE_ROWS, Piece
from shardfit.data.storage.output import OutputFolder, seal
from shardfit.data.tables.recognising import is_dataset
from shardfit.design.block import batch_rows
from shardfit.design.reader import columns_of_batch
from shardfit.engines.base import Dataset
from shardfit.engines.choice import open_store
from shardfit.engines.local.engine import LocalDataset
from shardfit.engines.local.threads import in_threads, until_stopped
from shardfit.engines.row_maps import RowMap, as_arrays, extended_schema, labels_of, output_type
from shardfit.errors import DataError
from shardfit.numerics import Array


def map_rows(data: Any, dataset: Dataset, function: RowMap) -> Any:
    """`data`, opened as `dataset`, with the outputs added. Files become a DataFrame."""
    refuse_to_shadow(dataset.names, function)
    if not isinstance(dataset, LocalDataset):
        from shardfit.engines.spark.mapping import map_on_spark

        return map_on_spark(dataset, function)
    source = dataset.source
    if not isinstance(source, MemorySource) or is_dataset(data):
        schema = extended_schema(source, function)
        pieces = source.pieces(source.names)
        read = in_threads(lambda piece: list(extended(piece, schema, function)), pieces)
        return _as_pandas(pa.Table.from_batches([b for some in read for b in some], schema))
    if hasattr(data, "lazy") and hasattr(data, "collect"):
        kind = sys.modules["polars"].from_arrow(pa.array([], output_type(function))).dtype
        return data.map_batches(
            lambda frame: _with_outputs(frame, MemorySource(frame), function),
            schema={**data.clear().collect().schema, **dict.fromkeys(function.outputs, kind)},
            predicate_pushdown=False,
            projection_pushdown=False,
            streamable=True,
        )
    return _with_outputs(data, source, function)


def write_rows(dataset: Dataset, function: RowMap, out: str, overwrite: bool) -> None:
    refuse_to_shadow(dataset.names, function)
    if not isinstance(dataset, LocalDataset):
        from shardfit.engines.spark.mapping import write_frame

        write_frame(dataset, function, out, overwrite)
        return seal(open_store(out))
    folder = OutputFolder(Location(out), overwrite)
    with folder.drafting() as draft:
        schema = extended_schema(dataset.source, function)

        def write(numbered: tuple[int, Piece | None]) -> None:
            number, piece = numbered
            path = f"{folder.root}/{draft}/part-{number:07d}.parquet"
            with pq.ParquetWriter(path, schema, filesystem=folder.filesystem) as writer:
                for batch in extended(piece, schema, function) if piece else ():
                    writer.write_batch(batch)

        in_threads(write, list(enumerate(dataset.source.pieces(dataset.names))) or [(0, None)])


def refuse_to_shadow(names: Iterable[str], function: RowMap) -> None:
    # Spark, which may read the result later, does not tell names apart by case.
    outputs = {name.lower() for name in function.outputs}
    for name in names:
        if name.lower() in outputs:
            raise DataError(
                f"The data already has a column `{name}`. Drop it, or give the new one another "
                "name with `column` (`--column`)."
            )


def extended(piece: Piece, schema: pa.Schema, function: RowMap) -> Iterator[pa.RecordBatch]:
    """The batches of a piece that reads every column, with the outputs added."""
    for batch in until_stopped(piece.batches(batch_rows(len(schema)))):
        outputs = function(columns_of_batch(batch), batch.num_rows)
        # Readers encode text and keep each file's widths, but one result needs one schema.
        pairs = zip([*batch.columns, *as_arrays(function, outputs)], schema.types, strict=True)
        yield pa.RecordBatch.from_arrays([v.cast(kind) for v, kind in pairs], schema=schema)


def _as_pandas(table: pa.Table) -> Any:
    """pandas makes floats of integers with gaps, which would spoil long IDs."""
    import pandas as pd

    frame = table.to_pandas()
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    for name, values in zip(table.column_names, table.columns, strict=True):
        if values.type in nullable and values.null_count and frame[name].abs().max() >= 2**53:
            frame[name] = values.to_pandas(types_mapper=nullable.get)
    return frame


def _with_outputs(frame: Any, source: MemorySource, function: RowMap) -> Any:
    rows, least = batch_rows(len(function.columns)), getattr(function, "least_rows", 0)

    def compute(pieces: Sequence[TablePiece]) -> list[Array]:
        table = pa.concat_tables([piece.table for piece in pieces])
        batches = table.combine_chunks().to_batches() if least > rows else table.to_batches(rows)
        return [function(columns_of_batch(b), len(b)) for b in until_stopped(filter(len, batches))]

    if function.columns:
        pieces, count = source.pieces(function.columns), 1 + least // PIECE_ROWS
        runs = [pieces[at : at + count] for at in range(0, len(pieces), count)]
        parts = [part for some in in_threads(compute, runs) for part in some]
    else:
        parts = [function({}, len(frame))]
    values = np.concatenate(parts, axis=1) if parts else np.empty((len(function.outputs), 0))
    outputs = dict(zip(function.outputs, values, strict=True))
    if isinstance(frame, pa.Table | pa.RecordBatch):
        fields = [*frame.schema, *(pa.field(name, output_type(function)) for name in outputs)]
        schema = pa.schema(fields, frame.schema.metadata)
        return type(frame).from_arrays(
            [*frame.columns, *as_arrays(function, values)], schema=schema
        )
    if hasattr(frame, "with_columns"):
        arrays = zip(outputs, as_arrays(function, values), strict=True)
        return frame.with_columns([sys.modules["polars"].Series(n, v) for n, v in arrays])
    if labels_of(function) is not None:
        labelled = _as_pandas(pa.table(as_arrays(function, values), names=list(outputs)))
        outputs = {name: labelled[name].array for name in outputs}
    result = frame.copy(deep=False)
    for name, column in outputs.items():
        result[name] = column
    return result
