"""The table of methods: what each runs, and what it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shardfit.choices import ElasticNet
from shardfit.estimators.cox.fit import cox
from shardfit.estimators.effects.absorbed import absorbed, set_up_absorbed
from shardfit.estimators.effects.random_intercept import random_intercept
from shardfit.estimators.effects.support import check_effects
from shardfit.estimators.estimate import Estimate
from shardfit.estimators.exact.newton import exact
from shardfit.estimators.exact.theta import exact_with_theta
from shardfit.estimators.few_rounds import averages, iterated, one_step
from shardfit.estimators.penalised.elastic_net import elastic_net
from shardfit.estimators.penalised.firth import firth
from shardfit.estimators.problem import Problem, Settings
from shardfit.estimators.rare_events import distributed
from shardfit.estimators.rare_events.case_control import set_up_with_cases
from shardfit.estimators.rare_events.subsample import subsample
from shardfit.estimators.rare_events.thinning import set_up_thinned
from shardfit.estimators.setup.pilot import set_up_with_pilot
from shardfit.estimators.setup.survey import set_up_from_lead
from shardfit.estimators.setup.transforms import with_states
from shardfit.families import NegativeBinomial
from shardfit.protocol.centers import RawCenters

_POOLED = ("model", "HC0", "HC1", "HC2", "HC3", "cluster", "CR3")
_YIN = (*_POOLED, "local")
_OWN = ("model",)  # The method's own covariance, which counts its sampling.


@dataclass(frozen=True)
class Method:
    run: Callable[[Any], Estimate]  # Of the problem that `set_up` gives.
    set_up: Callable[[RawCenters, Settings], Problem] = set_up_from_lead
    cov_types: tuple[str, ...] = _POOLED
    options: tuple[str, ...] = ()  # Which of start, rounds, penalty and an unknown theta it takes.
    needs_third_derivative: bool = False
    needs_logistic: bool = False
    moves_rows: bool = False  # Whether it cannot work unless rows leave their center.


def _pooled_fit(problem: Problem) -> Estimate:
    if isinstance(penalty := problem.settings.penalty, ElasticNet):
        return elastic_net(problem, penalty)
    if problem.family.estimates_theta:
        return exact_with_theta(problem)
    return firth(problem) if penalty else exact(problem)


def _rare_event(
    run: Callable[[Any], Estimate],
    cov_types: tuple[str, ...],
    set_up: Callable[[RawCenters, Settings], Problem] = set_up_with_cases,
) -> Method:
    return Method(run, set_up, cov_types, needs_logistic=True, moves_rows=True)


METHODS = {
    "exact": Method(_pooled_fit, set_up_with_pilot, options=("start", "penalty", "theta")),
    "average": Method(averages.average),
    "dlsa": Method(averages.dlsa),
    "csl": Method(iterated.csl, options=("start", "rounds")),
    "mg": Method(iterated.mg, cov_types=_YIN, options=("start", "rounds")),
    "gm": Method(iterated.gm, cov_types=_YIN, options=("start", "rounds")),
    "mg_onestep": Method(one_step.mg_onestep, cov_types=_YIN, needs_third_derivative=True),
    "gm_onestep": Method(one_step.gm_onestep, cov_types=_YIN, needs_third_derivative=True),
    "rmle": _rare_event(distributed.rmle, _POOLED),
    "us": _rare_event(distributed.us, _OWN),
    "ipw": _rare_event(distributed.ipw, _POOLED),
    "subsample": _rare_event(subsample, _OWN, set_up_thinned),
}


_COX = Method(cox, set_up_with_pilot)
_ABSORBED = Method(absorbed, set_up_absorbed)
_RANDOM = Method(random_intercept, set_up_with_pilot)


def estimate(centers: RawCenters, settings: Settings) -> Estimate:
    method, family = METHODS[settings.method], centers.inputs.family
    if (formula := centers.inputs.formula).effects:
        check_effects(centers.inputs, settings)
        method = _ABSORBED if formula.absorbs else _RANDOM
    if family.is_survival:
        method, centers = _COX, centers.reading(numbered=True)  # To draw rows for the concordance.
    if isinstance(family, NegativeBinomial) and family.theta is None:
        centers = centers.reading(family=family.with_theta(1.0))
    if isinstance(settings.penalty, ElasticNet):
        centers = centers.reading(numbered=len(settings.penalty.alphas) > 1)  # To deal the folds.
    return method.run(method.set_up(with_states(centers), settings))
