"""`shardfit.fit`."""

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shardfit.api.argument_order import data_first
from shardfit.api.csv_factors import allowing_labels
from shardfit.api.fitted import Fit
from shardfit.api.options import check_engine, check_options
from shardfit.api.progress import round_bar
from shardfit.choices import ElasticNet, Subsample
from shardfit.control import Control
from shardfit.data.csv.options import CsvOptions
from shardfit.design.inputs import Inputs
from shardfit.engines.base import Subset
from shardfit.engines.choice import open_dataset
from shardfit.engines.prepared import origin_of
from shardfit.errors import ShardfitWarning
from shardfit.estimators.methods import estimate
from shardfit.estimators.problem import Settings
from shardfit.families import Family
from shardfit.inference.conclusion import conclude
from shardfit.inference.tables import assemble
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.engine import Engine
from shardfit.protocol.ledger import Ledger


@data_first
def fit(
    data: Any,
    formula: str,
    *,
    where: str | None = None,
    family: str | Family = "gaussian",
    link: str | None = None,
    weights: str | None = None,
    weight_type: str = "prior",
    offset: str | None = None,
    method: str | Subsample = "exact",
    centers: str | int | None = None,
    rounds: int | None = None,
    penalty: str | ElasticNet | None = None,
    cov_type: str = "model",
    cluster: str | Sequence[str] | None = None,
    engine: str | None = None,
    control: Control | None = None,
    csv: CsvOptions | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Fit a generalised linear model, as R's `glm` would.

    data: paths or URIs (Parquet, CSV, Delta), or a Spark, pandas, Polars, Arrow or Iceberg table.
    formula: such as "late ~ carrier + hour + log(distance)". Add "| worker + firm" to absorb
        effects, or "+ (1 | postcode)" for a random intercept.
    where: which rows to keep, such as "day >= '2026-03-04' & amount < 60".
    family, link: such as "binomial" and "probit"; the default link is R's.
    weights, offset: column names. With weight_type="frequency", weights count repeated rows.
    method: "exact", or one of the estimators that communicate less.
    centers: None for the data's partitions, a column name, or a number of random centers.
    rounds: for "csl", "mg" and "gm", that many published steps; None iterates to convergence.
    penalty: "firth", "flic" (Firth's, with the intercept refitted) or an `ElasticNet`.
    cov_type: "model", "HC0" to "HC3", "local", or "cluster" or "CR3" with `cluster`.
    cluster: a column's name; for "cluster", a list of two gives two-way errors.
    engine: "spark" or "local". By default, Spark for a DataFrame or under a running session.
    control, csv: rarely needed settings, and how to read CSV files.
    seed: for anything random.
    progress: whether to show a bar; by default, on terminals and in notebooks.
    """
    options = check_options(locals())
    settings = options.settings
    dataset = open_dataset(Subset(data, where), check_engine(engine), csv, settings.control)

    def run() -> Fit:
        inputs = options.inputs(dataset, formula)
        with (
            round_bar(progress) as announce,
            contextlib.closing(dataset.open(inputs.columns)) as opened,
        ):
            fitted = fit_rows(opened, inputs, settings, Ledger(announce=announce))
        stats = replace(fitted.stats, where=where, route_reason=opened.route_reason)
        return replace(fitted, stats=stats)

    result = allowing_labels(run, dataset, formula, options.keys)
    for caution in result.cautions:
        warnings.warn(caution, ShardfitWarning, stacklevel=3)
    return replace(result, origin=origin_of(data))


def fit_rows(engine: Engine, inputs: Inputs, settings: Settings, ledger: Ledger) -> Fit:
    estimated = estimate(RawCenters(engine, inputs, ledger), settings)
    return Fit(**vars(assemble(estimated, conclude(estimated))))
