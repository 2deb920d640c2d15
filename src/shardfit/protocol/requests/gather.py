"""Requests that bring some rows of a binomial fit to the driver.

A row whose response is a share is partly an event and partly a non-event.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from shardfit.design.block import Block
from shardfit.design.layout import Layout
from shardfit.numerics import Array
from shardfit.numerics.hashing import binomial, uniform
from shardfit.protocol.codec import plain_data
from shardfit.protocol.request import Disclosure, Sums, Tally

_RESERVOIR_ROWS = 8192  # Enough for a guess, which only steers.
_FEW_ROWS = 20  # A short block may hold so many by chance.
_UNNEEDED = ("prior", "frequency", "trials", "center", "cluster", "row", "draw")


def _to_send(block: Block, **vectors: Array) -> Block:
    kept = {key: vector for key, vector in block.vectors.items() if key not in _UNNEEDED}
    return Block(block.layout, block.dense, {**kept, **vectors})


def outcome_part(block: Block, outcome: int) -> Block:
    """The rows as events (1) or as non-events (0), each weighing its share of that outcome."""
    weights = block.weighted(block.y if outcome else 1 - block.y)
    return _to_send(block, y=np.full(len(block), float(outcome)), weights=weights)


def shifted(block: Block, by: Array | float) -> Block:
    return block.having(offset=block.with_offset(np.zeros(len(block)) + by))


@plain_data
@dataclass
class Reservoir:
    """The rows with the least draws: a uniform sample, however the rows are split or sorted."""

    size: int
    seen: int = 0
    cutoff: float = 1.0
    blocks: list[Block] = field(default_factory=list)

    def offer(self, block: Block, draws: Array, outcome: int) -> None:
        eligible = block.y != 1 - outcome
        self.seen += int(np.count_nonzero(eligible))
        if len(chosen := np.flatnonzero(eligible & (draws <= self.cutoff))):
            self.blocks.append(outcome_part(block.take(chosen), outcome).having(draw=draws[chosen]))
            if sum(map(len, self.blocks)) > 1.25 * self.size:
                self._trim()

    def __iadd__(self, other: "Reservoir") -> "Reservoir":
        self.seen += other.seen
        self.blocks += other.blocks
        self._trim()
        return self

    def _trim(self) -> None:
        if sum(map(len, self.blocks)) > self.size:
            whole = Block.join(self.blocks)
            least = whole.take(np.argpartition(whole.vectors["draw"], self.size)[: self.size])
            self.blocks, self.cutoff = [least], least.vectors["draw"].max()

    def rows(self) -> Block:
        self._trim()
        return _to_send(Block.join(self.blocks))

    def sent_by(self, centers: int) -> int:
        """The bytes, if each center sends its own sample."""
        row_bytes = self.blocks[0].nbytes // len(self.blocks[0]) if self.blocks else 0
        return min(self.seen, centers * self.size) * row_bytes


@dataclass
class CasesAndControls(Sums):
    events: Reservoir
    non_events: Reservoir
    cells: Array  # The non-events' weight in each cell of the layout's coded groups, end to end.


@dataclass(frozen=True)
class CaseControl(Tally[CasesAndControls]):
    """A bounded sample of each outcome."""

    seed: int
    label = "case-control sample"
    discloses = Disclosure.ROWS

    def empty(self, layout: Layout) -> CasesAndControls:
        size = min(
            _RESERVOIR_ROWS, (1 << 20) // (1 + len(layout.dense_columns) + 2 * len(layout.coded))
        )
        cells = np.zeros(sum(len(group.columns) for group in layout.coded))
        return CasesAndControls(Reservoir(2 * size), Reservoir(size), cells)

    def add(self, reply: CasesAndControls, block: Block) -> None:
        draws = uniform(block.vectors["row"], self.seed, "case-control")
        reply.events.offer(block, draws, 1)
        reply.non_events.offer(block, draws, 0)
        if block.layout.coded:
            weights = block.weighted(1 - block.y)
            by_cell = [np.bincount(codes, weights, len(cells)) for cells, codes, _ in block.coded()]
            reply.cells += np.concatenate(by_cell)

    def reply_bytes(self, total: CasesAndControls, centers: int) -> int:
        samples = total.events.sent_by(centers) + total.non_events.sent_by(centers)
        return samples + centers * total.cells.nbytes


class Gather(Tally[list[Block]]):
    """A request for the rows that `select` picks."""

    def select(self, block: Block) -> Block:
        raise NotImplementedError

    def empty(self, layout: Layout) -> list[Block]:
        return []

    def add(self, reply: list[Block], block: Block) -> None:
        if len(selected := self.select(block)):
            reply.append(selected)

    def reply_bytes(self, total: list[Block], centers: int) -> int:
        return sum(block.nbytes for block in total)


@dataclass(frozen=True)
class Events(Gather):
    label = "gather the events"
    discloses = Disclosure.ROWS

    def select(self, block: Block) -> Block:
        return outcome_part(block.take(block.y > 0), 1)


@dataclass(frozen=True)
class Thinned(Gather):
    """Every event, and each non-event by chance."""

    guess: Array
    scale: float  # The chance for each unit of the risk under the guess.
    floor: float
    cell_floors: tuple[Array, ...]  # For each coded group, the least chance in each cell.
    seed: int
    most_share: float = 1.0  # Of a block. One that gives more rows is sent as an empty block.
    label = "gather the subsample"
    discloses = Disclosure.ROWS

    def add(self, reply: list[Block], block: Block) -> None:
        if rows := len(selected := self.select(block)):
            is_crowded = rows > self.most_share * len(block) + _FEW_ROWS
            reply.append(selected.take(np.empty(0, int)) if is_crowded else selected)

    def chances(self, block: Block) -> Array:
        chances = (self.scale * expit(block.eta(self.guess))).clip(self.floor, 1.0)
        for floors, (_, codes, _) in zip(self.cell_floors, block.coded(), strict=True):
            np.maximum(chances, floors.take(codes), out=chances)
        return chances

    def select(self, block: Block) -> Block:
        chances, rows = self.chances(block), block.vectors["row"]
        events, others = block.weighted(block.y), block.weighted(1 - block.y)
        draws = uniform(rows, self.seed, "subsample")
        if block.weights is None:
            others *= draws < chances
        else:  # A row of weight 50 is thinned as 50 rows would be.
            whole = np.floor(others + 1e-9)
            fraction = (others - whole) * (others - whole > 1e-9)
            fraction *= uniform(rows, self.seed, "subsample's fractions") < chances
            others = binomial(draws, whole, chances) + fraction
        kept = np.flatnonzero(events + others)
        weights = events[kept] + others[kept]
        return _to_send(block.take(kept), y=events[kept] / weights, weights=weights)

    def with_offsets(self, selected: Block) -> Block:
        """The selected rows, corrected so that their likelihood is a true conditional one."""
        return shifted(selected, -np.log(self.chances(selected)))

    def with_weights(self, selected: Block) -> Block:
        """The selected rows, weighted so that their sums estimate those of all the rows."""
        weights = selected.y + (1 - selected.y) / self.chances(selected)
        return selected.having(y=selected.y / weights, weights=selected.weighted(weights))
