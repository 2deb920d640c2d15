"""The result of `shardfit.fit`."""

import os
from dataclasses import dataclass

import pandas as pd

from shardfit.inference.fitted import FittedModel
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
