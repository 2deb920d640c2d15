"""The response distributions. Each is a few formulas, and knows no solver or engine."""

from shardfit.model.families.binomial import Binomial, QuasiBinomial
from shardfit.model.families.gaussian import Gaussian
from shardfit.model.families.names import family_from_json, family_to_json, resolve_family
from shardfit.model.families.negative_binomial import NegativeBinomial
from shardfit.model.families.power import Gamma, InverseGaussian, Poisson, QuasiPoisson, Tweedie
from shardfit.model.family_base import Family

__all__ = [
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Tweedie",
    "family_from_json",
    "family_to_json",
    "resolve_family",
]
