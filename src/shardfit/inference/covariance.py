"""Sandwich covariances, in the conventions of R's `sandwich` package."""

from shardfit.engines.centers import Centers
from shardfit.errors import DataError
from shardfit.numerics import Array
from shardfit.requests.scores import (
    ClusterMeat,
    ClusterProducts,
    ClusterScores,
    ScoreProducts,
    Scores,
)

_KEY_BYTES = 24


def sandwich(centers: Centers, scores: Scores, bread: Array, cov_type: str, rank: int) -> Array:
    if cov_type == "cluster":
        meat = _cluster_meat(centers, scores)
    else:
        meat = centers.ask(ScoreProducts(scores)).matrix()
        if cov_type == "HC1":
            rows = centers.roster.rows.sum()
            meat = meat * (rows / (rows - rank) if rows > rank else float("nan"))
    covariance = bread @ meat @ bread
    return (covariance + covariance.T) / 2


def _cluster_meat(centers: Centers, scores: Scores) -> Array:
    """A few clusters' scores are sent as they are. Many are summed where the rows are."""
    room = centers.engine.reply_room // (8 * centers.layout.width + _KEY_BYTES)
    most = int(min(room, centers.census.stored_rows))
    if table := centers.ask(ClusterScores(scores, most)).table:
        meat = ClusterMeat.of(table.contents()[1])
    else:
        meat = centers.ask_by_cluster(ClusterProducts(scores))
    if meat.clusters < 2:
        assert centers.inputs.cluster is not None
        raise DataError(
            f"`{centers.inputs.cluster.name}` has only one value among the usable rows, and "
            'cluster standard errors need more. Name a finer column, or use cov_type="HC1".'
        )
    return meat.products * meat.clusters / (meat.clusters - 1)
