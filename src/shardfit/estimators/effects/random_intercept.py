"""One random intercept: by REML for least squares, and otherwise by Laplace's approximation.

These are lme4's criteria. Where a family has a dispersion but no REML, that is Pearson's statistic
over the rows that the slopes and the shrunken intercepts leave free.
"""

from dataclasses import replace

import numpy as np

from shardfit.errors import DataError
from shardfit.estimators.effects.panel import Panel
from shardfit.estimators.effects.theta import with_theta
from shardfit.estimators.estimate import Estimate, FoundEffects, Pooled
from shardfit.estimators.exact.newton import exact
from shardfit.estimators.problem import Problem, no_convergence
from shardfit.estimators.setup.start import no_valid_start
from shardfit.families import Family
from shardfit.numerics import Array
from shardfit.numerics.blas import one_blas_thread
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Point, Search, line_search
from shardfit.numerics.linear import invert_free
from shardfit.numerics.newton import newton_step
from shardfit.protocol.requests.effects.laplace import Laplace, LaplaceSums
from shardfit.protocol.requests.effects.outcome import EffectsAndScores, Unseparated
from shardfit.protocol.requests.effects.position import Position

_TOLERANCE, _CHEAP_TOLERANCE = 1e-4, 1e-7  # The last step is taken too.
_STALLED = 1e-3  # The loss cannot judge a step this short. If it does not shrink, it is rounding.
_NEAR = 0.3  # A slope under this share of the determinant's is near enough for Newton's step.
_FLAT = 1e-7  # Of the determinant's slope: only rounding, as when fixed terms span the levels.
_LEAST_SHARE = 0.02  # Of 1 + v W, that one step may leave.
_PERFECT = (
    1e-14  # Of the dispersion without intercepts. With less, the rows have no noise of their own.
)


class MarginalLoss:
    """Minus the log-likelihood of (beta, v), where v is the variance over the dispersion."""

    sums: LaplaceSums  # Of the last call.

    def __init__(self, problem: Problem, panel: Panel, start: Estimate) -> None:
        self._problem, self._shards, self._family = problem, panel.shards, problem.family
        self.free = (start.separation or problem).free
        self._at = np.append(start.beta, 0.0)
        self._df = problem.centers.roster.rows.sum() - self.free.sum()
        self.dispersion, self._least = 1.0, 0.0

    def __call__(self, at: Array) -> Point:
        at = np.append(at[:-1], max(at[-1], 0.0))
        position = Position(self._family, (), at[:-1], variance=float(at[-1]))
        self.sums = self._shards.ask(Laplace(position))
        return self._point(at)

    def _update_dispersion(self, at: Array) -> float:
        """Take it from the last call, and give the log of its change."""
        sums, before = self.sums, self.dispersion
        if not self._family.estimates_dispersion or sums.loss == np.inf:
            return 0.0
        left = self._df - at[-1] * sums.precisions[0]
        # Without the intercepts Pearson's statistic can be wild, so the deviance gives the start.
        if self._family.is_quadratic or not self._least:
            self.dispersion = 2 * sums.loss / self._df
        else:  # Slopes that are constant within levels are counted twice, which few rows may feel.
            self.dispersion = sums.pearson / max(left, 1.0)
        self._least = self._least or _PERFECT * self.dispersion
        if not self.dispersion > self._least:
            raise DataError(
                f"The model fits `{self._problem.response}` exactly, so no noise is left to weigh "
                "the random intercept against. Absorb the effect instead, with `|`."
            )
        return abs(float(np.log(self.dispersion / before)))

    def expansion(self) -> tuple[float, Array, Array]:
        """In least squares the dispersion is profiled out. Otherwise it is held for each step."""
        h, q, scale = self.sums.h, self.sums.q, self.dispersion
        loss, is_reml = h.value / scale, self._family.is_quadratic
        if is_reml:
            scale = 2 * h.value / self._df
            loss = self._df / 2 * np.log(scale) if scale > 0 else -np.inf
        gradient, hessian = h.gradient / scale + q.gradient / 2, h.hessian / scale + q.hessian / 2
        if is_reml:  # It also counts the determinant of the slopes' information.
            hessian[-1, -1] -= 2 / self._df * (h.gradient[-1] / scale) ** 2
            inverse = invert_free(h.hessian[:-1, :-1], self.free)
            if inverse is None:
                return np.inf, gradient, hessian
            first, second = inverse @ self.sums.drift
            loss += self.log_determinant() / 2
            gradient[-1] += np.trace(first) / 2
            hessian[-1, -1] += (np.trace(second) - np.vdot(first, first.T)) / 2
        return loss + q.value / 2, gradient, hessian

    def log_determinant(self) -> float:
        return Information.dense(self.sums.h.hessian[:-1, :-1]).log_determinant(self.free)

    def _point(self, at: Array) -> Point:
        if self.sums.loss == np.inf:
            return Point.invalid(at)
        loss, gradient, hessian = self.expansion()
        free, sums = np.append(self.free, False), self.sums
        # Far from the estimate the loss may not be convex, though h is.
        for steering in map(Information.dense, (hessian, sums.h.hessian / self.dispersion)):
            if (step := newton_step(gradient, steering, free)) is not None:
                break
        along = newton_step(hessian[-1], steering, free)
        if step is None or along is None or not np.isfinite(loss):
            return Point.invalid(at)
        along[-1] = 1.0  # On the profile likelihood, beta drifts with v.
        step, growth = self._with_variance(float(at[-1]), step, along, gradient, hessian)
        weight = sums.h.hessian.diagonal()[:-1].max() / self._problem.solver.reach.max() ** 2
        solver = replace(self._problem.solver, family=self._family)
        change = solver.change(step[:-1], at[:-1], sums.loss, weight)
        return Point(at, loss, gradient, None, step, max(change, growth))

    def _with_variance(
        self, v: float, step: Array, along: Array, gradient: Array, hessian: Array
    ) -> tuple[Array, float]:
        """The whole step, and its length in t = log(1 + v W).

        In t the loss is about c (t + a exp(-t)), whose minimum is a safe step from afar.
        """
        total, squares = self.sums.precisions
        rate = squares / total
        c, own, slope = total / rate / 2, gradient[-1] / rate, float(gradient @ along) / rate
        curvature = float(hessian[-1] @ along) / rate**2 + slope
        if abs(slope) < _FLAT * c and curvature < _FLAT**0.5 * c:
            return step, 0.0
        if max(abs(own), abs(slope)) < _NEAR * c and curvature > 0:
            growth = np.clip(-slope / curvature, -1, 1)
        else:  # Beta's drift is far from straight, so that is left to the next step.
            growth, along = np.log(max(1 - own / c, _LEAST_SHARE)), np.append(0 * along[:-1], 1.0)
        rise = max(np.expm1(growth) / rate, -v)
        return step + rise * along, abs(np.log1p(rise * rate))

    def minimum(self, family: Family) -> Position:
        self._family, problem = family, self._problem
        usual = _CHEAP_TOLERANCE if problem.passes_are_cheap else _TOLERANCE
        tolerance = problem.settings.control.tolerance or usual
        point, last_change = self(self._at), np.inf
        for _ in range(problem.max_steps):
            moved = self._update_dispersion(point.beta)
            if (point := self._point(point.beta)).loss == np.inf:
                raise no_valid_start(family)
            moved = 0.0 if family.is_quadratic else moved
            # With a few huge levels, rounding keeps steps long that are nothing in standard errors.
            change = max(min(point.change, abs(point.decrement) ** 0.5), moved)
            if change <= tolerance or last_change <= change < _STALLED:
                self._at = np.append(point.target[:-1], max(point.target[-1], 0.0))
                return Position(family, (), self._at[:-1], True, float(self._at[-1]))
            following = self(point.target) if change < _STALLED else None
            if not (following := following or Search(line_search(point)).run(self)):
                break
            point, last_change = following, change
        raise no_convergence("The random intercept did not converge. Use the family's default link")


