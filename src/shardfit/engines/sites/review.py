"""The kinds of question that a site answers, and what it checks before it answers each."""

import functools
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardfit.design.basis import Basis
from shardfit.design.inputs import RandomCenters
from shardfit.engines.sites.escapes import EscapeSums
from shardfit.engines.sites.footprints import Footprint
from shardfit.engines.sites.policy import Policy, RefusalError
from shardfit.engines.sites.weighting import Weighting
from shardfit.families import Family
from shardfit.families.family import UNMOVED
from shardfit.numerics import Array
from shardfit.protocol.centers import Centers
from shardfit.protocol.request import CenterRows, Disclosure, Request
from shardfit.protocol.requests.derivatives import Derivatives, FirstGuess, NullLoss
from shardfit.protocol.requests.follow_up import FOLLOWED_ROWS
from shardfit.protocol.requests.gradients import ColumnCurvature, Gradient
from shardfit.protocol.requests.jackknife import InflatedProducts
from shardfit.protocol.requests.leverage import Leveraged
from shardfit.protocol.requests.local_fit import LocalFit
from shardfit.protocol.requests.moments import BiasTerms, GradientSpread, Influence
from shardfit.protocol.requests.outcomes import OutcomesByLevel
from shardfit.protocol.requests.own_risk_sets import OwnPartialLikelihood
from shardfit.protocol.requests.scores import ClusterProducts, ScoreProducts, TagMoments
from shardfit.protocol.requests.separation import Escape, Remaining, Separated
from shardfit.protocol.requests.survey import CrossProduct, Projection

ANSWERED = (
    *(Derivatives, Gradient, NullLoss, FirstGuess, ColumnCurvature, LocalFit),
    *(GradientSpread, Influence, BiasTerms, ScoreProducts, ClusterProducts, TagMoments),
    *(CrossProduct, Projection, OutcomesByLevel, Escape, EscapeSums, InflatedProducts),
    OwnPartialLikelihood,
)
ON_THE_EDGE = (
    "The best fit seems to lie on the edge of what the family allows, where it is set by single "
    "rows that no site may send. Use the family's default link; for risk ratios, use "
    'family="poisson" with cov_type="HC1".'
)
_IMPOSSIBLE = "The request's coefficients give some row an infinite or impossible mean."
_HARMLESS = Disclosure.SUMS | Disclosure.LEVEL_NAMES | Disclosure.OWN_COEFFICIENTS
_LOOSEST_FIT = 0.05
_GAP = 2.0
_OVERWHELMING = 1e30


def innermost(request: Request[Any]) -> Request[Any]:
    """The request within one that is put to the remaining rows, or to Firth's augmented ones."""
    if isinstance(request, Remaining) and isinstance(request.request, Derivatives | Escape):
        return request.request
    if isinstance(request, Leveraged) and isinstance(request.request, Derivatives):
        return request.request
    return request


def _without_steering(request: Any) -> Any:
    """That Hessian may differ from the observed in one row only. The expected one steers too."""
    if (inner := innermost(request)) is not request:
        return replace(request, request=_without_steering(inner))
    if isinstance(inner, Derivatives) and inner.hessian == "steering" and not inner.family.is_joint:
        return replace(inner, hessian="expected")
    return request


