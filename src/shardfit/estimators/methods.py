"""Which estimator serves each choice of method and penalty."""

from shardfit.engines.centers import Centers
from shardfit.estimators.exact import exact
from shardfit.estimators.pilot import open_with_pilot
from shardfit.estimators.problem import Estimate, Problem, Settings
from shardfit.model.families import Family


def estimate(centers: Centers, family: Family, settings: Settings) -> tuple[Problem, Estimate]:
    opening = open_with_pilot(centers, family, settings)
    return opening.problem, exact(opening)