@one_blas_thread()
def random_intercept(problem: Problem) -> Estimate:
    """The fit without the intercepts gives the start, and finds any separation."""
    (effect,), family = problem.centers.inputs.formula.effects, problem.family
    _vet_levels(problem)
    start = exact(problem)
    panel = Panel.of(problem.centers)
    if start.separation:
        panel.shards.keep(Unseparated(start.separation.directions))
    loss = MarginalLoss(problem, panel, start)
    position, notes = with_theta(problem, panel.shards, loss.minimum)
    family, v, dispersion = position.family, position.variance, loss.dispersion
    assert position.beta is not None

    width, scores = len(position.beta), problem.settings.cov_type == "cluster"
    projection = np.empty((width, 0)) if scores else None
    outcome = panel.shards.ask(EffectsAndScores(position, projection, panel.ways, dispersion))
    modes, rows, information = np.nan_to_num(panel.largest_effect(outcome.keys, outcome.levels))
    spread = float(np.sqrt(v * dispersion))
    errors = spread / np.sqrt(1 + v * information)

    hessian, measures = loss.expansion()[2] * dispersion, outcome.measures
    gram = hessian[:-1, :-1]
    if v and not (scores or family.is_quadratic) and hessian[-1, -1] > 0:
        gram = gram - np.outer(hessian[-1, :-1], hessian[-1, :-1]) / hessian[-1, -1]
    deviance, roster = 2 * measures.loss, problem.centers.roster
    nobs, rank, aic = roster.rows.sum(), int(problem.free.sum()), np.nan
    if not family.estimates_dispersion:
        deviance += 2 * measures.penalty + measures.log_determinant
        aic = family.aic(measures.aic_sums, deviance, nobs, rank + 1)
    elif family.is_quadratic:
        aic = family.aic(measures.aic_sums, dispersion * (nobs - rank), nobs - rank, rank + 1)
        aic += measures.log_determinant + loss.log_determinant()
    found = FoundEffects(
        (replace(panel.fitted(effect, modes, rows, errors), spread=spread),),
        outcome,
        np.array([nobs, roster.weights.sum(), roster.events.sum()]),
        group_sd=spread,
        dispersion=dispersion,
        aic=aic,
    )
    if not v:
        notes += (
            f"The levels of `{effect.name}` differ no more than chance would make them, so their "
            "spread is 0 and the other terms are those of the fit without it.",
        )
    if family is not problem.family:
        problem = problem.over(problem.centers, family)
    pooled = Pooled(deviance, np.zeros(width), Information.dense(gram), measures.pearson, 0.0)
    return Estimate(problem, position.beta, pooled, start.separation, notes=notes, effects=found)


def _vet_levels(problem: Problem) -> None:
    ((name, levels),) = problem.centers.census.effects.items()
    if len(levels.keys) < 2:
        raise DataError(
            f"`{name}` has only one level among the usable rows, so it has no spread to estimate. "
            f"Leave out `(1 | {name})`."
        )
    if (
        problem.family.estimates_dispersion
        and len(levels.keys) >= problem.centers.roster.rows.sum()
    ):
        raise DataError(
            f"`{name}` has a level for every row, so its spread cannot be told from the rows' own "
            "noise. Name a coarser column."
        )
