"""The sums of squared scores that sandwich standard errors need."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardfit.model.block import Block
from shardfit.model.families import Family
from shardfit.model.gram import Gram
from shardfit.model.layout import Layout
from shardfit.numerics import Array
from shardfit.numerics.keyed import KeyedSums, KeyTable
from shardfit.requests.base import Request, Rows, Sums, Tally


@dataclass(frozen=True)
class Scores:
    """Each row's weighted score, which is zero in the limit for a separated row."""

    family: Family
    beta: Array
    directions: tuple[Array, ...] = ()

    def of(self, block: Block) -> Array:
        scores = block.weighted(self.family.evaluate(block.y, block.eta(self.beta))[1])
        if self.directions:
            scores[block.limit_signs(self.directions) != 0] = 0.0
        return scores

    def by_cluster(self, rows: Rows) -> Iterator[tuple[Array, Array]]:
        """For one stretch of rows after another: its clusters, and their summed scores."""
        for chunk in (chunk for block in rows for chunk in block.chunks(rows.layout.width)):
            keys, codes = np.unique(chunk.vectors["cluster"], return_inverse=True)
            yield keys, chunk.sums_by(codes, len(keys), self.of(chunk))


@dataclass(frozen=True)
class ScoreProducts(Tally[Gram]):
    scores: Scores
    label = "score products"

    def empty(self, layout: Layout) -> Gram:
        return Gram(layout)

    def add(self, reply: Gram, block: Block) -> None:
        if len(block):
            # A repeated row adds its square that many times, not the square of its total.
            reply.add(block, self.scores.of(block) ** 2 / block.vectors.get("frequency", 1.0))


@dataclass
class FewClusters:
    """Scores summed by cluster, or None once there are too many clusters to send."""

    table: KeyTable | None

    def __iadd__(self, other: "FewClusters") -> "FewClusters":
        if not (self.table and other.table and self.table.add_table(other.table)):
            self.table = None
        return self


@dataclass(frozen=True)
class ClusterScores(Request[FewClusters]):
    scores: Scores
    most: int  # Clusters.
    label = "cluster scores"

    def expected_bytes(self, layout: Layout) -> int:
        return 8 * self.most * layout.width

    def answer(self, rows: Rows) -> FewClusters:
        table = KeyTable(rows.layout.width, self.most)
        fits = all(table.add(*sums) for sums in self.scores.by_cluster(rows))
        return FewClusters(table if fits else None)


@dataclass
class ClusterMeat(Sums):
    products: Array
    clusters: int

    @classmethod
    def of(cls, scores: Array) -> "ClusterMeat":
        return cls(scores.T @ scores, len(scores))


@dataclass(frozen=True)
class ClusterProducts(Request[ClusterMeat]):
    """For rows regrouped so that no cluster is split."""

    scores: Scores
    label = "cluster score products"
    needs_whole_center = True

    def answer(self, rows: Rows) -> ClusterMeat:
        total = KeyedSums.empty(rows.layout.width)
        for sums in self.scores.by_cluster(rows):
            total += KeyedSums(*sums)
        return ClusterMeat.of(total.merged()[1])
