"""Sandwich covariances, in the conventions of R's `sandwich` package, and what they miss."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh, solve_triangular

from shardfit.choices import BY_LEVERAGE
from shardfit.design.inputs import Inputs
from shardfit.errors import DataError, OptionError
from shardfit.estimators.estimate import Estimate, Pooled
from shardfit.estimators.problem import Problem
from shardfit.numerics import Array
from shardfit.numerics.blas import threads_for
from shardfit.numerics.information import Information
from shardfit.numerics.linear import cholesky, embedded, submatrix
from shardfit.protocol.centers import Centers
from shardfit.protocol.requests.jackknife import (
    ClusterInformation,
    ClusterMoves,
    InflatedProducts,
    Moves,
)
from shardfit.protocol.requests.scores import (
    ClusterProducts,
    ClusterScores,
    ScoreProducts,
    Scores,
    TagMoments,
    two_way,
    ways_of,
)

_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}  # Of 1 - leverage, which divides each score.
_KEY_BYTES = 24
_SMALL_TABLE_BYTES = 16 << 20  # Cheaper than regrouping, however few the rows.
_FLAT = 1e-6  # Of the scores' usual variance: far above the error of a converged fit.
_ONE_TAG = 1e-9  # A variance of tags that is only rounding.
_SKETCH = 8  # Random mixtures: enough to give a variance to within a small factor.


@dataclass(frozen=True)
class Sandwich:
    covariance: Array
    clusters: int | None
    dispersion: float  # The usual ratio of this covariance to the inverse information.
    may_be_singular: bool
    unmeasured: Array | None  # As in `FittedModel`.


def sandwich(
    problem: Problem, estimate: Estimate, pooled: Pooled, bread: Array, cov_type: str
) -> Sandwich:
    centers, rank = problem.centers, int(problem.free.sum())
    directions = estimate.separation.directions if estimate.separation else ()
    scores = Scores(estimate.family, (pooled.last or estimate).beta, directions)
    rows, clusters, free = centers.roster.rows.sum(), None, bread.diagonal() > 0
    ways = ways_of(centers.inputs)
    if estimate.edge and cov_type in BY_LEVERAGE:
        raise OptionError(
            f"The best fit lies on the edge of what {estimate.family.description} allows, where "
            f'rows have no leverage for `{cov_type}`. Use "HC1" or "cluster", or the default link.'
        )
    if estimate.meat:  # R's `survival` makes no correction for few clusters.
        meat, clusters = estimate.meat.products, min(estimate.meat.clusters, default=None)
        correction = rows / (rows - rank) if cov_type == "HC1" else 1.0
        _require_clusters(centers.inputs, estimate.meat.clusters)
    elif cov_type == "cluster":
        meats = [_cluster_meat(centers, replace(scores, by=vector)) for vector in ways]
        (meat, clusters), correction = combined_meat(centers.inputs, meats, each=True), 1.0
    elif cov_type == "CR3":
        meat, clusters = _jackknife_meat(centers, scores, pooled.information, free)
        correction = (clusters - 1) / clusters
    elif cov_type in _LEVERAGE_POWERS:
        request = InflatedProducts(scores, bread, _LEVERAGE_POWERS[cov_type])
        meat, correction = centers.ask(request).information().matrix(), 1.0
    else:
        meat = centers.ask(ScoreProducts(scores)).information().matrix()
        correction = 1.0 if cov_type == "HC0" else rows / (rows - rank) if rows > rank else np.nan

    dispersion = float(np.fmax(np.vdot(bread, meat) / max(rank, 1), pooled.pearson / rows))
    # Away from the likelihood's maximum, what is left of its gradient passes for variation.
    # Firth's penalty moves the estimate by under a standard error for each term.
    gradient = (pooled.last or pooled).gradient
    left = rank if estimate.penalty else gradient @ bread @ gradient
    floor = _FLAT * dispersion + 2 * left
    may_be_singular = cholesky(submatrix(meat - floor * pooled.information.matrix(), free)) is None
    unmeasured = None
    if may_be_singular:
        lone = np.hstack([_lone_directions(centers, replace(scores, by=v), free) for v in ways[:2]])
        information = np.einsum("ij,ij->j", lone, pooled.information @ lone)
        is_flat = np.einsum("ij,ij->j", lone, meat @ lone) < floor * information
        if is_flat.any():
            unmeasured = sketch(lone[:, is_flat] * np.sqrt(dispersion / information[is_flat]))
    covariance = bread @ meat @ bread
    covariance = (covariance + covariance.T) * (correction / 2)
    return Sandwich(covariance, clusters, dispersion, may_be_singular, unmeasured)


def _cluster_meat(centers: Centers, scores: Scores) -> tuple[Array, int]:
    """A few clusters' scores are sent as they are. Many are summed where the rows are."""
    rows = centers.census.stored_rows
    # A cluster's sums spell out every level, so they can outweigh the rows that they stand for.
    room = max(_SMALL_TABLE_BYTES, rows * (centers.row_bytes + _KEY_BYTES))
    most = min(room, centers.engine.reply_room) // (8 * len(scores.beta) + _KEY_BYTES)
    if table := centers.ask(ClusterScores(scores, int(min(most, rows)))).table:
        sums = table.sums
        return sums.T @ sums, len(sums)
    products = centers.ask_by_cluster(ClusterProducts(scores), scores.by)
    return products.matrix(centers.layout), products.clusters


