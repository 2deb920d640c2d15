"""The one primitive that estimators use: ask the centers, and account for the round."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardfit.design.basis import Basis
from shardfit.design.block import CLUSTER_CELL
from shardfit.design.census import Census
from shardfit.design.design import Design
from shardfit.design.inputs import Inputs
from shardfit.design.layout import Layout
from shardfit.design.reader import Reader
from shardfit.design.vetting import NO_ROWS
from shardfit.errors import DataError, OptionError
from shardfit.families import Family
from shardfit.formula.columns import Level
from shardfit.numerics import Array
from shardfit.protocol.engine import (
    TOTAL,
    WHOLE,
    Engine,
    Portion,
    Portioning,
    Regrouping,
    Sampling,
    Shards,
    Task,
)
from shardfit.protocol.grouping import Grouping
from shardfit.protocol.ledger import Ledger
from shardfit.protocol.request import Replies, Reply, Request, Tally, Together, payload_bytes
from shardfit.protocol.requests.survey import Survey
from shardfit.protocol.shards import RowChoice, Sharding


@dataclass(frozen=True)
class Roster:
    """The centers that have rows, in the order of their labels."""

    keys: Array  # What `CenterRows.center` holds.
    labels: list[Level]
    rows: Array
    weights: Array
    events: Array  # The weighted sum of the response.

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def lead(self) -> int:
        """The place of the largest center; the first among equals."""
        return int(np.argmax(self.weights))

    @property
    def lead_label(self) -> Level:
        return self.labels[self.lead]


@dataclass(frozen=True, eq=False)
class RawCenters:
    """Rows that have no design yet. They can be asked only about their raw columns."""

    engine: Engine
    inputs: Inputs
    ledger: Ledger
    portion: Portion = field(default=WHOLE, kw_only=True)  # The rows that are asked.

    @property
    def piece_rows(self) -> Sequence[int]:
        return self.engine.piece_rows if isinstance(self.engine, Portioning) else ()

    def ask(self, request: Request[Reply]) -> Reply:
        """The sum of all centers' replies."""
        self.ledger.begin(request.name)
        if not (replies := self.engine.answer(Task(request, None))):
            raise DataError(NO_ROWS)
        self.ledger.end(payload_bytes(request), payload_bytes(replies[TOTAL]))
        return replies[TOTAL]

    def reading(self, **inputs: Any) -> "RawCenters":
        """The same rows, with some of the inputs changed."""
        changed = replace(self.inputs, **inputs)
        return RawCenters(self.engine, changed, self.ledger, portion=self.portion)

    def survey(self, design: Design, **also: Tally[Any]) -> tuple["Centers", Replies]:
        """Take the census under a design, and answer other requests in the same pass."""
        request, reader = Together({"census": Survey(), **also}), Reader(self.inputs, design)
        self.ledger.begin(request.name + self._portion_words)
        replies = self.engine.answer(Task(request, reader, portion=self.portion))[TOTAL]
        centers = self.surveyed_as(design, replies["census"])
        count = len(centers.roster)
        self.ledger.end(request.sent_bytes(count), request.reply_bytes(replies, count))
        return centers, replies

    def surveyed_as(self, design: Design, census: Census) -> "Centers":
        reader = Reader(self.inputs, design, counting=False, spotless=not census.missing)
        return Centers(self.engine, self.inputs, self.ledger, reader, census, portion=self.portion)

    @property
    def _portion_words(self) -> str:
        low, high = self.portion
        return "" if self.portion == WHOLE else f" ({high - low:.0%} of the rows)"

    def sample(self, rows: int) -> "RawCenters | None":
        """Some rows on the driver, as a center that costs no rounds; None if none may move."""
        if not isinstance(self.engine, Sampling):
            return None
        self.ledger.begin("sample")
        engine, size = self.engine.sample(rows)
        self.ledger.end(0, size)
        inputs = replace(
            self.inputs, centers=None, cluster=None, second_cluster=None, numbered=False
        )
        return RawCenters(engine, inputs, Ledger())


