"""Reading rows under a fitted model, and making sure that they are the fit's own."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfit.design.likelihood import Likelihood
from shardfit.errors import DataError, OptionError
from shardfit.estimators.problem import Problem, Settings
from shardfit.estimators.setup.null_model import NullModel
from shardfit.inference.diagnostics import inputs_of, vet_new_rows
from shardfit.numerics import Array
from shardfit.numerics.linear import null_space
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.engine import Engine
from shardfit.protocol.ledger import Ledger
from shardfit.protocol.request import Tally
from shardfit.protocol.requests.derivatives import Derivatives, DerivativeSums
from shardfit.protocol.requests.separation import Remaining, Separated
from shardfit.protocol.requests.survey import Ranges
from shardfit.protocol.solver import NewtonSolver
from shardfit.results.record import FitRecord
from shardfit.scoring.model import FittedModel

_SUM_ROUNDING = 1e-9  # Of a sum whose order may differ, with a wide margin.
_LAST_STEP = 1e-3  # What a fit's last step, which no pass checks, may do to the scaled deviance.
OWN_REMEDY = "Give the data that the model was fitted to."


def require_row_likelihood(model: FittedModel, what: str, refits: bool = True) -> None:
    """Refuse the models whose loss is not a sum over rows, given the coefficients alone."""
    if model.family.is_survival:
        raise OptionError(f"A Cox model gives no {what}. Use `wald_tests` or `lr_test`.")
    if refits and model.design.effects:
        raise OptionError(
            f"A model with absorbed or random effects gives no {what}. Use `wald_tests` or "
            f"`lr_test`, or make `{model.design.effects[0].effect.name}` an ordinary factor."
        )


@dataclass(frozen=True, eq=False)
class OwnRows:
    """The fit's problem, set up again in one pass."""

    problem: Problem
    whole: DerivativeSums  # Of all rows at the finite part of the estimate.
    remaining: DerivativeSums  # Of those that are not separated.

    @classmethod
    def of(cls, fit: FitRecord, engine: Engine, ledger: Ledger) -> "OwnRows":
        model, family = fit.model, fit.model.family
        request = Derivatives(family, model.beta, "expected")
        parts: dict[str, Tally[Any]] = {"extent": Ranges(), "whole": request}
        if model.directions:
            parts["remaining"] = Remaining(request, model.directions)
            if family.escapes_at_a_loss:
                parts["limit"] = Separated(Derivatives(family, model.beta), model.directions)
        raw = RawCenters(engine, inputs_of(model), ledger)
        centers, replies = raw.survey(model.design, **parts)
        vet_new_rows(model, centers.census, OWN_REMEDY)
        whole, extent = replies["whole"], replies["extent"]
        remaining = replies.get("remaining", whole)
        loss = remaining.loss + (replies["limit"].loss if "limit" in replies else 0.0)
        require_same(fit, centers.roster.rows.sum(), centers.weight, 2 * loss)

        free = ~np.isin(model.parameters.names, fit.aliased)
        aliases = np.empty((len(free), 0))
        if not free.all():
            aliases = null_space(whole.hessian.information().matrix(), free, ~free)
        reach = Likelihood(family, centers.layout).each_parameter(extent.reach(), 1.0)
        null = NullModel(centers, family, extent.offset / extent.rows)
        solver = NewtonSolver(family, free, reach)
        problem = Problem(centers, Settings(), solver, aliases, reach**2, null, reach)
        return cls(problem, whole, remaining)

    def bread(self, model: FittedModel) -> Array | None:
        """The inverse information, as the fit had it."""
        free = self.problem.free
        if model.directions:
            free = free & (model.covariance.diagonal() != 0)
        return self.remaining.hessian.information().inverse_block(free)


def require_same(fit: FitRecord, rows: float, weight: float, deviance: float) -> None:
    """A model keeps no rows, but other rows would hardly give its deviance."""
    stats = fit.stats
    slack = _SUM_ROUNDING * np.fmax(abs(stats.deviance), abs(stats.null_deviance))
    if fit.model.family.is_likelihood:
        slack += _LAST_STEP * np.nan_to_num(stats.dispersion)
    if round(rows) != stats.nobs:
        sign = f"it has {rows:,.0f} usable rows, and the fit had {stats.nobs:,}"
    elif not math.isclose(weight, stats.weight, rel_tol=_SUM_ROUNDING):
        sign = f"its weights add up to {weight:,.10g}, and the fit's to {stats.weight:,.10g}"
    elif abs(deviance - stats.deviance) > slack:
        sign = f"its deviance is {deviance:,.10g}, and the fit's is {stats.deviance:,.10g}"
    else:
        return
    raise DataError(f"The data is not the fit's own: {sign}. {OWN_REMEDY}")
