"""Yin's Figure 3 and Table 1: one-step estimates of the first coefficient, and their intervals."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shardfit.errors import ConvergenceError
from shardfit.estimators.estimate import Estimate
from shardfit.estimators.exact.newton import exact
from shardfit.estimators.few_rounds import curvature
from shardfit.estimators.few_rounds.iterated import published
from shardfit.estimators.few_rounds.one_step import Exchange
from shardfit.estimators.few_rounds.safeguarded import safeguarded
from shardfit.estimators.problem import Problem
from shardfit.scoring.model import critical_value
from shardfit.studies import plots
from shardfit.studies.runner import Cell, Grid, Study, Tables, crossed
from shardfit.studies.summaries import side_by_side
from shardfit.studies.yin_models import SIZES, simulated, truth
from shardfit.studies.yin_table import published_coverage

_KEYS = ["model", "d", "m", "n"]
_Z = critical_value(0.95, np.inf)
_SCATTERED = 300  # Repetitions in a panel.


def _csl_onestep(exchange: Exchange) -> Estimate:
    fits, gradients = exchange.fits, exchange.gradients
    step = curvature.required(curvature.of_lead, fits, gradients) @ gradients.mean
    return fits.estimate(gradients.beta - step)


_ESTIMATORS: dict[str, Callable[[Exchange], Estimate]] = {
    "average": lambda exchange: exchange.fits.estimate(exchange.fits.mean()),
    "csl_onestep": _csl_onestep,
    "mg_onestep": lambda exchange: exchange.estimate(curvature.mg),
    "gm_onestep": lambda exchange: exchange.estimate(curvature.gm),
    "gm_1_round": lambda exchange: published(exchange.fits, curvature.gm, 1),
    "gm": lambda exchange: safeguarded(exchange.fits, curvature.gm),
}
_STYLES = {name: plots.style(place) for place, name in enumerate([*_ESTIMATORS, "exact"])}


def _estimates(problem: Problem) -> dict[str, Estimate]:
    """Without those that fail, as the one-step ones do if the lead has no fit."""
    found = {}
    with contextlib.suppress(ConvergenceError):
        exchange = Exchange.make(problem)
        for name, estimator in _ESTIMATORS.items():
            with contextlib.suppress(ConvergenceError):
                found[name] = estimator(exchange)
    return found


def repeat(cell: Cell, random: np.random.Generator) -> list[dict[str, Any]]:
    with simulated(random, cell["model"], cell["m"], cell["n"], cell["d"], "local") as problem:
        found = _estimates(problem)
        best = exact(problem, found["gm"].beta if "gm" in found else None)
    assert best.pooled is not None
    covariance = np.linalg.inv(best.pooled.information.matrix())
    found["exact"] = replace(best, covariance=covariance)
    rows = []
    for name in _STYLES:
        estimate = found.get(name)
        own = None if estimate is None else estimate.covariance
        rows.append(
            {
                "estimator": name,
                "estimate": np.nan if estimate is None else estimate.beta[0],
                "std_error": np.nan if own is None else np.sqrt(own[0, 0]),
                "exact": best.beta[0],
                "exact_std_error": np.sqrt(covariance[0, 0]),
            }
        )
    return rows


def summarise(runs: pd.DataFrame) -> Tables:
    """An estimator that fails counts as not covering."""
    miss = (runs["estimate"] - runs["d"].map(lambda d: truth(d)[0])).abs()
    scored = runs.assign(
        coverage=100.0 * (miss <= _Z * runs["std_error"].fillna(runs["exact_std_error"])),
        pooled_coverage=100.0 * (miss <= _Z * runs["exact_std_error"]),
        gap=(runs["estimate"] - runs["exact"]).abs() / runs["exact_std_error"],
        failed=runs["estimate"].isna(),
    )
    table = (
        scored.groupby([*_KEYS, "estimator"], sort=False)
        .agg(
            coverage=("coverage", "mean"),
            simulation_error=("coverage", "sem"),
            pooled_coverage=("pooled_coverage", "mean"),
            median_gap=("gap", "median"),
            failed=("failed", "sum"),
        )
        .reset_index()
    )
    cells = table[[*_KEYS, "estimator"]].to_dict("records")
    table["paper"] = [published_coverage(**cell) for cell in cells]
    # Judged by the error that the paper's rate would have, and by the paper's rounding.
    noise = np.sqrt(table["paper"] * (100 - table["paper"]) / runs["repetition"].nunique())
    table["differs"] = (table["coverage"] - table["paper"]).abs() > 2 * noise + 0.5
    shown = table.assign(text=[_in_words(row) for row in table.itertuples()])
    return {"table": side_by_side(shown, _KEYS, "estimator", "text"), "rates": table}


def _in_words(row: Any) -> str:
    ours = f"{row.coverage:.0f}+-{row.simulation_error:.0f}"
    return ours if np.isnan(row.paper) else f"{ours} ({row.paper:.0f}){'*' if row.differs else ' '}"


def plot(tables: Tables) -> dict[str, Any]:
    rates = tables["rates"][~tables["rates"]["estimator"].isin(["average", "csl_onestep"])]
    paper = rates.dropna(subset="paper")
    looks = {
        f"{name} (paper)": {**_STYLES[name], "linestyle": "--", "fillstyle": "none"}
        for name in paper["estimator"].unique()
    }
    paper = paper.assign(
        estimator=paper["estimator"] + " (paper)", coverage=paper["paper"], simulation_error=0.0
    )
    figures = {
        f"rates_d{d}": plots.lines(
            part,
            x="n",
            y="coverage",
            error="simulation_error",
            series="estimator",
            row="m",
            column="model",
            target=95,
            styles={**_STYLES, **looks},
            title=f"Coverage of 95% intervals for the first coefficient (d = {d})",
            x_label="rows in each center, n",
            y_label="per cent",
        )
        for d, part in pd.concat([rates, paper]).groupby("d")
    }
    return {**figures, "estimates": _against_exact(tables["runs"])}


def _against_exact(runs: pd.DataFrame) -> Any:
    runs = runs[(runs["model"] == 1) & (runs["repetition"] < _SCATTERED)]
    runs = runs[runs["d"] == runs["d"].max()]
    title = f"One-shot estimates against the exact fit (Model 1, d = {runs['d'].max()})"
    figure, filled = plots.panels(runs, title, "m", "n", share=False)
    for axes, part in filled:
        for name in ("csl_onestep", "average", "mg_onestep", "gm_onestep"):
            points = part[part["estimator"] == name]
            look = {**_STYLES[name], "markersize": 2.5, "linestyle": "", "alpha": 0.7}
            axes.plot(points["exact"], points["estimate"], label=name, **look)
        low, high = part["exact"].min(), part["exact"].max()
        axes.plot([low, high], [low, high], color="grey", linewidth=0.8)
        axes.set_ylim(2 * low - high, 2 * high - low)
    return plots.finish(figure, "exact first coefficient", "estimate (far outliers not shown)")


STUDY = Study(
    quick=Grid(crossed(model=(1, 2, 3), d=(2,), m=(100,), n=(100, 400)), 80),
    full=Grid(crossed(model=(1, 2, 3), d=(2, 4), m=(*SIZES, 1600), n=(*SIZES, 1600)), 10_000),
    repeat=repeat,
    summarise=summarise,
    plot=plot,
    remark="Per cent coverage +- its simulation error, and in brackets the paper's Table 1.\n"
    "* marks a difference beyond simulation error: Theorem 3.2, as printed, covers less often\n"
    "than the paper reports, most of all for Poisson and small n. The mg and gm intervals use\n"
    "Corollary 3.1; average and csl_onestep borrow the exact fit's standard error.",
)
