"""Where the risk sets are summed: on the driver if the times are few, else by ranges of time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardfit.design.block import Block
from shardfit.design.event_times import EventTimes, keys_of, with_entries
from shardfit.design.reader import Reader, Stretch
from shardfit.errors import LimitError
from shardfit.limits import MAX_GATHERED_BYTES
from shardfit.numerics import Array
from shardfit.protocol.centers import Centers
from shardfit.protocol.grouping import Grouping
from shardfit.protocol.request import Reply, Together
from shardfit.protocol.requests.event_sums import (
    CountEvents,
    EventCounts,
    HazardProducts,
    HazardTable,
    ResidualSums,
    ScoreResiduals,
)
from shardfit.protocol.requests.risk_sets import (
    BaselineHazard,
    Bounds,
    InRanges,
    PartialLikelihood,
    PartialSums,
    RangeResiduals,
    RiskSets,
    WholeClusters,
)

TABLE_BYTES = 32 << 20  # Of the sums by time, in one reply or one range.

StepFunction = tuple[Array, Array]


def risk_sets_of(centers: Centers) -> "FewTimes":
    room = min(TABLE_BYTES, centers.engine.reply_room) // (16 * (centers.layout.width + 2))
    events = centers.ask(CountEvents(max(room, 2)))
    events.merged()
    return FewTimes(centers, events) if events.share == 1 else ManyTimes(centers, events)


class FewTimes:
    """Centers send sums by time, and no row moves."""

    _sets: RiskSets

    def __init__(self, centers: Centers, events: EventCounts) -> None:
        self.centers, self._events = centers, events
        self._beta, self._bounds = np.empty(0), Bounds.none()

    def _move_to(self, beta: Array) -> None:
        self._sets = RiskSets(self.centers.ask, self._events, beta, self._bounds, 0)

    def _ask(self, request: InRanges[Reply]) -> Reply:
        return request.of(self._sets)

    def derivatives(self, beta: Array, g: StepFunction | None = None) -> PartialSums:
        """Later questions are about these coefficients too."""
        if not np.array_equal(beta, self._beta):
            self._move_to(beta)
            self._beta = beta
        return self._ask(PartialLikelihood(beta, self._bounds, g))

    def baseline(self) -> tuple[EventTimes, Array]:
        """The times, and the cumulative hazard where the linear predictor is 0."""
        strata, times, hazards = np.hstack(self._ask(BaselineHazard(self._beta, self._bounds)))
        order = np.lexsort((times, strata))
        ordered = EventTimes(strata[order], times[order])
        return ordered, ordered.up_to(hazards[order])

    def residuals(self, by: str) -> ResidualSums:
        request = ScoreResiduals((self._sets.score_tables(),), self._beta, by)
        if self._cluster_bytes > TABLE_BYTES:
            return self.centers.ask_by_cluster(WholeClusters(request), by)
        return self.centers.ask(request).closed()

    @property
    def _cluster_bytes(self) -> float:
        """The most that the clusters' scores could take."""
        rows = self.centers.census.stored_rows * bool(self.centers.inputs.cluster)
        return 8 * rows * self.centers.layout.width


@dataclass(frozen=True, eq=False)
class _RangeReader(Reader):
    starts: EventTimes | None = None

    def __call__(self, batch: pa.RecordBatch, stretches: Sequence[Stretch] = ()) -> Block:
        assert self.starts is not None
        block = with_entries(super().__call__(batch, stretches))
        return block.having(center=np.searchsorted(self.starts.keys, keys_of(block), side="right"))


class ManyTimes(FewTimes):
    """The rows are regrouped once. What ranges owe each other is summed at their bounds."""

    _earlier: Array  # By power of g and by bound: the hazard, and the pulls, of the range before.

    def __init__(self, centers: Centers, events: EventCounts) -> None:
        strata, times = events.merged()[:2]
        stride = max(1, int(events.most * events.share / 2))
        self._starts = EventTimes(strata[stride::stride], times[stride::stride])
        ranges, rows = np.arange(len(self._starts) + 1), centers.census.stored_rows
        grouping = Grouping("center", ranges, np.full(len(ranges), rows / len(ranges)), ranges)
        design = centers.design.in_basis(centers.design.basis)  # A copy, which no cache serves.
        reader = _RangeReader(centers.inputs, design, False, centers.reader.spotless, self._starts)
        super().__init__(centers.regrouped(reader, grouping, "regroup rows by time"), events)

    def _move_to(self, beta: Array) -> None:
        self._bounds = Bounds.at(self.centers.ask, self._starts, beta)

    def _ask(self, request: InRanges[Reply]) -> Reply:
        return self.centers.ask(request)

    def derivatives(self, beta: Array, g: StepFunction | None = None) -> PartialSums:
        sums = super().derivatives(beta, g)
        self._earlier = np.zeros((len(sums.rows), len(self._starts), 1 + len(beta)))
        for place, carried in sums.carried:
            self._earlier[:, place] = carried
        tables = (HazardTable.of_hazards(self._starts, each[:, 0]) for each in self._earlier)
        parts = {str(k): HazardProducts(table, beta) for k, table in enumerate(tables)}
        sums.rows += self.centers.ask(Together(parts))
        return sums

    def residuals(self, by: str) -> ResidualSums:
        hazards, pulls = self._earlier[0, :, 0], self._earlier[0, :, 1:]
        numbers, vectors = (HazardTable.of_hazards(self._starts, each) for each in (hazards, pulls))
        if self._cluster_bytes > 4 * MAX_GATHERED_BYTES:
            raise LimitError(
                f"With so many distinct times, the clusters' scores are added on the driver, and "
                f"could take {self._cluster_bytes / 2**30:,.1f} GB; the limit is 2 GB. Round the "
                'times, or use cov_type="HC0" if each cluster is one row.'
            )
        return self._ask(RangeResiduals(self._beta, self._bounds, (numbers, vectors), by)).closed()
