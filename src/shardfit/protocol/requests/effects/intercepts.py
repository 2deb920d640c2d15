"""The best intercept for each level of a shard, given the rest of the linear predictor."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import numpy as np

from shardfit.families import Family
from shardfit.families.power import PowerVariance
from shardfit.numerics import Array
from shardfit.protocol.shards import Coded, added, each

Rows = Iterable[tuple[Coded, Array]]  # Each block, with the rest of its linear predictor.

_MOST_STEPS = 200
_LONGEST_STEP = 3.0
_SETTLED = 1e-7  # The step is still taken, which squares this.
_LOSS_ROUNDING = 1e-12
_TAME = 50.0  # Powers of the exponential of this neither overflow nor vanish.
_TINY = np.finfo(float).tiny


def over(numerator: Array | float, denominator: Array) -> Array:
    """The ratio, which is 0 for a level that has no rows."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))


def level_intercepts(family: Family, rows: Rows, ridge: float, memo: dict[str, Any]) -> Array:
    """They minimise each level's loss plus ridge * intercept^2 / 2; NaN where none is valid."""
    if family.is_quadratic:
        sums = added(c.by_level(c.block.weighted(c.block.y - eta)) for c, eta in rows)
        return over(sums, added(c.by_level(c.block.weights) for c, _ in rows) + ridge)
    has_totals = isinstance(family, PowerVariance) and family.link.name == "log"
    means: Array | float = 0.0
    # Columns are not centred, so the rest may be huge, and swing from one step to the next.
    if not ridge and not (has_totals and all(np.abs(eta).max() < _TAME for _, eta in rows)):
        counts = added(coded.by_level(None) for coded, _ in rows)
        means = centres = over(added(coded.by_level(eta) for coded, eta in rows), counts)
        rows = each(lambda pair: (pair[0], pair[1] - pair[0].of_level(centres)), rows)
    if has_totals:
        return _of_totals(cast(PowerVariance, family), rows, ridge) - means

    def sums_at(intercepts: Array) -> Array:
        return np.asarray(added(_sums(family, c, eta + c.of_level(intercepts)) for c, eta in rows))

    size = 1.0 if family.link.unit_scale else None
    found = _newton(sums_at, _starts(family, rows, ridge, memo.get("intercepts")), ridge, size)
    memo["intercepts"] = found
    return found - means


def _sums(family: Family, coded: Coded, eta: Array) -> Array:
    """By level: the loss, its two derivatives, and a curvature that is sure to be positive."""
    block = coded.block
    parts = family.evaluate(block.y, eta)
    sums = [coded.by_level(block.weighted(part)) for part in parts]
    if parts[2].min() >= 0:
        return np.array([*sums, sums[2]])
    return np.array(
        [*sums, coded.by_level(block.weighted(family.expected_curvature(block.y, eta)))]
    )


def _of_totals(family: PowerVariance, rows: Rows, ridge: float) -> Array:
    """Under the log link, a level acts as one row of its total response and expected value."""

    def totals(coded: Coded, eta: Array) -> Array:
        block, power = coded.block, family.var_power
        expected = np.exp(eta if power == 1 else (2 - power) * eta)
        observed = block.y if power == 1 else block.y * np.exp((1 - power) * eta)
        return np.array([coded.by_level(block.weighted(part)) for part in (expected, observed)])

    weights, observed = added(totals(*pair) for pair in rows)
    if not ridge:
        return np.where(weights + observed == 0, 0.0, np.log(observed / weights))
    y = over(observed, weights)
    start = np.log((observed + ridge) / (weights + ridge))
    return _newton(lambda at: weights * np.array(family.evaluate(y, at)), iter([start]), ridge, 1.0)


def _starts(family: Family, rows: Rows, ridge: float, guess: Array | None) -> Iterator[Array]:
    """Each serves the levels for which the earlier ones give no valid mean."""
    if guess is not None:
        yield guess
    weights = added(c.by_level(c.block.weights) for c, _ in rows)
    if ridge:
        yield np.zeros(len(weights))
    means = over(added(c.by_level(c.block.weighted(c.block.y)) for c, _ in rows), weights)
    level = np.where(weights > 0, family.link.link(family.start_mean(means, weights)), 0.0)
    yield level - over(added(c.by_level(c.block.weighted(eta)) for c, eta in rows), weights)
    for extreme, bound in ((np.minimum, np.inf), (np.maximum, -np.inf)):
        ends = np.full(len(weights), bound)
        for coded, eta in rows:
            extreme.at(ends, coded.level, eta)
        yield level - ends


def _newton(
    sums_at: Callable[[Array], Array], starts: Iterator[Array], ridge: float, size: float | None
) -> Array:
    """Newton's method for all levels at once. Each halves its own step if its loss rises."""

    def evaluate(at: Array) -> tuple[Array, Array]:
        loss, slope, observed, *positive = sums_at(at)
        curvature = np.where(observed + ridge > 0, observed, *positive or [observed])
        step = -(slope + ridge * at) / (curvature + ridge + _TINY)
        step = step.clip(-_LONGEST_STEP, _LONGEST_STEP) if size else step
        return loss + ridge * at * at / 2, step

    at = next(starts)
    loss, step = evaluate(at)
    while not (is_valid := np.isfinite(loss)).all():
        if (start := next(starts, None)) is None:
            return np.full(len(at), np.nan)
        loss, step = evaluate(at := np.where(is_valid, at, start))
    for _ in range(_MOST_STEPS):
        if np.abs(step).max() <= _SETTLED * (size or np.abs(at).max()):
            return np.asarray(at + step)
        trial_loss, trial_step = evaluate(trial := at + step)
        is_better = trial_loss <= loss + _LOSS_ROUNDING * np.abs(loss)
        if size:  # The loss cannot resolve a short step, which Newton's method gets right.
            is_better |= (np.abs(step) < _SETTLED**0.5) & np.isfinite(trial_loss)
        at, loss = np.where(is_better, trial, at), np.where(is_better, trial_loss, loss)
        step = np.where(is_better, trial_step, step / 2)
    return np.full(len(at), np.nan)
