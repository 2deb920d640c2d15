"""Average marginal effects and their gradients in the coefficients, for a batch of rows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from shardfit.design.block import Block
from shardfit.design.design import Design
from shardfit.design.frame import Frame
from shardfit.design.layout import Layout
from shardfit.errors import DataError
from shardfit.families.family import UNMOVED, at_limit
from shardfit.families.links import quiet
from shardfit.formula.columns import Level
from shardfit.formula.formula import Variable
from shardfit.inference.slopes import slope
from shardfit.numerics import Array
from shardfit.protocol.codec import plain_data
from shardfit.protocol.request import ColumnRequest, Disclosure, Sums
from shardfit.scoring.model import FittedModel
from shardfit.scoring.new_rows import UNSEEN_REMEDY, Columns, explanatory, slices_of, usable_rows


@plain_data
@dataclass(frozen=True, eq=False)
class ColumnsOf:
    """Just the design columns that some variables enter, so that changing them is cheap."""

    variables: Sequence[Variable]
    design: Design
    to_formula: sparse.csr_matrix
    paths: Array
    aliased: Array

    @classmethod
    def of(
        cls,
        model: FittedModel,
        to_formula: sparse.csr_matrix,
        variables: Sequence[Variable],
        aliased: Collection[str],
    ) -> "ColumnsOf":
        whole, names = model.design, {variable.name for variable in variables}
        products = tuple(p for p in whole.formula.products if names.intersection(p.variables))
        needed = {name for product in products for name in product.variables}
        formula = replace(
            whole.formula,
            predictors=tuple(v for v in whole.formula.predictors if v.name in needed),
            offsets=tuple(v for v in whole.formula.offsets if v.name in names),
            products=products,
            effects=(),
        )
        levels = {name: known for name, known in whole.levels.items() if name in needed}
        design = Design(formula, whole.states, levels)
        place = {name: at for at, name in enumerate(whole.layout.names)}
        own = to_formula[[place[name] for name in design.layout.names]]
        # Unequal, so that a change in several aliased columns does not cancel.
        is_aliased = np.array([name in aliased for name in design.layout.names], bool)
        marks = is_aliased * np.sqrt(2.0 + np.arange(len(is_aliased)))
        return cls(variables, design, own, own @ paths_of(model), marks)


def paths_of(model: FittedModel) -> Array:
    """The finite coefficients, and then each direction of separation, as columns."""
    return np.column_stack([model.beta, *model.directions])


def _moves(block: Block, paths: Array) -> Array:
    moves = block.times(paths).T
    moves[0] = block.with_offset(moves[0])
    return moves


@dataclass(frozen=True)
class ScoredRows:
    columns: Columns
    frame: Frame
    block: Block
    moves: Array  # Along each of `paths_of`.
    counts: Array


@dataclass
class EffectSums(Sums):
    """For each effect: its sum over rows, and the rows where it meets such a coefficient."""

    rows: float
    values: Array
    gradients: Array
    separated: Array
    aliased: Array


Sum = tuple[float, Array, int, int]


@plain_data
@dataclass(frozen=True)
class Slope:
    """The derivative of the mean in a numeric column."""

    name: str
    terms: Sequence[ColumnsOf]  # For each variable that reads the column.

    @property
    def labels(self) -> list[str]:
        return ["slope"]

    def sums(self, model: FittedModel, rows: ScoredRows) -> Iterator[Sum]:
        link, eta = model.family.link, at_limit(rows.moves[0], rows.moves[1:])
        finite = np.isfinite(eta)
        first, second = (
            np.where(finite, f(eta), 0) * rows.counts for f in (link.slope, link.second)
        )
        rates, gradient, aliased = np.zeros(rows.moves.shape), np.zeros(len(model.beta)), 0
        for terms in self.terms:  # A design column is linear in each of its variables.
            (variable,) = terms.variables
            rate = slope(variable.expression, self.name, rows.columns, model.design.states)
            numbers = {**rows.frame.numbers, variable.name: rate}
            block = terms.design.block(replace(rows.frame, numbers=numbers))
            rates += _moves(block, terms.paths)
            gradient += terms.to_formula.T @ block.transpose_times(first)
            aliased += int(terms.aliased.any())
        gradient += rows.block.transpose_times(second * rates[0])
        separated = np.count_nonzero(np.abs(rates[1:, finite]) > UNMOVED)
        yield first @ rates[0], gradient, int(separated), aliased


@plain_data
@dataclass(frozen=True)
class Change:
    """The mean with every row at a level, less that with every row at the first level."""

    name: str
    terms: ColumnsOf
    levels: Sequence[Level]

    @property
    def labels(self) -> list[str]:
        return [f"{level} - {self.levels[0]}" for level in self.levels[1:]]

    def sums(self, model: FittedModel, rows: ScoredRows) -> Iterator[Sum]:
        link, terms = model.family.link, self.terms
        actual = terms.design.block(rows.frame)
        rest = rows.moves - _moves(actual, terms.paths)

        def at(level: Level) -> tuple[Array, Array, Array, Array]:
            block = terms.design.block(self._all_at(level, rows))
            moves = rest + _moves(block, terms.paths)
            eta = at_limit(moves[0], moves[1:])
            first = np.where(np.isfinite(eta), link.slope(eta), 0) * rows.counts
            own = block.transpose_times(first) - actual.transpose_times(first)
            gradient = rows.block.transpose_times(first) + terms.to_formula.T @ own
            limits = np.where(np.isinf(eta), eta, 0)
            return link.mean(eta), gradient, limits, block.times(terms.aliased)

        base_mean, base_gradient, base_limits, base_aliased = at(self.levels[0])
        for mean, gradient, limits, aliased in map(at, self.levels[1:]):
            yield (
                rows.counts @ (mean - base_mean),
                gradient - base_gradient,
                int(np.count_nonzero(limits != base_limits)),
                int(np.count_nonzero(aliased != base_aliased)),
            )

    def _all_at(self, level: Level, rows: ScoredRows) -> Frame:
        frame, (variable, *others) = rows.frame, self.terms.variables
        if others:  # The column itself changes, and all that is computed from it.
            columns = {**rows.columns, self.name: pa.repeat(level, frame.rows)}
            new = Frame.read(self.terms.variables, columns, frame.rows, self.terms.design.states)
        elif variable.is_factor:
            codes = np.zeros(frame.rows, np.intp)
            new = Frame(frame.rows, {}, {variable.name: codes}, {variable.name: [level]})
        else:
            new = Frame(frame.rows, {variable.name: np.full(frame.rows, float(level))}, {}, {})
        numbers, levels = frame.numbers | new.numbers, frame.levels | new.levels
        return Frame(frame.rows, numbers, frame.codes | new.codes, levels)


@dataclass(frozen=True)
class MarginalEffects(ColumnRequest[EffectSums]):
    """Sums every effect over the complete rows of a batch."""

    model: FittedModel
    effects: Sequence[Slope | Change]
    label = "marginal effects"
    discloses = Disclosure.SUMS

    def expected_bytes(self, layout: Layout | None) -> int:
        return 8 * len(self.model.beta) * sum(len(effect.labels) for effect in self.effects)

    @property
    def variables(self) -> tuple[Variable, ...]:
        counts = [self.model.weights] if self.model.weights and self.model.frequency else []
        return (*explanatory(self.model.design), *counts)

    @quiet
    def of_columns(self, columns: Columns) -> EffectSums:
        count = sum(len(effect.labels) for effect in self.effects)
        values, separated, aliased = np.zeros((3, count))
        total = EffectSums(0.0, values, np.zeros((count, len(self.model.beta))), separated, aliased)
        for rows in self._usable(columns):
            total.rows += rows.counts.sum()
            sums = (each for effect in self.effects for each in effect.sums(self.model, rows))
            for at, parts in enumerate(sums):
                for into, part in zip(
                    (values, total.gradients, separated, aliased), parts, strict=True
                ):
                    into[at] += part
        return total

    def _usable(self, columns: Columns) -> Iterator[ScoredRows]:
        model, design = self.model, self.model.design
        for some, size in slices_of(columns, len(next(iter(columns.values()))), design):
            frame = design.frame(self.variables, some, size)
            counts = np.ones(size)
            if model.weights and model.frequency:
                counts = frame.numbers[model.weights.name]
                if (counts < 0).any():
                    raise DataError(f"`{model.weights.name}` has negative counts. Correct them.")
                frame.numbers[model.weights.name] = np.where(counts == 0, np.nan, counts)
            link = model.family.link
            usable = usable_rows(design, link, frame, UNSEEN_REMEDY)
            kept = np.flatnonzero(usable & ~frame.unexposed(design.formula.offsets, link))
            if len(kept) < size:
                frame, some = frame.take(kept), {name: v.take(kept) for name, v in some.items()}
            if len(kept):
                block = design.block(frame)
                yield ScoredRows(some, frame, block, _moves(block, paths_of(model)), counts[kept])
