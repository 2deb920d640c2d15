"""Pearson residuals against fitted means: some rows, and the mean and spread of them all."""

import numpy as np
from matplotlib import ticker

from shardfit.inference.diagnostics import equal_shares
from shardfit.protocol.requests.residuals import SAMPLED, ResidualSummary
from shardfit.report.drawing import BLUE, GREY, ORANGE, Plot, new_figure
from shardfit.results.record import FitRecord

_BINS = (4, 30)  # Fewest and most. Between them, the root of the rows balances noise and detail.
_SKEWED = 30.0  # Means that range over more than this factor get a log scale.


def residuals(fit: FitRecord, summary: ResidualSummary) -> Plot:
    cells = summary.histogram.cells()[2:]
    total = cells[0].sum()
    starts = equal_shares(cells[0], np.clip(total**0.5 // 2, *_BINS))
    rows, *sums = np.add.reduceat(cells, starts, axis=1)
    fitted, mean, square = (each / rows for each in sums[:3])
    is_likelihood = fit.model.family.is_likelihood
    usual = np.sqrt(fit.stats.dispersion if is_likelihood else square @ rows / total)

    figure, (some, means, spreads) = new_figure(11, 3.6, 3)
    shown = summary.sample.shape[1]
    size, opacity = (3.5, 0.7) if shown < 500 else (2.5, 0.3)
    some.plot(*summary.sample[1:], "o", color=BLUE, markersize=size, alpha=opacity, mew=0)
    is_sample = shown >= SAMPLED
    if is_sample:
        some.plot(*summary.largest[1:], "o", color=ORANGE, markersize=3, mew=0)
    title = f"{shown:,} random rows, and the largest" if is_sample else "Each row"
    some.set_title(title, fontsize=10)
    some.set_ylabel("Pearson residual")

    margin = 1.96 * usual / np.sqrt(rows)
    means.fill_between(fitted, -margin, margin, color=GREY, alpha=0.25, linewidth=0)
    means.plot(fitted, mean, "o", color=BLUE, markersize=4.5)
    means.set_title(f"Mean in {len(rows)} bins, and the 95% range", fontsize=10)

    spreads.axhline(usual, color=GREY, linewidth=1)
    spreads.plot(fitted, np.sqrt(square), "o", color=BLUE, markersize=4.5)
    spreads.set_ylim(0, 1.15 * np.fmax(usual, np.sqrt(square.max())) or 1)
    spreads.set_title("Spread, and its expected level", fontsize=10)
    means.set_ylabel("Mean")
    spreads.set_ylabel("Root mean square")
    for axes in (some, means, spreads):
        axes.set_xlabel("Fitted mean")
        if fit.model.family.link.unit_scale and fitted.max() > _SKEWED * fitted.min() > 0:
            axes.set_xscale("log")
        else:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
    for axes in (some, means):
        axes.axhline(0, color=GREY, linewidth=1)
    return figure
