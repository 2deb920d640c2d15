"""Averages over repetitions, with their simulation errors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def medians(runs: pd.DataFrame, by: Sequence[str], column: str) -> pd.DataFrame:
    """The median, its standard error from the order statistics around it, and the mean."""

    def median_error(values: pd.Series) -> float:
        margin = 0.5 / np.sqrt(max(1, values.count()))
        low, high = values.quantile([0.5 - margin, 0.5 + margin])
        return float(high - low) / 2

    grouped = runs.groupby(list(by), sort=False)[column]
    return grouped.agg(median="median", median_error=median_error, mean="mean").reset_index()


def side_by_side(table: pd.DataFrame, by: Sequence[str], across: str, value: str) -> pd.DataFrame:
    """One column for each value of `across`, in their order of appearance."""
    wide = table.pivot(index=list(by), columns=across, values=value)
    return wide[table[across].unique()].rename_axis(columns=None).reset_index()
