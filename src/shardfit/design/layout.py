"""The columns of the design matrix: their order, their names and how they are stored."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from shardfit.errors import LimitError
from shardfit.formula.columns import Level
from shardfit.formula.contrasts import TREATMENT, contrast_suffixes
from shardfit.formula.expressions import States, column_suffixes
from shardfit.formula.formula import Formula, Product
from shardfit.limits import MAX_COEFFICIENTS
from shardfit.numerics import Array

# Up to this many dummies, a matrix product is cheaper than counting by code.
_DENSE_DUMMIES = 3

Levels = Mapping[str, tuple[Level, ...]]
Cell = frozenset[tuple[str, int]]  # Factors, and which of their levels.
Numbers = tuple[tuple[str, int | None], ...]  # Numeric variables, and which of their columns.


@dataclass(frozen=True, eq=False)
class Group:
    """Columns that hold one product of numbers, each in one cell of some crossed factors.

    A row's cell is its factors' codes in mixed radix, the first varying fastest.
    """

    numbers: Numbers
    factors: tuple[str, ...]
    sizes: tuple[int, ...]
    columns: Array  # The design column of each cell; -1 for cells of a reference level.

    def cells(self) -> Iterator[tuple[int, int]]:
        """Each (cell, column) that the design has."""
        return ((cell, column) for cell, column in enumerate(self.columns.tolist()) if column >= 0)

    def levels_of(self, cell: int) -> Cell:
        levels = []
        for factor, size in zip(self.factors, self.sizes, strict=True):
            cell, level = divmod(cell, size)
            levels.append((factor, level))
        return frozenset(levels)


class Layout:
    """Numbers and small factors are dense rows of a block; larger factors stay codes."""

    def __init__(self, formula: Formula, levels: Levels, states: States) -> None:
        self.formula, self.levels, self.states = formula, levels, states
        self.names: list[str] = []
        self.terms: list[str] = []  # The formula's term for each column.
        self.groups: list[Group] = []
        self.references = {
            v.name: levels[v.name].index(v.reference) if v.reference in levels[v.name] else 0
            for v in formula.predictors
            if v.is_factor
        }
        # Where one of these leaves out a level, it enters as numbers: those of its contrasts.
        self.contrasts = {
            v.name: v.contrasts
            for v in formula.predictors
            if v.contrasts != TREATMENT and any(v.name in p.reduced for p in formula.products)
        }
        suffixes = {
            v.name: column_suffixes(v.expression, states)
            for v in formula.predictors
            if not v.is_factor
        }
        for product in formula.products:
            self._add(product, levels, suffixes)

        self.coded = [g for g in self.groups if (g.columns >= 0).sum() > _DENSE_DUMMIES]
        self.dense = [g for g in self.groups if (g.columns >= 0).sum() <= _DENSE_DUMMIES]
        self.dense_columns = np.array(
            sorted(column for group in self.dense for _, column in group.cells()), dtype=np.intp
        )
        self.dense_row = {column: row for row, column in enumerate(self.dense_columns.tolist())}
        # For each dense group: every cell, with its column and its row of a block.
        self.dense_places = [
            (g, [(cell, column, self.dense_row[column]) for cell, column in g.cells()])
            for g in self.dense
        ]
        whole = (g.columns for g in self.groups if not g.numbers and (g.columns >= 0).all())
        # Columns that sum to one in every row: the intercept, or all levels of a factor.
        self.constant_columns: Array = next(whole, np.empty(0, np.intp))
        constant = [g for g in self.groups if not g.numbers and not g.factors]
        self.intercept = int(constant[0].columns[0]) if constant else None
        self.factor_groups = [g for g in self.groups if g.factors and not g.numbers]

        chosen = {v.name for v in formula.predictors if v.reference in levels.get(v.name, ())}
        yields = np.zeros(self.width)
        for group in (group for group in self.groups if chosen.intersection(group.factors)):
            for cell, column in group.cells():
                at = group.levels_of(cell)
                yields[column] = any((name, self.references[name]) in at for name in chosen)
        # Of columns that span each other the last is dropped, unless one is a chosen reference.
        self.precedence: Array = np.arange(self.width) + self.width * yields

    @property
    def width(self) -> int:
        return len(self.names)

    def _add(self, product: Product, levels: Levels, suffixes: Mapping[str, list[str]]) -> None:
        options = [self._options(name, product, levels, suffixes) for name in product.variables]
        count = math.prod(map(len, options))
        if self.width + count > MAX_COEFFICIENTS:
            raise LimitError(
                f"The term `{product.term}` takes the model to at least {self.width + count:,} "
                f"coefficients, past the limit of {MAX_COEFFICIENTS:,}. Merge rare levels, leave "
                "terms out, or absorb factors, as in `y ~ x | a^b`."
            )
        contrasted = product.reduced.intersection(self.contrasts)
        factors = tuple(
            name for name in product.variables if name in self.references and name not in contrasted
        )
        sizes = tuple(len(levels[name]) for name in factors)
        groups: dict[Numbers, Group] = {}
        for backwards in itertools.product(*reversed(options)):
            chosen = dict(zip(product.variables, reversed(backwards), strict=True))
            numbers = tuple((name, at) for name, (at, _) in chosen.items() if name not in factors)
            if numbers not in groups:
                groups[numbers] = Group(numbers, factors, sizes, np.full(math.prod(sizes), -1))
            cell = 0
            for name, size in zip(reversed(factors), reversed(sizes), strict=True):
                cell = cell * size + (chosen[name][0] or 0)
            groups[numbers].columns[cell] = self.width
            self.names.append(":".join(label for _, label in chosen.values()) or "Intercept")
            self.terms.append(product.term if chosen else "Intercept")
        self.groups.extend(groups.values())

    def _options(
        self, name: str, product: Product, levels: Levels, suffixes: Mapping[str, list[str]]
    ) -> list[tuple[int | None, str]]:
        """The (index, label) of each column that one variable brings to a product."""
        if name in suffixes:
            return [
                (at if suffix else None, name + suffix) for at, suffix in enumerate(suffixes[name])
            ]
        if name not in product.reduced:
            return [(at, f"{name}[{level}]") for at, level in enumerate(levels[name])]
        if name in self.contrasts:
            ends = contrast_suffixes(self.contrasts[name], levels[name])
            return [(at, name + suffix) for at, suffix in enumerate(ends)]
        reference = self.references[name]
        return [(at, f"{name}[T.{lv}]") for at, lv in enumerate(levels[name]) if at != reference]
