"""Survival curves of a Cox model."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from shardfit.errors import DataError
from shardfit.numerics import Array
from shardfit.report.drawing import Plot, new_figure, short_label
from shardfit.scoring.model import FittedModel
from shardfit.scoring.prediction import Predictor
from shardfit.scoring.survival import LogHazards, as_given, baseline_of, strata_table

MOST_CURVES = 12
_MOST_STEPS = 500  # More than a figure can show.
_COLORS = 10  # In matplotlib's cycle.


def survival(model: FittedModel, rows: Mapping[str, pa.Array] | None = None) -> Plot:
    """A curve for each row; without rows, for each of the strata with the most event times."""
    strata, event_times, _ = baseline_of(model)
    times = np.unique(event_times)
    times = times[np.linspace(0, len(times) - 1, min(len(times), _MOST_STEPS)).round().astype(int)]
    hazards = LogHazards.at(model, times)
    if rows is None:
        counts = pd.Series(strata).value_counts()
        shown = np.sort(counts.index[:MOST_CURVES])
        # The design's columns are centred, so its intercept is the predictor of a typical row.
        curves = hazards.survival(np.full(len(shown), model.beta[0]), shown)
        table, title = strata_table(model, shown), "At typical numbers and reference levels"
        title += f"; {len(shown)} of {len(counts):,} strata" * (len(shown) < len(counts))
    else:
        table, title = pa.table(rows).to_pandas(), ""
        predictor = Predictor(model, ("",) * len(times), "survival", None, "error", hazards)
        curves = predictor(rows, len(table))
        if (gaps := np.isnan(curves[0])).any():
            raise DataError(
                f"Row {gaps.argmax() + 1} has no survival curve: it lacks a value, or its "
                "crossing of strata had no event. Leave it out."
            )
    return _draw(model, times, curves.T, table, title)


def _draw(model: FittedModel, times: Array, curves: Array, table: pd.DataFrame, title: str) -> Plot:
    figure, (axes,) = new_figure(9, 4)
    is_dated = as_given(model, times) is not times
    steps = as_given(model, np.append(times[0] if is_dated else min(times[0], 0.0), times))
    table = table.loc[:, (table.nunique() > 1) | (len(table) == 1)]
    for at, curve in enumerate(curves):
        style = "-" if at < _COLORS else "--"
        axes.step(steps, np.append(1.0, curve), style, where="post", linewidth=1.5)
    if len(table.columns):
        names = [", ".join(map(_setting, row.items())) for row in table.to_dict("records")]
        legend = axes.legend(
            axes.lines, names, frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1)
        )
        for text in legend.get_texts():
            text.set(text=short_label(text.get_text()), parse_math=False, usetex=False)
    axes.set(ylim=(0, 1.02), ylabel="Chance of no event so far")
    axes.set_xlabel(
        short_label(model.design.formula.times[-1].name), parse_math=False, usetex=False
    )
    axes.set_title(title, fontsize=10, loc="left")
    return figure


def _setting(item: tuple[object, object]) -> str:
    name, value = item
    return f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}"
