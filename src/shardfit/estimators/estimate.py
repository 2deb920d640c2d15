"""What every estimator gives back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardfit.design.effects import FittedEffect
from shardfit.estimators.problem import Problem
from shardfit.families import Family
from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Point
from shardfit.protocol.requests.derivatives import DerivativeSums
from shardfit.protocol.requests.effects.outcome import OutcomeSums


@dataclass(frozen=True)
class Pooled:
    """Sums over all rows at an estimate."""

    deviance: float
    gradient: Array
    information: Information  # Expected, at unit dispersion.
    pearson: float
    aic_sums: Any
    last: Point | None = None  # The last pass, if a sandwich is to share it and not make its own.

    @classmethod
    def of(cls, sums: DerivativeSums, at_optimum: bool = False) -> "Pooled":
        """An estimate `at_optimum` of its own objective has no step left to take."""
        gradient, information = sums.gradient * (not at_optimum), sums.hessian.information()
        return cls(2 * sums.loss, gradient, information, sums.pearson, sums.aic_sums)


@dataclass(frozen=True)
class Separation:
    directions: tuple[Array, ...]  # Along these the likelihood rises forever.
    free: Array  # The coefficients that the remaining rows determine.
    limits: dict[int, float]  # For each term with no finite estimate: inf, -inf or NaN.


@dataclass(frozen=True)
class Edge:
    """Where the best fit holds some rows at the edge of the family's range."""

    normals: Array  # Rows of the design that span the binding ones.
    rows: str  # Which they are, in words.


@dataclass(frozen=True)
class Meat:
    """The middle of a sandwich, from a model whose scores are not a row's slope times its x."""

    products: Array
    clusters: list[int]  # For each way of clustering.


@dataclass(frozen=True)
class FoundEffects:
    """What a fit with absorbed effects or a random intercept adds to its estimate."""

    fitted: tuple[FittedEffect, ...]
    outcome: OutcomeSums
    totals: Array  # The rows that were used, their weight and their weighted response.
    levels: tuple[int, ...] = ()  # Of each absorbed effect, in the order that shards have them.
    removed: int = 0  # Rows.
    within_r_squared: float | None = None
    group_sd: float | None = None
    dispersion: float | None = None  # Where they are not found as for other fits.
    aic: float | None = None
    cautions: tuple[str, ...] = ()

    @property
    def parameters(self) -> int:
        """As fixest counts them: one level of each effect after the first is redundant."""
        return sum(self.levels) - len(self.levels[1:])


@dataclass(frozen=True)
class Estimate:
    problem: Problem  # As it was solved: with theta, where that was estimated.
    beta: Array
    # Given by a method that finds its own optimum. Others are judged by a last pooled pass.
    pooled: Pooled | None = None
    separation: Separation | None = None
    covariance: Array | None = None  # The method's own, where the pooled one is not valid.
    edge: Edge | None = None
    has_standard_errors: bool = True
    coefficients: Array | None = None  # In the formula's terms, where zeros must stay exact.
    penalty: str | None = None  # In words, with any setting that was chosen.
    local_fits: Array | None = None  # One row for each center; NaN where it has none.
    center_columns: dict[str, Any] = field(default_factory=dict)  # Further ones for `fit.centers`.
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)  # By name, then by column.
    notes: tuple[str, ...] = ()  # Sentences for the summary.
    doubt: str | None = None  # Why a local covariance would mislead, if it would.
    inverse_hessian: Array | None = None  # The method's own, under a local covariance.
    meat: Meat | None = None
    null_deviance: float | None = None  # If it is not that of `problem.null`.
    baseline: Array | None = None  # As in `FittedModel`.
    measures: dict[str, Any] = field(default_factory=dict)  # Further fields of `Stats`.
    effects: FoundEffects | None = None

    @property
    def totals(self) -> Array:
        """The rows that were used, their weight and their weighted response."""
        roster = self.problem.centers.roster
        counted = np.array([roster.rows.sum(), roster.weights.sum(), roster.events.sum()])
        return self.effects.totals[:3] if self.effects else counted

    @property
    def rank(self) -> int:
        return int(self.problem.free.sum()) + (self.effects.parameters if self.effects else 0)

    @property
    def family(self) -> Family:
        return self.problem.family
