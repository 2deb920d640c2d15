"""Calibration, AUC and Gini, from one pass over the rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shardfit.design.census import Census
from shardfit.design.inputs import Inputs
from shardfit.design.vetting import describe_dropped, vet
from shardfit.errors import OptionError
from shardfit.families import Family
from shardfit.numerics import Array
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.engine import Engine
from shardfit.protocol.ledger import Ledger
from shardfit.protocol.requests.diagnostics import Diagnose
from shardfit.results.record import FitRecord
from shardfit.scoring.model import FittedModel
from shardfit.scoring.new_rows import UNSEEN_REMEDY, unseen_error

_CURVE_POINTS = 100


def inputs_of(model: FittedModel) -> Inputs:
    design = model.design
    return Inputs(design.formula, model.family, design.states, model.weights, model.frequency)


def has_exposure(model: FittedModel) -> bool:
    """Whether the offset multiplies the mean, so that the other terms describe a rate."""
    family = model.family
    return (
        bool(model.design.formula.offsets) and family.link.name == "log" and not family.is_binomial
    )


def no_diagnostics(model: FittedModel) -> str | None:
    """Why the model predicts nothing to set beside the response, if it does not."""
    if model.family.is_survival:
        return "A Cox model predicts no mean. See its concordance and test of proportional hazards."
    if model.family.is_joint and not model.family.is_categorical:
        return "A loss of several predictors predicts no mean, so it has no calibration."
    return None


def diagnose(fit: FitRecord, engine: Engine, bins: int, unseen: str = "error") -> dict[str, Any]:
    """The fields of `Diagnostics`."""
    model, family, stats = fit.model, fit.model.family, fit.stats
    if cause := no_diagnostics(model):
        raise OptionError(cause)
    request = Diagnose(family, model.beta, model.directions, has_exposure(model))
    raw = RawCenters(engine, replace(inputs_of(model), unseen=unseen), Ledger())
    centers, replies = raw.survey(model.design, agreement=request)
    census = centers.census
    check_new_rows(model, census)
    agreement = replies["agreement"]
    cells = agreement.histogram.cells()
    rows, _, observed, predicted, _ = cells[2:].sum(axis=1).tolist()
    area, error = auc(cells) if family.is_binomial else (None, None)
    # Fitting uses up degrees of freedom only in the rows that were fitted.
    fitted = rows == stats.nobs and math.isclose(agreement.deviance, stats.deviance, rel_tol=1e-6)
    df = (stats.df_residual if fitted else rows) or math.nan
    counts = family.is_count or len(model.design.formula.response) > 1
    dispersion = stats.dispersion if family.is_likelihood else math.nan
    return {
        "nobs": int(centers.roster.rows.sum()) if family.is_categorical else round(rows),
        "dropped": int(census.dropped),
        "deviance": float(agreement.deviance),
        "observed": observed / float(agreement.weight),
        "predicted": predicted / float(agreement.weight),
        "auc": area,
        "auc_error": error,
        "overdispersion": agreement.pearson / df if counts else None,
        "calibration": pd.DataFrame(calibration(cells, bins, dispersion)),
        "scale": "outcome" if family.is_categorical else "rate" if has_exposure(model) else "mean",
        "notes": tuple(describe_dropped(census)),
        **lift(cells, family),
    }


def vet_new_rows(model: FittedModel, census: Census, remedy: str = UNSEEN_REMEDY) -> None:
    """Only these of a fit's checks apply: new rows may well have a single level of a factor."""
    if census.faults:
        vet(inputs_of(model), census)
    for name, levels in census.levels.items():
        if unseen := levels.difference(model.design.levels[name]):
            raise unseen_error(name, unseen, remedy)


def check_new_rows(model: FittedModel, census: Census) -> None:
    """There must be some, too."""
    if not census.stored_rows:
        vet(inputs_of(model), census)
    vet_new_rows(model, census)


def equal_shares(weights: Array, bins: int) -> Array:
    """Where each run of cells starts, if the runs are to have about equal weight."""
    shares = weights / weights.sum()
    return np.flatnonzero(np.diff(np.floor((np.cumsum(shares) - shares / 2) * bins), prepend=-1))


def lift(cells: Array, family: Family) -> dict[str, Any]:
    """The Lorenz curve of the response over exposure, lowest predictions first, and its Gini.

    That is twice the area between the curve and the diagonal. For a binomial it is scaled, as is
    usual, so that a perfect ranking has 1.
    """
    exposure, observed = cells[3:5]
    is_amount = family.link.name == "log" or family.invalid_responses(np.array([-1.0])).any()
    if family.is_categorical or not is_amount or not observed.sum() > 0:
        return {}
    shares = np.cumsum(np.c_[[0, 0], cells[3:5]], axis=1) / cells[3:5].sum(axis=1, keepdims=True)
    gini = 1 - exposure @ (shares[1, 1:] + shares[1, :-1]) / exposure.sum()
    points = shares[:, np.append(equal_shares(exposure, _CURVE_POINTS), -1)]
    return {
        "gini": 2 * auc(cells)[0] - 1 if family.is_binomial else float(gini),
        "lorenz": pd.DataFrame(points.T, columns=["exposure", "observed"]),
    }


def calibration(cells: Array, bins: int, dispersion: float) -> dict[str, Any]:
    """Bins of about equal weight, by prediction. Tied predictions stay together."""
    starts = equal_shares(cells[3], bins)
    rows, weight, observed, predicted, variance = np.add.reduceat(cells[2:], starts, axis=1)
    return {
        "bin": np.arange(len(starts)) + 1,
        "rows": rows.round().astype(np.int64),
        "predicted": predicted / weight,
        "observed": observed / weight,
        "std_error": np.sqrt(dispersion * variance.clip(0)) / weight,
    }


def auc(cells: Array) -> tuple[float, float]:
    """The area under the ROC curve, and the most by which it can differ from the exact one.

    Pairs in one cell count a half. That is exact for ties, and off by a half otherwise.
    """
    lowest, highest, _, weight, events = cells[:5]
    others = (weight - events).clip(0)
    pairs = events.sum() * others.sum()
    if not pairs:
        return np.nan, np.nan
    area = events @ (np.cumsum(others) - others / 2)
    return float(area / pairs), float((events * others)[lowest < highest].sum() / 2 / pairs)
