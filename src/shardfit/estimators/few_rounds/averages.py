"""The one-shot baselines, which combine the centers' fits and ask for nothing more."""

import numpy as np

from shardfit.errors import ConvergenceError
from shardfit.estimators.estimate import Estimate
from shardfit.estimators.few_rounds.local_fits import collect
from shardfit.estimators.problem import Problem
from shardfit.numerics.linear import solve_free


def average(problem: Problem) -> Estimate:
    """The mean of the local fits (Zhang, Duchi and Wainwright 2013)."""
    fits = collect(problem).require()
    return fits.estimate(fits.mean())


def dlsa(problem: Problem) -> Estimate:
    """The local fits averaged with their Hessians as weights (Zhu, Li and Wang 2021)."""
    fits = collect(problem, with_hessian=True).require()
    usable = [(r.hessian, r.beta) for r in fits.replies if r.hessian is not None]
    total, weighted = sum(h for h, _ in usable), sum(h @ beta for h, beta in usable)
    beta = solve_free(np.asarray(total), np.asarray(weighted), problem.free)
    if beta is None:
        raise ConvergenceError(
            "The centers' Hessians add up to a singular matrix. Leave out nearly collinear terms, "
            'or use method="exact".'
        )
    return fits.estimate(beta)
