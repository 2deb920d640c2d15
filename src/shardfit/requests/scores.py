"""The sums of squared scores that sandwich standard errors need."""

from dataclasses import dataclass

import numpy as np

from shardfit.model.block import Block
from shardfit.model.families import Family
from shardfit.model.gram import Gram
from shardfit.model.layout import Layout
from shardfit.numerics import Array
from shardfit.numerics.keyed import KeyedSums
from shardfit.requests.base import Request, Rows, Sums, Tally

_CLUSTER_NUMBERS = 1 << 21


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

    def by_cluster(self, block: Block) -> KeyedSums:
        keys, codes = np.unique(block.vectors["cluster"], return_inverse=True)
        return KeyedSums(keys, block.sums_by(codes, len(keys), self.of(block)))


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

    sums: KeyedSums | None

    def __iadd__(self, other: "FewClusters") -> "FewClusters":
        if self.sums is not None and other.sums is not None:
            self.sums += other.sums
        if self.sums is None or other.sums is None or self.sums.nbytes > 8 * _CLUSTER_NUMBERS:
            self.sums = None
        return self


@dataclass(frozen=True)
class ClusterScores(Tally[FewClusters]):
    scores: Scores
    label = "cluster scores"

    def empty(self, layout: Layout) -> FewClusters:
        return FewClusters(KeyedSums.empty(layout.width))

    def add(self, reply: FewClusters, block: Block) -> None:
        for chunk in block.chunks(block.layout.width):
            if reply.sums is not None:
                reply += FewClusters(self.scores.by_cluster(chunk))


@dataclass
class ClusterMeat(Sums):
    products: Array
    clusters: int

    @classmethod
    def of(cls, sums: KeyedSums) -> "ClusterMeat":
        keys, scores = sums.merged()
        return cls(scores.T @ scores, len(keys))


@dataclass(frozen=True)
class ClusterProducts(Request[ClusterMeat]):
    """For rows regrouped so that no cluster is split."""

    scores: Scores
    label = "cluster score products"
    needs_whole_center = True

    def answer(self, rows: Rows) -> ClusterMeat:
        sums = KeyedSums.empty(rows.layout.width)
        for block in rows:
            for chunk in block.chunks(rows.layout.width):
                sums += self.scores.by_cluster(chunk)
        return ClusterMeat.of(sums)
