"""What every family offers, and the few helpers that families share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from math import isfinite, nan
from numbers import Real
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from shardfit.errors import OptionError, listing
from shardfit.families.links import LINKS, Link, Power, resolve_link
from shardfit.numerics import Array

Evaluation = tuple[Array, Array, Array]
"""Each row's loss, slope and curvature."""

UNMOVED = 1e-5  # A row that a direction moves by less is on its boundary.

_F = TypeVar("_F", bound="Family")


class WeightParts(NamedTuple):
    """The factors of the rows' weights, which R's AIC treats apart. Each is positive, or absent."""

    prior: Array | None = None
    trials: Array | None = None
    frequency: Array | None = None

    @classmethod
    def of(cls, vectors: Mapping[str, Array]) -> "WeightParts":
        return cls(*map(vectors.get, cls._fields))

    def total(self, values: Array) -> float:
        """The sum of `values`, each times its prior weight and its frequency."""
        for factor in (self.prior, self.frequency):
            if factor is not None:
                values = values * factor
        return float(values.sum())


class Family(ABC):
    """A loss of the response `y` and the linear predictor `eta`, per row at unit weight.

    Subclasses are frozen dataclasses. `y` and `eta` are float64 vectors of one length.
    """

    kinds: ClassVar[dict[str, type]] = {}  # Every subclass by name, for the codec.
    name: str
    link: Link
    link_names: tuple[str, ...] = tuple(LINKS)
    takes_any_power = False  # As its link, such as "power(-0.5)".
    response_rule = "the response must be finite"
    estimates_dispersion = False
    is_binomial = False
    is_count = False
    is_categorical = False  # Whether the response is one of the `outcomes`.
    is_survival = False
    is_likelihood = True
    takes_penalty = True
    escapes_at_a_loss = False  # Whether a row's loss may stay above 0 as it escapes.

    def __init_subclass__(cls) -> None:
        Family.kinds[cls.__name__] = cls

    def __post_init__(self) -> None:
        object.__setattr__(self, "link", resolve_link(self.link))
        is_power = self.takes_any_power and isinstance(self.link, Power)
        if not is_power and self.link.name not in self.link_names:
            raise OptionError(
                f"The {self.name} family does not take the `{self.link.name}` link. "
                f"Choose from {listing(self.link_names)}."
            )

    def with_link(self: _F, link: str | Link) -> _F:
        """This family under another link."""
        family = copy(self)
        object.__setattr__(family, "link", link)
        family.__post_init__()
        return family

    @property
    def parameters(self) -> dict[str, Any]:
        """What a saved model must hold, besides the name and the link."""
        return {}

    @property
    def estimates_theta(self) -> bool:
        return bool(self.parameters.get("estimated"))

    @property
    def description(self) -> str:
        """Such as "binomial (logit link)" or "tweedie (log link, var_power 1.5)"."""
        numbers = [f", {k} {v:.6g}" for k, v in self.parameters.items() if isinstance(v, float)]
        return f"{self.name} ({self.link.name} link{''.join(numbers)})"

    def with_outcomes(self: _F, levels: Sequence[Any]) -> _F:
        """This family for a response with these levels."""
        return self

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return ("",)

    @property
    def predictors(self) -> int:
        """How many linear predictors there are."""
        return len(self.predictor_names)

    @property
    def cut_points(self) -> tuple[str, ...]:
        return ()

    @property
    def scalars(self) -> tuple[str, ...]:
        """The names of further parameters, which follow the predictors in `eta`."""
        return ()

    @property
    def is_joint(self) -> bool:
        """Whether `eta` and the slopes have several rows."""
        return self.predictors + len(self.scalars) > 1

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """The rows of `eta` that each row of the curvature is for. Others have none."""
        count = self.predictors + len(self.scalars)
        return tuple((j, k) for j in range(count) for k in range(j + 1))

    @property
    def is_canonical(self) -> bool:
        """Whether the observed curvature equals the expected."""
        return False

    @property
    def is_quadratic(self) -> bool:
        """Whether this is least squares, so that one Newton step reaches the minimum."""
        return False

    @property
    def is_logistic(self) -> bool:
        return self.is_binomial and self.is_canonical and not self.estimates_dispersion

    @property
    def can_separate(self) -> bool:
        """Whether `escape_sign` can be other than 0."""
        return False

    @property
    def has_third(self) -> bool:
        """Whether `third` is available."""
        return True

    @abstractmethod
    def evaluate(self, y: Array, eta: Array) -> Evaluation:
        """Half the unit deviance and its two derivatives in eta, as fresh arrays.

        Where eta gives no valid mean, the loss is +inf and the derivatives are 0.
        """

    def expected_curvature(self, y: Array, eta: Array) -> Array:
        """Fisher's information for eta."""
        raise NotImplementedError

    def steering_curvature(self, y: Array, eta: Array, observed: Array) -> Array:
        """A positive curvature, to step by where the observed Hessian is indefinite."""
        # Near an edge the expected curvature is so large that it would hold rows there.
        return observed.clip(0) if self.edge_means else self.expected_curvature(y, eta)

    def third(self, y: Array, eta: Array) -> Array:
        """The third derivative of the loss."""
        raise NotImplementedError

    def third_along(self, y: Array, eta: Array, moved: Array) -> Array:
        """The third derivative, applied twice to a change of `eta`."""
        return self.third(y, eta) * moved**2

    def pearson(self, y: Array, eta: Array) -> Array:
        """The squared Pearson residual."""
        raise NotImplementedError

    def variance(self, mu: Array) -> Array:
        """The variance of the response at unit dispersion."""
        raise NotImplementedError

    def start_mean(self, y: Array, weights: Array | None = None) -> Array:
        """Means to start from, valid for the link."""
        return self.link.interior(y.astype(float))

    def invalid_responses(self, y: Array) -> Array:
        """Which rows break `response_rule`."""
        return ~np.isfinite(y)

    def escape_sign(self, y: Array) -> Array:
        """The direction (-1, 0 or 1) in which eta can run off while the loss keeps falling."""
        return ((y <= 0) & self.can_separate) * np.int8(self.link.vanishing_sign)

    def escape_sign_at(self, y: Array, eta: Array) -> Array:
        """`escape_sign`, also of the rows that have all but reached a finite limit."""
        return self.escape_sign(y)

    def contrasts(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Combinations of the predictors that a row's loss depends on, and which can escape.

        The first is by contrast, predictor and row. As one that can escape rises, the loss falls.
        """
        signs = self.escape_sign_at(y, eta)
        return np.where(signs == 0, 1.0, signs)[None, None], (signs != 0)[None]

    @property
    def edge_means(self) -> tuple[float, ...]:
        """The means that end the valid range at a finite eta, where a best fit may lie."""
        return ()

    def edge(self, y: Array) -> tuple[Array, Array]:
        """The eta at which each row meets an edge with a finite loss, and the side that is valid.

        The side is 1 for above, -1 for below, and 0 where the loss itself keeps a row away.
        """
        side = 1.0 * (y <= 0) * (0 in self.edge_means) - (y == 1) * (1 in self.edge_means)
        return np.where(side < 0, self.link.link(np.ones(1)), 0.0), side

    def slack(self, y: Array, eta: Array) -> Array:
        """How far inside its edge each row is."""
        bound, side = self.edge(y)
        return np.where(side == 0, np.inf, side * (eta - bound))

    def likelihood_sums(self, y: Array, eta: Array, parts: WeightParts) -> Array:
        """What `aic` needs besides the deviance, as a vector that adds over blocks."""
        return np.zeros(1)

    def aic(self, sums: Array, deviance: float, nobs: float, rank: int) -> float:
        """The AIC as R gives it, or NaN. `nobs` counts each row `frequency` times."""
        return nan

    def check(self, y: Array, eta: Array) -> None:  # noqa: B027
        """Raise OptionError if the derivatives are wrong; only a user's can be."""


def at_limit(eta: Array, moves: Sequence[Array] | Array) -> Array:
    """`eta`, but infinite in the rows that some direction moves."""
    for moved in reversed(moves):
        eta = np.where(np.abs(moved) > UNMOVED, np.copysign(np.inf, moved), eta)
    return eta


def settled(loss: Array, slope: Array, curvature: Array) -> Evaluation:
    """Give rows with no finite loss the values that `Family.evaluate` promises."""
    valid = np.isfinite(loss)
    if not valid.all():
        loss[~valid] = np.inf
        slope[~valid] = curvature[~valid] = 0.0
    return loss, slope, curvature


def times(factor: Array, values: Array) -> Array:
    """The product, taking 0 * inf as 0."""
    return np.where(factor == 0, 0.0, factor * values)


def positive_number(name: str, value: object) -> float:
    """`value` as a float, if it is a finite number above 0."""
    if isinstance(value, bool) or not isinstance(value, Real) or not isfinite(value) or value <= 0:
        raise OptionError(f"`{name}` must be a finite number above 0, not {value!r}.")
    return float(value)
