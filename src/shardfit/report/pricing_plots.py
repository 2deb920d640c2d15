"""One-way and lift plots."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from shardfit.errors import LimitError, OptionError
from shardfit.report.diagnostics import Diagnostics
from shardfit.report.drawing import AS_TEXT, BLUE, GREY, ORANGE, Plot, new_figure, short_label

_MOST_PANELS = 24
_MOST_LEVELS = 30
_LETTERS_ACROSS = 48  # More than this under a panel, and the labels must slant.


def one_way(table: pd.DataFrame, scale: str) -> Plot:
    """`scale` is "rate" or "mean"."""
    groups = table.groupby("variable", sort=False)
    if (count := groups.ngroups) > _MOST_PANELS:
        raise LimitError(
            f"{count:,} panels are past the limit of {_MOST_PANELS}. Name fewer terms."
        )
    figure, panels = new_figure(9, 0.4 + 3.1 * -(-count // 2), count, across=2)
    for axes, (name, rows) in zip(panels, groups, strict=True):
        title = short_label(name)
        if len(rows) > _MOST_LEVELS:
            title += f"\nthe {_MOST_LEVELS} largest of {len(rows):,} levels"
            rows = rows.nlargest(_MOST_LEVELS, "exposure").sort_index()
        labels = [short_label(level, 24) for level in rows["level"]]
        slant = {"rotation": 45 if len(rows) < 20 else 90, "ha": "right", "va": "center"}
        is_crowded = len(labels) * (max(map(len, labels)) + 1) > _LETTERS_ACROSS
        style: dict[str, Any] = {**slant, "rotation_mode": "anchor"} if is_crowded else {}
        axes.set_xticks(range(len(rows)), labels, fontsize=8, **style, **AS_TEXT)
        axes.set_title(title, fontsize=10, **AS_TEXT)
        _observed_and_predicted(axes, rows, scale)
        bars = _exposure_bars(axes, rows["exposure"], scale)
    handles = [*axes.get_legend_handles_labels()[0], *bars.containers]
    figure.legend(handles=handles, frameon=False, fontsize=9, ncols=3, loc="upper center")
    figure.get_layout_engine().set(rect=(0, 0, 1, 1 - 0.35 / figure.get_figheight()))  # type: ignore[union-attr, call-arg]
    return figure


def _observed_and_predicted(axes: Axes, rows: pd.DataFrame, scale: str) -> None:
    places, margin = np.arange(len(rows)), 1.96 * rows["std_error"]
    label = "predicted" + ", with the 95% range of chance" * bool(margin.notna().any())
    axes.plot(places, rows["observed"], "o", color=ORANGE, markersize=5, label="observed", zorder=4)
    axes.plot(places, rows["predicted"], "_-", color=BLUE, linewidth=1.4, label=label)
    low, high = axes.get_ylim()  # A thin level's wide range must not flatten the others.
    axes.vlines(places, rows["predicted"] - margin, rows["predicted"] + margin, BLUE, alpha=0.4)
    floor = 0 if min(rows["observed"].min(), rows["predicted"].min()) >= 0 else low
    axes.set(ylim=(floor, high + (high - floor) / 6), ylabel=scale.capitalize())


def _exposure_bars(axes: Axes, exposure: pd.Series, scale: str) -> Axes:
    bars, name = axes.twinx(), "exposure" if scale == "rate" else "weight"
    bars.bar(range(len(exposure)), exposure, 0.8, color="#dbe4ec", label=f"{name} (right axis)")
    bars.set_ylim(0, 3 * exposure.max())
    bars.set_yticks([tick for tick in bars.get_yticks() if tick <= 1.5 * exposure.max()])
    bars.yaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    bars.tick_params(colors=GREY, labelsize=8)
    bars.spines[:].set_visible(False)
    axes.set_zorder(bars.get_zorder() + 1)
    axes.patch.set_visible(False)
    axes.grid(False)
    return bars


def lift(diagnostics: Diagnostics) -> Plot:
    if (curve := diagnostics.lorenz) is None:
        raise OptionError(
            "Lift needs one response that is never negative, and not always 0. See the "
            "calibration plot."
        )
    scale, size = ("rate", "exposure") if diagnostics.scale == "rate" else ("mean", "weight")
    figure, (left, right) = new_figure(9, 3.8, 2)
    table = diagnostics.calibration
    _observed_and_predicted(left, table, scale)
    left.set_xticks(range(len(table)), table["bin"])
    left.locator_params(axis="x", nbins=12)
    left.set_xlabel(f"Bins of equal {size}, from low to high predictions")
    left.legend(frameon=False, fontsize=9, loc="lower right", bbox_to_anchor=(1, 0.98))
    right.plot([0, 1], [0, 1], color=GREY, linewidth=1, label="no model")
    label = f"this model: Gini {diagnostics.gini:.3f}"
    right.plot(curve["exposure"], curve["observed"], color=BLUE, label=label)
    right.set(xlabel=f"Share of {size}, lowest predictions first", ylabel="Share of the response")
    right.legend(frameon=False, fontsize=9)
    return figure
