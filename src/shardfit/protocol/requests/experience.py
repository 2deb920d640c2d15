"""Exposure, and what was observed and predicted on it, by level or by value."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardfit.design.block import batch_rows
from shardfit.design.census import Census
from shardfit.design.design import Design
from shardfit.design.inputs import Inputs
from shardfit.design.layout import Layout
from shardfit.design.reader import Reader, columns_of_batch
from shardfit.errors import LimitError
from shardfit.families.links import quiet
from shardfit.formula.expressions import evaluate_numbers, keys_of
from shardfit.formula.formula import Variable
from shardfit.formula.recoding import Key
from shardfit.limits import MAX_RATING_CELLS
from shardfit.numerics import Array
from shardfit.protocol.codec import plain_data
from shardfit.protocol.request import ColumnRequest, Disclosure, Replies, Sums
from shardfit.protocol.requests.diagnostics import ScoreCells, exposure_of


@plain_data
@dataclass
class LevelSums:
    """`CELL_SUMS` for each combination of levels that has rows."""

    name: str
    sums: dict[Key, Array]

    def __iadd__(self, other: "LevelSums") -> "LevelSums":
        for key, sums in other.sums.items():
            self.sums[key] = self.sums.get(key, 0.0) + sums
        if len(self.sums) > MAX_RATING_CELLS:
            raise LimitError(
                f"`{self.name}` has more than {MAX_RATING_CELLS:,} values, too many for a table. "
                "Band it with `cut`, pool it with `lump`, or choose other `terms`."
            )
        return self


@dataclass
class ExperienceSums(Sums):
    census: Census
    by_name: Replies  # LevelSums or ScoreCells.


@dataclass(frozen=True, eq=False)
class Experience(ColumnRequest[ExperienceSums]):
    inputs: Inputs  # Numbered, so that a block tells which rows it kept.
    design: Design
    beta: Array
    directions: tuple[Array, ...]
    rates: bool  # Whether the offset is the log of an exposure.
    crossings: dict[str, tuple[Variable, ...]]  # Summed by their levels.
    numbers: dict[str, Variable]  # Summed in narrow ranges.
    label = "experience"
    discloses = Disclosure.SINGLE_VALUES

    @property
    def variables(self) -> tuple[Variable, ...]:
        crossed = (variable for some in self.crossings.values() for variable in some)
        return (*self.inputs.variables, *crossed, *self.numbers.values())

    def expected_bytes(self, layout: Layout | None) -> int:
        return (len(self.numbers) << 19) + 100 * len(self.beta)

    def of_columns(self, columns: Mapping[str, pa.Array]) -> ExperienceSums:
        levels = {name: LevelSums(name, {}) for name in self.crossings}
        ranges = {name: ScoreCells() for name in self.numbers}
        total = ExperienceSums(Census(), Replies({**levels, **ranges}))
        batch = pa.RecordBatch.from_pydict(dict(columns))
        step = batch_rows(len(self.design.layout.dense_columns))
        for start in range(0, batch.num_rows, step):
            self._add(total, batch.slice(start, step))
        return total

    @quiet
    def _add(self, total: ExperienceSums, batch: pa.RecordBatch) -> None:
        block = Reader(self.inputs, self.design)(batch)
        assert block.census is not None
        total.census += block.census
        columns, states, kept = columns_of_batch(batch), self.design.states, block.vectors["row"]
        family, ones = self.inputs.family, np.ones(len(block))
        mean = family.link.mean(block.limiting(block.eta(self.beta), self.directions))
        amounts = (exposure_of(block) if self.rates else ones, block.y, mean, family.variance(mean))
        sums = np.vstack([ones * block.repeats, *map(block.weighted, amounts)])
        for name, variables in self.crossings.items():
            places, keys = (
                keys_of(variables, columns, states)
                if variables
                else (np.zeros(len(batch), int), [()])
            )
            cells = np.column_stack([np.bincount(places[kept], row, len(keys)) for row in sums])
            found = {keys[at]: cells[at] for at in np.flatnonzero(cells[:, 0]).tolist()}
            total.by_name[name] += LevelSums(name, found)
        for name, variable in self.numbers.items():
            values = evaluate_numbers(variable.expression, columns, states)[kept]
            values[~np.isfinite(values)] = np.inf  # One cell, after all the others.
            total.by_name[name] += ScoreCells([np.vstack([values, values, sums])])
