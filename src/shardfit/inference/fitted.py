"""A fitted model as arithmetic: all that predictions and later questions need."""

from dataclasses import dataclass

from shardfit.model.design import Design
from shardfit.model.families import Family
from shardfit.model.formula import Variable
from shardfit.numerics import Array


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Coefficients are in the design's basis, where rounding is harmless."""

    design: Design
    family: Family
    beta: Array  # The finite part.
    covariance: Array  # NaN if the fit has no standard errors.
    directions: tuple[Array, ...]  # Under separation, where the infinite part points.
    df: float  # Of Wald statistics: infinite for a normal, NaN if inference is withheld.
    weights: Variable | None
    frequency: bool