@dataclass(eq=False)
class Review:
    """One question, put to a site's rows in the design that it names."""

    centers: Centers
    policy: Policy
    request: Request[Any]
    footprints: list[Footprint] = field(default_factory=list)  # Still to be checked together.
    tells_a_bound: bool = False

    def answer(self) -> Any:
        request = self.request = _without_steering(self.request)
        inner = innermost(request)
        if not isinstance(inner, ANSWERED) or request.disclosure & ~_HARMLESS:
            raise RefusalError(
                f"No site answers a request for `{type(request).__name__}`.", can_loosen=False
            )
        if getattr(inner, "edge", 0):
            raise RefusalError(ON_THE_EDGE, can_loosen=False)
        self._check_family(inner)
        self._rests_on(())
        self._rests_on(getattr(request, "directions", ()))
        match inner:
            case Derivatives() | Gradient() | NullLoss():
                return self._derivatives(inner)
            case ColumnCurvature() | BiasTerms():
                self._require_valid(inner.family, inner.beta)
            case GradientSpread() | Influence():
                self._require_valid(inner.family, inner.beta, squares_scores=True)
            case FirstGuess():
                self._require_valid(inner.family, None, is_uneven=True)
            case ScoreProducts() | ClusterProducts() | TagMoments() | InflatedProducts():
                scores = inner.scores
                self._rests_on(scores.directions)
                kept = Remaining(Gradient(scores.family, scores.beta), scores.directions)
                self._require_valid(
                    scores.family, scores.beta, alteration=kept, squares_scores=True
                )
                if isinstance(inner, InflatedProducts):
                    self._check_inflation(inner)
            case OwnPartialLikelihood():
                return self._partial_likelihood(inner)
            case LocalFit():
                return self._local_fit(inner)
            case Escape():
                return self._escapes(inner)
            case OutcomesByLevel():
                return self._outcomes(inner)
        if isinstance(request, ClusterProducts):
            return self.centers.ask_by_cluster(request)
        return self.centers.ask(request)

    def _rests_on(self, directions: tuple[Array, ...]) -> None:
        self.footprints.append(replace(self._footprint, directions=directions))

    @functools.cached_property
    def _footprint(self) -> Footprint:
        return Footprint(self.centers.inputs, self.centers.design)

    def _check_family(self, request: Request[Any]) -> None:
        holder = getattr(request, "scores", None) or getattr(request, "solver", request)
        family = getattr(holder, "family", self.centers.family)
        planned = self.centers.family
        if planned.estimates_theta and family.name == planned.name:  # Any theta.
            planned = family.with_link(planned.link)
        if (family.description, family.cut_points) != (planned.description, planned.cut_points):
            raise RefusalError(
                f"The request is about {family.description}, unlike the plan.", can_loosen=False
            )

    def _is_valid(self, family: Family, beta: Array | None, **how: Any) -> bool:
        weighting = Weighting(self._footprint, family, beta, **how)
        return weighting.check(self.centers.engine, self.policy)

    def _require_valid(self, family: Family, beta: Array | None, **how: Any) -> None:
        if not self._is_valid(family, beta, **how):
            raise RefusalError(_IMPOSSIBLE, can_loosen=False)

    def _derivatives(self, inner: Derivatives | Gradient | NullLoss) -> Any:
        request, family = self.request, inner.family
        is_null = isinstance(inner, NullLoss)
        beta = inner.constants if isinstance(inner, NullLoss) else inner.beta
        if isinstance(request, Leveraged):
            self._check_leverages(request, family, inner)
        alteration = None if request is inner else request
        # Separated rows are at their limit, whatever the coefficients.
        if isinstance(request, Separated) or self._is_valid(
            family, beta, alteration=alteration, is_null=is_null
        ):
            reply = self.centers.ask(request)
            if np.isfinite(reply[0] if is_null else reply.loss):
                return reply
        if family.link.unit_scale and not (family.edge_means or family.cut_points):  # Overflow.
            raise RefusalError(_IMPOSSIBLE, can_loosen=False)
        # The other sums would be those of the valid rows alone.
        self.tells_a_bound, blank = True, inner.empty(self.centers.layout)
        return (
            np.append(np.inf, blank[1:])
            if isinstance(blank, np.ndarray)
            else replace(blank, loss=np.inf)
        )

    def _partial_likelihood(self, request: OwnPartialLikelihood) -> Any:
        """Given the hazards, a row weighs what it would in a Poisson model of the event."""
        centers, share = self.centers, FOLLOWED_ROWS / self.centers.census.stored_rows
        if not centers.family.is_survival:
            raise RefusalError(
                "The request is about a Cox model, unlike the plan.", can_loosen=False
            )
        if request.checks and share < 1:
            centers = centers.reading(numbered=True).survey(centers.design)[0]
        sets = request.risk_sets(centers.ask)
        hazards = sets.table(np.ones(len(sets.times)))
        self._require_valid(
            centers.family, request.beta, hazards=hazards, squares_scores=request.scores
        )
        return request.of(sets, share)

    def _check_leverages(self, request: Leveraged, family: Family, inner: Any) -> None:
        """Leverages are cut off at 0, so an indefinite matrix could pick out one row."""
        sizes = np.sqrt(np.abs(request.inverse.diagonal())).clip(1e-150)
        scaled = (request.inverse + request.inverse.T) / sizes / sizes[:, None]
        if not np.linalg.eigvalsh(scaled).min() > -1e-9:
            raise RefusalError(
                "The request's inverse information is not positive definite.", can_loosen=False
            )
        self._require_valid(family, request.anchor)
        alone = replace(request, inverse=request.inverse * (_OVERWHELMING / sizes.max() ** 2))
        self._require_valid(family, inner.beta, alteration=alone, is_uneven=True)

    def _check_inflation(self, request: InflatedProducts) -> None:
        """All sites have more information than one, so no leverage passes that checked here."""
        scores = request.scores
        own = Remaining(Derivatives(scores.family, scores.beta, "expected"), scores.directions)
        information = self.centers.ask(own).hessian.information()
        shares = np.linalg.eigvals(information @ (request.bread + request.bread.T) / 2).real
        if not (-1e-6 < shares.min() <= shares.max() < 1.01 and 0 <= request.power <= 1):
            raise RefusalError("The request's leverages are not the study's.", can_loosen=False)

    def _local_fit(self, request: LocalFit) -> Any:
        request = replace(request, tolerance=min(_LOOSEST_FIT, request.tolerance), directions=())
        whole = self.centers.reading(centers=RandomCenters(1, 0)).survey(self.centers.design)[0]
        fit = whole.ask_lead(request)
        if fit.beta is not None:
            self._require_valid(request.solver.family, fit.beta)
            # A fit can be made to stop where it starts.
            self._is_valid(request.solver.family, request.start, is_uneven=True)
        return fit

    def _escapes(self, inner: Escape) -> Any:
        """Only a direction that separates may split the rows. Any other could cut them anywhere."""
        reply = self.centers.ask(self.request)
        earlier = getattr(self.request, "directions", ())
        farther = Remaining(replace(inner, threshold=_GAP * inner.threshold), earlier)
        # Rows that are just past the threshold may be there by chance, and be few.
        if not reply.harmed_rows and self.centers.ask(farther).escaping_rows == reply.escaping_rows:
            self._rests_on((*earlier, inner.direction * (UNMOVED / _GAP / inner.threshold)))
            return reply
        self.tells_a_bound = True
        unmoved = self.centers.ask(Remaining(replace(inner, threshold=np.inf), earlier))
        return replace(unmoved, harmed_rows=unmoved.other_rows)

    def _outcomes(self, request: OutcomesByLevel) -> Any:
        """Says of each level only whether all its responses lie at one extreme."""
        plain = self.centers.in_basis(Basis(np.zeros(self.centers.layout.width)))
        reply = plain.ask(request)
        return replace(reply, signs=np.where(np.abs(reply.signs) == reply.rows, reply.signs, 0.0))


@dataclass(frozen=True)
class ClusterSizes(Request[Counter[int]]):
    """How many clusters have each number of rows, up to `most`. It never leaves a site."""

    most: int
    needs_whole_center = True

    @property
    def name(self) -> str:
        return "cluster sizes"

    def answer(self, rows: CenterRows) -> Counter[int]:
        keys = np.concatenate([block.vectors["cluster"] for block in rows])
        return Counter(np.unique(keys, return_counts=True)[1].clip(max=self.most).tolist())
