"""Figures of a fit's coefficients, calibration, rounds and centers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from shardfit.errors import OptionError
from shardfit.inference import wald
from shardfit.report.diagnostics import Diagnostics
from shardfit.report.drawing import (
    AS_TEXT,
    BLUE,
    GREY,
    LONGEST_LABEL,
    ORANGE,
    Plot,
    new_figure,
    short_label,
)
from shardfit.report.selection import (
    local_fits,
    named_terms,
    short_names,
    strongest_terms,
    with_references,
)
from shardfit.results.record import FitRecord

_MOST_TERMS = 40
_MOST_CHOSEN = 200  # Rows of a plot whose terms were named.
_MOST_NAMED = 25  # Centers or rounds that each get a label.
_MOST_PANELS = 8


def _name_rows(axes: Axes, names: Any, longest: int = LONGEST_LABEL) -> None:
    axes.set_yticks(range(len(names)), [short_label(name, longest) for name in names], **AS_TEXT)
    axes.set_ylim(len(names) - 0.4, -0.6)


def coefficients(fit: FitRecord, terms: Sequence[str] | None = None) -> Plot:
    return _forest(fit, terms, "Estimate", f"{fit.model.family.link.name} scale")


def ratios(fit: FitRecord, terms: Sequence[str] | None = None) -> Plot:
    wald.ratios(fit)  # Refuses a link that has none.
    if terms and set(terms) & set(fit.model.family.cut_points):
        raise OptionError("A cut point is no ratio. Plot the coefficients to see it.")
    return _forest(fit, terms, "Ratio", "log scale", as_ratios=True)


def _forest(
    fit: FitRecord, terms: Sequence[str] | None, what: str, scale: str, as_ratios: bool = False
) -> Plot:
    rows = strongest_terms(fit, _MOST_TERMS) if terms is None else named_terms(fit, terms)
    table = fit.coefficients.assign(term=fit.model.names).iloc[rows]
    table = table[np.isfinite(table["estimate"])]
    if table.empty:
        raise OptionError("No term has a finite estimate, so there is nothing to plot.")
    count = len(fit.coefficients) if terms is None else len(table)
    if len(table) > _MOST_CHOSEN:
        table = table.loc[
            table["statistic"].abs().fillna(0).nlargest(_MOST_CHOSEN).index
        ].sort_index()
    shown = len(table)
    table = table.assign(is_reference=False) if terms is None else with_references(fit, table)
    figure, (axes,) = new_figure(9, 0.9 + 0.23 * len(table))
    places, values = np.arange(len(table)), table[["estimate", "conf_low", "conf_high"]]
    estimate, low, high = (np.exp(values.clip(-50, 50)) if as_ratios else values).to_numpy().T
    axes.axvline(int(as_ratios), color=GREY, linewidth=1)
    axes.hlines(places, low, high, color=BLUE, linewidth=1.8)
    axes.plot(estimate, places, "o", color=BLUE, markersize=4.5)
    if (bases := table["is_reference"].to_numpy(bool)).any():
        axes.plot(estimate[bases], places[bases], "o", color=BLUE, markerfacecolor="white")
    if as_ratios:
        _ratio_axis(axes)
    _name_rows(axes, short_names(fit, table["term"]))
    interval = " and 95% interval" * bool(table["conf_low"].notna().any())
    is_cut = count > shown + 1 > _MOST_TERMS
    some = f"; the {shown} strongest of {count:,} terms" * is_cut
    axes.set_xlabel(f"{what}{interval}, {scale}{some}")
    return figure


def _ratio_axis(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    if high < 1000 * low:
        steps = (1, 2, 5) if high > 20 * low else (1, 1.5, 2, 3, 5, 7)
        axes.xaxis.set_major_locator(
            ticker.LogLocator(subs=steps) if high > 3 * low else ticker.MaxNLocator(7)
        )
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axes.minorticks_off()


def calibration(diagnostics: Diagnostics) -> Plot:
    table = diagnostics.calibration
    table = table[np.isfinite(table["predicted"])]
    predicted, observed, margin = table["predicted"], table["observed"], 1.96 * table["std_error"]
    figure, (left, right) = new_figure(9, 3.8, 2)
    left.plot(predicted, predicted, color=GREY, linewidth=1, label="perfect")
    left.plot(predicted, observed, "o", color=BLUE, markersize=5, label="bins")
    if min(predicted.min(), observed.min()) > 0 and predicted.max() > 100 * predicted.min():
        left.set(xscale="log", yscale="log")
    if diagnostics.scale == "rate":
        left.set(xlabel="Predicted rate", ylabel="Observed rate")
    else:
        left.set(xlabel="Mean prediction", ylabel="Mean observed")
    left.legend(frameon=False, fontsize=9)
    if margin.notna().any():
        right.bar(
            table["bin"], 2 * margin, 0.8, -margin, color="#dbe4ec", label="95% range of chance"
        )
        right.legend(frameon=False, fontsize=9, loc="lower right", bbox_to_anchor=(1, 0.98))
    right.axhline(0, color=GREY, linewidth=1)
    right.plot(table["bin"], observed - predicted, "o", color=BLUE, markersize=5)
    right.use_sticky_edges = False
    right.set(xlabel="Bin, from low to high predictions", ylabel="Observed less predicted")
    right.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def convergence(fit: FitRecord) -> Plot:
    rounds = fit.rounds[np.isfinite(fit.rounds["loss"])]
    if len(rounds) < 2:
        raise OptionError("The loss was measured in fewer than two rounds, so it has no curve.")
    excess = rounds["loss"] - rounds["loss"].min()
    figure, (axes,) = new_figure(9, 2.8)
    axes.plot(rounds["round"], excess, "o-", color=BLUE, markersize=4.5, clip_on=False)
    if excess.any():
        floor = 10 ** np.floor(np.log10(excess[excess > 0].min()))
        axes.set_yscale("symlog", linthresh=floor)
        axes.set_ylim(0, 3 * excess.max())
        axes.yaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
    axes.set(xlabel="Round", ylabel="Loss above its lowest")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return figure


def communication(fit: FitRecord) -> Plot:
    rounds, named = fit.rounds, len(fit.rounds) <= _MOST_NAMED
    figure, (axes,) = new_figure(9, 1.3 + 0.3 * len(rounds) if named else 3.2)
    places = np.arange(len(rounds))
    for column, label, color, shift in (
        ("bytes_sent", "to the centers", ORANGE, -0.19),
        ("bytes_received", "from the centers", BLUE, 0.19),
    ):
        if named:
            axes.barh(places + shift, rounds[column], 0.36, color=color, label=label)
        else:
            axes.plot(rounds["round"], rounds[column], ".", color=color, label=label)
    if named:
        _name_rows(axes, rounds["round"].astype(str) + ". " + rounds["request"])
        axes.set_xscale("log")
        axes.set(xlim=(1, None), xlabel="Bytes, over all centers")
    else:
        axes.set(yscale="log", xlabel="Round", ylabel="Bytes, over all centers")
    (axes.xaxis if named else axes.yaxis).set_major_formatter(ticker.EngFormatter("B"))
    axes.minorticks_off()
    figure.legend(frameon=False, fontsize=9, ncols=2, loc="upper right")
    figure.get_layout_engine().set(rect=(0, 0, 1, 1 - 0.3 / figure.get_figheight()))  # type: ignore[union-attr, call-arg]
    return figure


def centers(fit: FitRecord) -> Plot:
    table = fit.centers
    measures: list[tuple[str, pd.Series, float]] = [("rows", table["rows"], np.nan)]
    if "events" in table:
        rate = table["events"] / table["rows"]
        measures.append(("events per row", rate, table["events"].sum() / table["rows"].sum()))
    pooled = dict(zip(fit.model.names, fit.coefficients["estimate"], strict=True))
    for term, column in local_fits(fit, _MOST_PANELS - len(measures)).items():
        measures.append((term, table[column], pooled[term]))
    named, lines = len(table) <= _MOST_NAMED, -(-len(measures) // 4)
    height = 0.8 + 0.22 * len(table) if named else 2.3
    figure, panels = new_figure(9, lines * height, len(measures), sharey=named)
    for axes, (title, values, overall) in zip(panels, measures, strict=True):
        values = values.where(np.isfinite(values))
        if not named:
            _histogram(axes, values.dropna())
        elif axes is panels[0]:
            axes.barh(range(len(table)), values, 0.6, color=BLUE)
        else:
            axes.plot(values, range(len(table)), "o", color=BLUE, markersize=4.5)
        if named:
            _name_rows(axes, table["center"], 24)
        axes.axvline(overall, color=ORANGE, linewidth=1.3)
        axes.set_title(short_label(title, 24), fontsize=10, **AS_TEXT)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(3))
    panels[0].xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    for axes in () if named else panels[::4]:
        axes.set_ylabel("Centers")
    return figure


def _histogram(axes: Axes, values: pd.Series) -> None:
    """The outer bars take the extremes, so that one wild center cannot flatten the rest."""
    if len(values):
        axes.hist(values.clip(*values.quantile([0.01, 0.99])), 30, color=BLUE)
