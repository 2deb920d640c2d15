"""Collecting the centers' own fits, and saying which are missing or stand out."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardfit.errors import ConvergenceError, OptionError, listing
from shardfit.estimators.estimate import Estimate
from shardfit.estimators.problem import Problem
from shardfit.numerics import Array
from shardfit.protocol.requests.local_fit import LocalEstimate, LocalFit

_WORTH_A_LEAD_FIT = 20  # With fewer centers, the round costs more than a good start saves.
_STANDS_OUT = 5.0  # Standard errors: beyond chance, even among thousands of centers and terms.
_NORMAL_MAD = 0.6745  # The median absolute deviation of a standard normal.


@dataclass(frozen=True, eq=False)
class LocalFits:
    """One reply for each center, in the roster's order."""

    problem: Problem
    replies: Sequence[LocalEstimate]

    @functools.cached_property
    def usable(self) -> Array:
        return np.array([reply.beta is not None for reply in self.replies])

    @functools.cached_property
    def betas(self) -> Array:
        """One row for each center; NaN where it has no fit."""
        blank = np.full(len(self.problem.free), np.nan)
        return np.array([blank if reply.beta is None else reply.beta for reply in self.replies])

    def mean(self, weights: Array | None = None) -> Array:
        """Over the usable fits, weighted by the centers' sizes unless `weights` are given."""
        weights = self.problem.centers.roster.weights if weights is None else weights
        return np.average(self.betas[self.usable], axis=0, weights=weights[self.usable])

    def require(self, least: int = 2, remedy: str = 'method="gm" or "exact"') -> "LocalFits":
        """Refuse to go on with fewer than `least` usable fits."""
        count = int(self.usable.sum())
        if count < least:
            advice = f"Use {remedy}, or more centers."
            reasons = Counter(reply.reason for reply in self.replies if reply.reason)
            for reason, _ in reasons.most_common(1):
                advice = f"The commonest cause: {reason}. Use {remedy}, or fewer, larger centers."
            raise ConvergenceError(
                f"The method `{self.problem.settings.method}` needs a finite fit in at least "
                f"{least:,} of the centers, and {count:,} of {len(self.replies):,} have one. "
                + advice
            )
        return self

    def require_more_than_terms(self, remedy: str) -> "LocalFits":
        """A regression across centers needs more of them than there are coefficients."""
        return self.require(int(self.problem.free.sum()) + 1, remedy)

    def columns(self) -> dict[str, Any]:
        """For `fit.centers`."""
        deviation = self._deviation()
        status = ["used" if r.beta is not None else f"no fit: {r.reason}" for r in self.replies]
        return {"status": status, "deviation": deviation, "stands_out": deviation > _STANDS_OUT}

    def estimate(self, beta: Array, used_gradients: bool = False) -> Estimate:
        """An estimate that carries these fits, and names the centers that have none."""
        estimate = Estimate(
            self.problem, beta, local_fits=self.betas, center_columns=self.columns()
        )
        if self.usable.all():
            return estimate
        roster = self.problem.centers.roster
        names = [roster.labels[place] for place in np.flatnonzero(~self.usable)]
        share = roster.weights[~self.usable].sum() / roster.weights.sum()
        fate = "count only through their gradients" if used_gradients else "were left out"
        note = (
            f"Centers with no finite fit of their own {fate}: {listing(names, 5)} ({len(names):,} "
            f"of {len(roster):,}, with {share:.1%} of the data). `fit.centers` says why."
        )
        return replace(estimate, notes=(note,))

    def _deviation(self) -> Array:
        """How far each center's farthest term lies from the median fit.

        The unit is its own standard error, or more where the centers at large differ by more.
        """
        deviation = np.full(len(self.replies), np.nan)
        family, free, usable = self.problem.family, self.problem.free, self.usable
        if not (usable.any() and free.any()):
            return deviation
        fits = [reply for reply in self.replies if reply.beta is not None]
        variances = np.array([fit.variances for fit in fits])[:, free]
        if family.estimates_dispersion or not family.is_likelihood:
            rows = self.problem.centers.roster.rows[usable].sum()
            variances *= 2 * abs(sum(fit.loss for fit in fits)) / rows or np.inf
        betas = self.betas[usable][:, free]
        gaps = np.abs(betas - np.median(betas, axis=0)) / np.sqrt(variances)
        deviation[usable] = (gaps / (np.median(gaps, axis=0) / _NORMAL_MAD).clip(1)).max(axis=1)
        return deviation


def require_several_centers(problem: Problem) -> None:
    if len(problem.centers.roster) < 2:
        raise OptionError(
            f"The method `{problem.settings.method}` combines several centers, but the data is "
            'one center. Set `centers` to a column or a number, or use method="exact".'
        )


def lead_fit(problem: Problem, lead: LocalEstimate, remedy: str) -> Array:
    if lead.beta is None:
        raise ConvergenceError(
            f"The lead center, `{problem.centers.roster.lead_label}`, must stand for all the rest, "
            f"but it has no finite fit: {lead.reason}. Use {remedy}, or fewer, larger centers."
        )
    return lead.beta


def local_fit(problem: Problem, start: Array | None = None, with_hessian: bool = False) -> LocalFit:
    """The last step is taken too, which squares the error that the tolerance allows."""
    start = problem.null_start if start is None else start
    return LocalFit(problem.solver, start, problem.tolerance**0.5, with_hessian)


def collect(problem: Problem, with_hessian: bool = False) -> LocalFits:
    """Every center's fit. Many centers start from the lead's, which saves each some passes."""
    require_several_centers(problem)
    centers, start = problem.centers, None
    if len(centers.roster) >= _WORTH_A_LEAD_FIT:
        start = centers.ask_lead(local_fit(problem)).beta
    return LocalFits(problem, centers.ask_each(local_fit(problem, start, with_hessian)))
