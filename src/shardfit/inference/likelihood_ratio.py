"""The likelihood-ratio test of two nested fits."""

import math
from typing import Any

import numpy as np
import pandas as pd

from shardfit.errors import OptionError, listing
from shardfit.inference.checks.refits import FullFit, is_firth, warn_of_failures
from shardfit.inference.checks.rows import OwnRows
from shardfit.inference.checks.spans import Embedding
from shardfit.inference.nesting import terms_outside
from shardfit.inference.wald import joint_outcome
from shardfit.results.record import FitRecord
from shardfit.scoring.model import require_inference

_EXACT_ENOUGH = 0.01  # Standard errors from the optimum; the deviance errs by its square.


def larger_first(fit: FitRecord, other: FitRecord, has_data: bool) -> tuple[FitRecord, FitRecord]:
    """The two fits, if nothing that they hold rules out a test."""
    if not isinstance(other, FitRecord):
        raise OptionError(f"`other` must be a fit, not a {type(other).__name__}.")
    large, small = sorted(
        (fit, other), key=lambda f: (f.stats.df_residual, f.stats.group_sd is None)
    )
    for each in (small, large):
        require_maximum(each, "likelihood-ratio test")
    if is_firth(small) != is_firth(large):
        raise OptionError("Only one of the fits is penalised. Give both the same `penalty`.")
    if is_firth(large) and not has_data:
        raise OptionError(
            "Firth fits are compared under the larger one's penalty, which takes a refit. Give "
            "`data` (DATA) too."
        )
    _require_same_problem(small, large)
    return large, small


def needs_rows(large: FitRecord, small: FitRecord) -> bool:
    return is_firth(large) or bool(terms_outside(small.model.design, large.model.design))


def lr_test(large: FitRecord, small: FitRecord, rows: OwnRows | None) -> pd.DataFrame:
    """By F if there is a dispersion. Without `rows`, the formulas must show the nesting."""
    df = small.stats.df_residual - large.stats.df_residual
    embedding = Embedding.of(small, large, rows) if rows else None
    designs = small.model.design, large.model.design
    if outside := embedding.outside if embedding else terms_outside(*designs):
        raise OptionError(
            f"The fits are not nested: the larger lacks {listing(outside)}. Add that to its "
            "formula, or compare the fits by AIC."
            + " If the larger has a finer grouping of it, give `data` (DATA) to show that."
            * (rows is None)
        )
    adds_spread = small.stats.group_sd is None and large.stats.group_sd is not None
    if not (df := df + adds_spread):
        raise OptionError("The fits are of the same model. Leave a term out of one of them.")
    drop = small.stats.deviance - large.stats.deviance
    if large.model.family.estimates_theta:  # Deviances at two thetas do not compare.
        drop = small.stats.aic - large.stats.aic + 2 * df
    if rows and embedding and is_firth(large):
        full = FullFit(large, rows)
        (drop,) = full.together([full.statistic(embedding.constraints(rows))])
        warn_of_failures([small.model.design.formula.text] * math.isnan(drop))
    if drop < -(_EXACT_ENOUGH**2 * large.stats.dispersion + 1e-9 * large.stats.deviance):
        raise OptionError("The larger model fits worse, so the rows differ. Fit both to the same.")
    scaled = large.model.family.estimates_dispersion
    statistic = max(drop, 0.0) / large.stats.dispersion
    outcome = joint_outcome(statistic, df, large.stats.df_residual if scaled else np.inf)
    if adds_spread:  # A variance of 0 is on the boundary (Self and Liang 1987).
        without = (
            joint_outcome(statistic, df - 1, np.inf)["p_value"] if df > 1 else float(drop <= 0)
        )
        outcome["p_value"] = (outcome["p_value"] + without) / 2
    return pd.DataFrame([{"deviance": max(drop, 0.0), **outcome}])


def require_maximum(fit: FitRecord, what: str) -> None:
    stats = fit.stats
    if (stats.penalty and not is_firth(fit)) or not fit.model.family.is_likelihood:
        cause, remedy = "is penalised or has no likelihood", "Fit a family without an ElasticNet"
    elif stats.cov_type != "model":
        cause = f"has {stats.cov_type} standard errors, which this would ignore"
        remedy = 'Use a Wald test or interval, or fit with cov_type="model"'
    elif stats.group_sd is not None and fit.model.family.estimates_dispersion:
        cause = "has a random intercept and a dispersion, so it is not by maximum likelihood"
        remedy = "Use a Wald test"
    elif stats.on_edge:
        cause, remedy = "lies on the edge of its family's range", "Use the family's default link"
    elif not stats.distance <= _EXACT_ENOUGH or math.isnan(stats.deviance):
        cause, remedy = "is not at the maximum of the likelihood", 'Use method="exact"'
    else:
        require_inference(fit.model, what)
        return
    formula = fit.model.design.formula.text
    raise OptionError(f"No {what}: the fit of `{formula}` {cause}. {remedy}.")


def _require_same_problem(one: FitRecord, other: FitRecord) -> None:
    def setup(fit: FitRecord) -> dict[str, Any]:
        model, formula = fit.model, fit.model.design.formula
        estimated = model.family.estimates_theta
        return {
            "families": (model.family.name, estimated or model.family.parameters),
            "links": model.family.link.name,
            "responses": [
                (v.expression, model.design.levels.get(v.name))
                for v in formula.response + formula.times
            ],
            "strata": sorted(stratum.name for stratum in formula.strata),
            "weights": (model.weights and model.weights.name, model.frequency),
            "offsets": sorted(offset.name for offset in formula.offsets),
        }

    for (what, mine), theirs in zip(setup(one).items(), setup(other).values(), strict=True):
        if mine != theirs:
            raise OptionError(f"The fits have different {what}, so they are not nested. Refit one.")
    sums = ["weight", "events"]
    formulas = (fit.model.design.formula for fit in (one, other))
    same_null = len({formula.has_intercept or formula.absorbs for formula in formulas}) == 1
    if same_null and one.stats.theta == other.stats.theta:
        sums.append("null_deviance")
    first, second = ([getattr(fit.stats, name) or 0 for name in sums] for fit in (one, other))
    alike = np.allclose(first, second, rtol=1e-8, atol=0, equal_nan=True)
    if one.stats.nobs != other.stats.nobs or not alike:
        raise OptionError(
            f"The fits are not on the same rows ({one.stats.nobs:,} and {other.stats.nobs:,} were "
            "used). Drop the rows that either would drop, and fit both to what is left."
        )
