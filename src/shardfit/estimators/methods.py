"""Which estimator serves each choice of method and penalty."""

from shardfit.choices import ElasticNet
from shardfit.engines.centers import Centers
from shardfit.estimators.case_control import open_with_cases
from shardfit.estimators.elastic_net import elastic_net
from shardfit.estimators.exact import exact
from shardfit.estimators.firth import firth
from shardfit.estimators.frugal import FRUGAL
from shardfit.estimators.pilot import open_with_pilot
from shardfit.estimators.problem import Estimate, Problem, Settings
from shardfit.estimators.rare_events import rare_events
from shardfit.estimators.setup import pose_frugally
from shardfit.estimators.subsample import subsample
from shardfit.estimators.theta import estimate_theta
from shardfit.model.families import Family, NegativeBinomial


def estimate(centers: Centers, family: Family, settings: Settings) -> tuple[Problem, Estimate]:
    if settings.method in FRUGAL:
        problem = pose_frugally(centers, family, settings)
        return problem, FRUGAL[settings.method](problem)
    if settings.method != "exact":
        rare = open_with_cases(centers, family, settings)
        return rare.problem, (subsample if settings.method == "subsample" else rare_events)(rare)
    if isinstance(settings.penalty, ElasticNet):
        return elastic_net(centers, family, settings, settings.penalty)
    if isinstance(family, NegativeBinomial) and family.theta is None:
        return estimate_theta(centers, family, settings)
    opening = open_with_pilot(centers, family, settings)
    return opening.problem, firth(opening) if settings.penalty else exact(opening)
