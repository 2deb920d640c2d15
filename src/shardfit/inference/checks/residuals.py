"""Each row's residual, leverage and Cook's distance, as R defines them."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shardfit.design.block import Block
from shardfit.design.leverage import Pull, is_exact_fit, products
from shardfit.design.likelihood import Likelihood
from shardfit.design.reader import Reader, Stretch
from shardfit.errors import ConvergenceError, DataError, OptionError
from shardfit.formula.formula import columns_used
from shardfit.inference.checks.rows import OwnRows, require_row_likelihood
from shardfit.inference.diagnostics import inputs_of, vet_new_rows
from shardfit.numerics import Array
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.engine import Engine
from shardfit.protocol.ledger import Ledger
from shardfit.protocol.requests.residuals import ResidualPattern, ResidualSummary, residuals_of
from shardfit.results.record import FitRecord
from shardfit.scoring.model import FittedModel
from shardfit.scoring.new_rows import (
    UNSEEN_REMEDY,
    Columns,
    checked_blanks,
    refuse_new_levels,
    slices_of,
)

RESIDUAL_TYPES = ("deviance", "pearson", "response", "working")


@dataclass(frozen=True, eq=False)
class _OfFittedRows:
    """A `RowMap` that reads rows as a fit does. Those that a fit would leave out get nulls."""

    model: FittedModel
    outputs: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        return columns_used(inputs_of(self.model).variables)

    def __call__(self, columns: Columns, rows: int) -> Array:
        inputs, design = replace(inputs_of(self.model), numbered=True), self.model.design
        columns = checked_blanks({name: columns[name] for name in self.columns}, inputs.variables)
        refuse_new_levels(design, columns, UNSEEN_REMEDY)
        results, start = np.full((len(self.outputs), rows), np.nan), 0
        for some, count in slices_of(columns, rows, design):
            batch = pa.RecordBatch.from_pydict(dict(some))
            block = Reader(inputs, design)(batch, [Stretch(0, start, count)])
            assert block.census is not None
            vet_new_rows(self.model, block.census)
            for chunk in block.chunks(2 * len(self.model.family.pairs)):
                self._fill(results, chunk)
            start += count
        return results

    def _fill(self, results: Array, block: Block) -> None:
        raise NotImplementedError


def _bare(model: FittedModel) -> FittedModel:
    """The covariance can be large, and would travel to every task."""
    return replace(model, covariance=np.empty((0, 0)))


@dataclass(frozen=True, eq=False)
class Residuals(_OfFittedRows):
    type: str

    @classmethod
    def of(cls, model: FittedModel, type: str, column: str) -> "Residuals":
        require_row_likelihood(model, "residuals", refits=False)
        if not (isinstance(column, str) and column):
            raise OptionError(f"`column` must be a name for the new column, not {column!r}.")
        if model.family.is_joint and not (model.family.is_categorical and type == "deviance"):
            raise OptionError(
                f"The {model.family.name} model has no single mean, and so no {type} residuals. "
                + 'Use type="deviance".' * model.family.is_categorical
            )
        if not model.family.is_likelihood and type != "response":
            raise OptionError(
                f'A loss that is no likelihood has no {type} residuals. Use type="response".'
            )
        return cls(_bare(model), (column,), type)

    def _fill(self, results: Array, block: Block) -> None:
        model = self.model
        found = residuals_of(block, model.family, model.beta, model.directions, self.type)
        results[0, block.vectors["row"]] = found[1]


@dataclass(frozen=True, eq=False)
class RowInfluence(_OfFittedRows):
    bread: Array
    scale: float  # The rank times the dispersion.

    @staticmethod
    def check(fit: FitRecord) -> None:
        require_row_likelihood(fit.model, "leverages")
        if not fit.model.family.is_likelihood:
            raise OptionError("A loss that is no likelihood gives no leverages. Use `residuals`.")
        if fit.stats.on_edge or np.isnan(fit.model.covariance.diagonal()).all():
            raise OptionError(
                "A fit that is on the edge of its family's range, has an ElasticNet penalty or has "
                "no spare rows gives no leverages. Use the default link and no such penalty."
            )

    @classmethod
    def of(cls, fit: FitRecord, rows: OwnRows) -> "RowInfluence":
        if (bread := rows.bread(fit.model)) is None:
            raise ConvergenceError(
                "The information matrix is singular, so there are no leverages. Leave out nearly "
                "collinear terms."
            )
        scale = rows.problem.free.sum() * fit.stats.dispersion
        return cls(_bare(fit.model), ("leverage", "cooks_distance"), bread, scale)

    def _fill(self, results: Array, block: Block) -> None:
        model, likelihood = self.model, Likelihood(self.model.family, block.layout)
        results[:, block.vectors["row"]] = 0.0
        pull = Pull.of(likelihood, block, model.beta, model.directions)
        variances = pull.variances(self.bread)
        leverages, slopes = pull.leverages(variances), pull.inflated(variances, 1.0)
        with np.errstate(all="ignore"):
            distances = (slopes * products(variances, slopes)).sum(axis=1) / self.scale
        sizes = np.trace(leverages, axis1=1, axis2=2)
        if (suspects := np.flatnonzero(is_exact_fit(sizes))).size:
            distances[suspects[is_exact_fit(np.linalg.eigvalsh(leverages[suspects])[:, -1])]] = (
                np.nan
            )
        results[:, pull.block.vectors["row"]] = sizes, distances


def summarise_residuals(model: FittedModel, engine: Engine) -> ResidualSummary:
    """What the plot of residuals shows, from one pass."""
    request = ResidualPattern(model.family, model.beta, model.directions)
    inputs = replace(inputs_of(model), numbered=True)
    centers, replies = RawCenters(engine, inputs, Ledger()).survey(model.design, pattern=request)
    vet_new_rows(model, centers.census)
    summary: ResidualSummary = replies["pattern"]
    if not summary.sample.size:
        raise DataError("No row has a residual to plot. Check the data and any filter.")
    return summary


def require_one_mean(model: FittedModel) -> None:
    require_row_likelihood(model, "residuals", refits=False)
    if model.family.is_joint:
        raise OptionError(
            f"The {model.family.name} model has no single mean to plot residuals against. Use "
            "`residuals` and `influence` to find the rows that it fits worst."
        )
