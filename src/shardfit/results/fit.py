"""The result of `shardfit.fit`."""

import os
from dataclasses import dataclass
from typing import Any

import pandas as pd

from shardfit.engines.mapping import map_rows
from shardfit.engines.sources.csv_options import CsvOptions
from shardfit.inference.fitted import FittedModel
from shardfit.inference.new_rows import explanatory, open_checked
from shardfit.inference.prediction import Predictor
from shardfit.results import storage
from shardfit.results.stats import Stats
from shardfit.results.summary import Summary, summarise


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model and its tables. It holds no rows of data."""

    coefficients: pd.DataFrame
    covariance: pd.DataFrame
    stats: Stats
    aliased: list[str]
    separated: list[str]
    rounds: pd.DataFrame
    centers: pd.DataFrame
    tables: dict[str, pd.DataFrame]  # Any that are particular to the method.
    notes: list[str]
    cautions: list[str]  # What the fit warned of.
    model: FittedModel

    def summary(self) -> Summary:
        """The printed table, which a notebook shows as HTML."""
        return summarise(self)

    def predict(
        self,
        data: Any,
        type: str = "response",
        interval: bool = False,
        level: float = 0.95,
        unseen: str = "error",
        column: str = "prediction",
        *,
        engine: str | None = None,
        csv: CsvOptions | None = None,
    ) -> Any:
        """The same kind of frame with `column` added; lazy if the frame is.

        type: "response" for the mean, or "link" for the linear predictor.
        interval: also add `{column}_low` and `{column}_high`, a confidence interval for it.
        unseen: "error" or "null", for a level that the model was not fitted with.
        A path gives a Spark DataFrame under Spark, and otherwise a pandas one.
        """
        predictor = Predictor.of(self.model, type, interval, level, unseen, column)
        dataset = open_checked(data, explanatory(self.model.design), engine, csv)
        return map_rows(data, dataset, predictor)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the tables as Parquet, and then the manifest that makes them a model."""
        storage.save(self, folder, overwrite)

    def __repr__(self) -> str:
        formula, family = self.model.design.formula.text, self.model.family.description
        return f"<shardfit.Fit {formula!r}, {family}, {self.stats.nobs:,} rows>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def load(folder: str | os.PathLike[str]) -> Fit:
    """Open a saved model. Nothing in it is run as code."""
    return Fit(**storage.load(folder))
