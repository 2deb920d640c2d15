"""Covariances of fits with effects. Absorbed ones have fixest's small-sample corrections."""

from typing import NamedTuple

import numpy as np

from shardfit.errors import OptionError
from shardfit.estimators.estimate import Estimate, FoundEffects
from shardfit.inference.covariance import combined_meat
from shardfit.numerics import Array

_ROUNDING = 1e-10  # Of the largest eigenvalue of a correlation matrix.


class LevelErrors(NamedTuple):
    covariance: Array
    clusters: int | None = None
    notes: tuple[str, ...] = ()


def level_errors(estimate: Estimate, bread: Array, cov_type: str, dispersion: float) -> LevelErrors:
    found = estimate.effects
    assert found is not None
    if found.group_sd is not None:
        return _of_random(estimate, found, bread, dispersion)
    rows, count = found.totals[0], estimate.rank

    def over_spare(numerator: float, count: float) -> float:
        return numerator / (rows - count) if rows > count else np.nan

    if cov_type == "model":
        correction = 1.0 if estimate.family.is_quadratic else over_spare(rows - 1, count)
        return LevelErrors(bread * (dispersion * correction))
    if (sums := found.outcome.clusters) is None:
        correction = 1.0 if cov_type == "HC0" else over_spare(rows, count)
        return LevelErrors(bread @ found.outcome.products @ bread * correction)
    meat, clusters = combined_meat(estimate.problem.centers.inputs, sums.meats(), each=False)
    # An effect whose levels lie within clusters costs the clusters' sums nothing.
    is_nested = ~sums.is_split[:2].all(axis=0)
    count -= (np.array(found.levels) - 1) @ is_nested
    covariance = bread @ meat @ bread * over_spare(rows - 1, count)
    return LevelErrors(*_positive(covariance, clusters))


def _of_random(
    estimate: Estimate, found: FoundEffects, bread: Array, dispersion: float
) -> LevelErrors:
    if (sums := found.outcome.clusters) is None:
        return LevelErrors(bread * dispersion)
    if sums.is_split[:2, 0].all():
        name = found.fitted[0].effect.name
        raise OptionError(
            f"Rows with the same `{name}` share a random intercept, so clusters must not split "
            f"them. Cluster by `{name}`, or by a column that holds its levels whole."
        )
    meat, clusters = combined_meat(estimate.problem.centers.inputs, sums.meats(), each=True)
    return LevelErrors(*_positive(bread @ meat @ bread, clusters))


def _positive(covariance: Array, clusters: int) -> tuple[Array, int, tuple[str, ...]]:
    """Two-way clustering subtracts, and so may need the repair of Cameron and others (2011)."""
    covariance = (covariance + covariance.T) / 2
    sizes = np.sqrt(np.abs(covariance.diagonal())).clip(np.finfo(float).tiny ** 0.25)
    if not np.isfinite(covariance).all() or not covariance.size:
        return covariance, clusters, ()
    if np.linalg.eigvalsh(covariance / np.outer(sizes, sizes))[0] > -_ROUNDING * len(sizes):
        return covariance, clusters, ()
    values, vectors = np.linalg.eigh(covariance)
    note = (
        "The two-way covariance had negative eigenvalues, which were set to 0, as fixest does. "
        "This is a sign of too few clusters."
    )
    return (vectors * values.clip(0)) @ vectors.T, clusters, (note,)