@dataclass(frozen=True, eq=False)
class Centers(RawCenters):
    """All of a fit's rows, under a design that they have been surveyed with."""

    reader: Reader
    census: Census

    @property
    def design(self) -> Design:
        return self.reader.design

    @property
    def layout(self) -> Layout:
        return self.design.layout

    @functools.cached_property
    def family(self) -> Family:
        response = self.inputs.formula.response[0].name
        return self.inputs.family.with_outcomes(self.design.levels.get(response, ()))

    @functools.cached_property
    def roster(self) -> Roster:
        keys, counts = self.census.centers.merged()
        labels: list[Any] = keys.tolist()
        order = list(range(len(keys)))
        if self.census.center_column is not None:
            labels = [self.census.center_labels[key] for key in labels]
            order.sort(key=labels.__getitem__)
        elif self.inputs.centers is None:
            labels = [self.engine.partition_label(key) for key in labels]
        return Roster(keys[order], [labels[place] for place in order], *counts[order, :3].T)

    @property
    def row_bytes(self) -> int:
        return 8 * (len(self.layout.dense_columns) + len(self.layout.coded) + 2)

    @property
    def weight(self) -> float:
        return float(self.roster.weights.sum())

    @property
    def row_weight(self) -> float:
        """The mean weight of a stored row."""
        return self.weight / self.census.stored_rows

    def in_basis(self, basis: Basis) -> "Centers":
        return replace(self, reader=replace(self.reader, design=self.design.in_basis(basis)))

    def ask(self, request: Request[Reply]) -> Reply:
        engine = self._by_center if request.needs_whole_center else self.engine
        return self._total(engine, request, len(self.roster))

    def ask_each(self, request: Request[Reply]) -> list[Reply]:
        """Each center's reply, in the roster's order."""
        return self._each(request, self.roster.keys.tolist(), None)

    def ask_lead(self, request: Request[Reply]) -> Reply:
        key = int(self.roster.keys[self.roster.lead])
        return self._each(request, [key], key)[0]

    def ask_by_cluster(self, request: Request[Reply], vector: str = "cluster") -> Reply:
        """The summed reply over rows regrouped so that no cluster is split."""
        vector = "cluster" if vector == CLUSTER_CELL else vector  # It holds its cells whole.
        grouping = Grouping.of_hashes(vector, self.census.stored_rows, self.row_bytes)
        engine = self.regrouped(self.reader, grouping, "regroup rows by cluster").engine
        return self._total(engine, request, len(grouping.starts))

    def regrouped(self, reader: Reader, grouping: Grouping, purpose: str) -> "Centers":
        """The rows as `reader` makes them, with the grouping's groups as whole centers."""
        engine = self._moving(purpose).regroup(reader, grouping)
        self.ledger.end(0, self.census.stored_rows * self.row_bytes)
        return replace(self, engine=engine, inputs=replace(self.inputs, centers=None))

    def in_shards(self, sharding: Sharding, effect: str) -> "Centers":
        engine = self._moving(f"regroup rows by {effect}").shard(self.reader, sharding)
        self.ledger.end(0, self.census.stored_rows * self.row_bytes)
        return replace(self, engine=engine)

    def keep(self, choice: RowChoice) -> None:
        assert isinstance(self.engine, Shards), "only shards can lose rows"
        self.engine.keep(choice)

    def _total(self, engine: Engine, request: Request[Reply], count: int) -> Reply:
        self.ledger.begin(request.name + self._portion_words)
        reply = engine.answer(Task(request, self.reader, portion=self.portion))[TOTAL]
        loss = getattr(reply, "loss", None)
        self.ledger.end(request.sent_bytes(count), request.reply_bytes(reply, count), loss)
        return reply

    def _each(self, request: Request[Reply], keys: list[int], only: int | None) -> list[Reply]:
        engine = self._by_center
        self.ledger.begin(request.name if only is None else f"{request.name} (one center)")
        by_key = engine.answer(Task(request, self.reader, by_center=True, only=only))
        replies = [by_key[key] for key in keys]
        self.ledger.end(request.sent_bytes(len(keys)), payload_bytes(replies))
        return replies

    @functools.cached_property
    def _by_center(self) -> Engine:
        """Making centers puts rows where they are taken to be already, so it is no round."""
        if self.inputs.centers is None:
            return self.engine
        keys, counts = self.census.centers.merged()
        grouping = Grouping.of_centers(keys, counts[:, 3], self.row_bytes)
        return self._moving("regroup rows into centers").regroup(self.reader, grouping)

    def _moving(self, purpose: str) -> Regrouping:
        if not isinstance(self.engine, Regrouping):
            raise OptionError(f"This fit would {purpose}, and here no row may move.")
        self.ledger.begin(purpose)
        return self.engine