def combined_meat(inputs: Inputs, meats: list[tuple[Array, int]], each: bool) -> tuple[Array, int]:
    """The meat of one way or two, times G / (G - 1); and G.

    That factor is that of `each`, as in sandwich, or else of the smallest G, as in fixest.
    """
    _require_clusters(inputs, [count for _, count in meats])
    fewest = min(count for _, count in meats)
    return two_way([meat / (1 - 1 / (count if each else fewest)) for meat, count in meats]), fewest


def _jackknife_meat(
    centers: Centers, scores: Scores, information: Information, free: Array
) -> tuple[Array, int]:
    """The meat with which a sandwich adds up the moves from leaving out each cluster."""
    factor = cholesky(submatrix(information.matrix(), free))
    assert factor is not None, "the bread is its inverse"
    root = np.zeros((len(free), len(factor)))
    root[free] = solve_triangular(factor, np.eye(len(factor)), lower=True).T
    found = centers.ask(
        ClusterInformation.within(scores, centers.layout, centers.engine.reply_room)
    )
    if found.sums is None:
        moves = centers.ask_by_cluster(ClusterMoves(scores, root), "cluster")
    else:
        (moves := Moves.none(root)).add_summed(found, root)
    _require_clusters(centers.inputs, [moves.clusters])
    return embedded(factor @ moves.products @ factor.T, free), moves.clusters


def _require_clusters(inputs: Inputs, counts: list[int]) -> None:
    for variable, count in zip(inputs.clusters.values(), counts, strict=False):
        if count < 2:
            raise DataError(
                f"`{variable.name}` has only one value among the usable rows, and "
                'cluster standard errors need more. Name a finer column, or use cov_type="HC1".'
            )


def _lone_directions(centers: Centers, scores: Scores, free: Array) -> Array:
    """The changes of the coefficients that move the rows of one cluster and no others.

    The fit sets that cluster's score along them to zero, so a sandwich sees no variance there.
    Give each cluster a random tag. Such a direction is an eigenvector of the cross-product
    weighted by the tags, and the only kind over whose rows the tag does not vary.
    """
    moments = centers.ask(TagMoments(scores))
    plain, tagged = (
        submatrix(gram.information().matrix(), free) for gram in (moments.plain, moments.tagged)
    )
    with threads_for(len(plain)):
        means, vectors = eigh(tagged.T, plain.T, overwrite_a=True, overwrite_b=True)
        del plain, tagged
        squares = np.einsum(
            "ij,ij->j", vectors, submatrix(moments.squared.information().matrix(), free) @ vectors
        )
    is_lone = squares - means**2 < _ONE_TAG
    directions = np.zeros((len(free), is_lone.sum()))
    directions[free] = vectors[:, is_lone]
    return directions


def sketch(root: Array) -> Array:
    """A few columns whose product with their transpose is about that of `root`."""
    if root.shape[1] <= _SKETCH:
        return root
    return root @ np.random.default_rng(0).normal(size=(root.shape[1], _SKETCH)) / _SKETCH**0.5
