"""The rows and columns that lie behind a reply, as matrices for a site to examine in private."""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardfit.design.block import Block
from shardfit.design.design import Design
from shardfit.design.inputs import Inputs
from shardfit.design.layout import Layout
from shardfit.design.likelihood import Likelihood
from shardfit.design.reader import Reader
from shardfit.families import Family
from shardfit.formula.formula import Product
from shardfit.numerics import Array
from shardfit.protocol.codec import plain_data
from shardfit.protocol.engine import TOTAL, Engine, Task
from shardfit.protocol.request import ColumnRequest

_CHUNK_NUMBERS = 1 << 21


@dataclass(frozen=True)
class Examination(ColumnRequest[Any]):
    """Sums a function of batches. It holds code, so no file can ask for it."""

    function: Callable[[pa.RecordBatch], Any]
    width: int  # About how many numbers the function makes of each row.

    def of_columns(self, columns: Mapping[str, pa.Array]) -> Any:
        batch = pa.RecordBatch.from_pydict(dict(columns))
        step = max(self.width, _CHUNK_NUMBERS // self.width)
        starts = range(0, max(1, batch.num_rows), step)
        return functools.reduce(
            operator.iadd, (self.function(batch.slice(s, step)) for s in starts)
        )


def examine(engine: Engine, function: Callable[[pa.RecordBatch], Any], width: int) -> Any:
    return engine.answer(Task(Examination(function, width), None))[TOTAL]


@plain_data
@dataclass(frozen=True, eq=False)
class Footprint:
    """A design's usable rows; or, given directions, those that the directions single out."""

    inputs: Inputs
    design: Design
    directions: tuple[Array, ...] = ()

    @functools.cached_property
    def unfolded(self) -> Design:
        """A column for all that a reply can add up: every cell, the response, offsets, weights."""
        inputs, formula = self.inputs, self.inputs.formula
        variables = {variable.name: variable for variable in inputs.variables}
        others = (*formula.response, *formula.offsets, *filter(None, [inputs.weights]))
        crossed: list[tuple[str, ...]] = [(), *((variable.name,) for variable in others)]
        crossed.append(tuple(variable.name for variable in formula.strata))
        for product in formula.products:
            factors = tuple(name for name in product.variables if variables[name].is_factor)
            numbers = tuple(name for name in product.variables if name not in factors)
            crossed += [factors, numbers, product.variables]
        distinct = {frozenset(names): names for names in crossed}.values()
        products = tuple(Product(":".join(names), names, frozenset()) for names in distinct)
        formula = replace(formula, predictors=tuple(variables.values()), products=products)
        return Design(formula, self.design.states, self.design.levels)

    @property
    def layouts(self) -> list[Layout]:
        """Of the columns of `matrix`."""
        if not self.directions:
            return [self.unfolded.layout, self.design.layout]
        return [self.unfolded.layout] * 2 * (self._family.predictors + len(self._family.scalars))

    @property
    def _family(self) -> Family:
        response = self.inputs.formula.response[0].name
        return self.inputs.family.with_outcomes(self.design.levels.get(response, ()))

    def is_outcome(self, variables: tuple[str, ...]) -> bool:
        """Whether a column of these variables counts events or non-events."""
        family, response = self.inputs.family, self.inputs.formula.response
        has_events = family.is_binomial or family.is_count or family.is_survival
        return (has_events or response[0].is_factor) and any(
            variables == (variable.name,) for variable in response
        )

    def block(self, batch: pa.RecordBatch, unfolded: bool = False) -> Block:
        design = self.unfolded if unfolded else self.design
        return Reader(replace(self.inputs, numbered=True), design, counting=False)(batch)

    def matrix(self, batch: pa.RecordBatch) -> Array:
        """With zeros for the batch's other rows, so that footprints can stand side by side."""
        block, unfolded = self.block(batch), self.block(batch, unfolded=True).matrix()
        if self.directions:
            if self._family.is_categorical:
                likelihood = Likelihood(self._family, block.layout)
                signs = np.sign(likelihood.at_limit(block, self.directions).vectors["limit"].T)
            else:
                signs = block.limit_signs(self.directions)[None]
            own = np.hstack([unfolded * row[:, None] for row in (*signs, *np.abs(signs))])
        else:
            own = np.hstack([unfolded, block.matrix()])
        matrix = np.zeros((batch.num_rows, own.shape[1]))
        matrix[block.vectors["row"]] = np.where(np.isfinite(own), own, 0.0)
        return matrix


def variables_of(layout: Layout) -> list[tuple[str, ...]]:
    """The variables of each column."""
    variables: list[tuple[str, ...]] = [()] * layout.width
    for group in layout.groups:
        for _, column in group.cells():
            variables[column] = (*group.factors, *(name for name, _ in group.numbers))
    return variables
