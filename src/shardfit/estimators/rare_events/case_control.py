"""How the rare-event methods begin: a guess from events and non-events met during the survey.

The head of the files may hold no events, so the exact fit's pilot does not serve.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardfit.design.block import Block, coalesce
from shardfit.errors import LimitError
from shardfit.estimators.problem import Problem, Settings
from shardfit.estimators.setup.pilot import set_up_and_ask
from shardfit.estimators.setup.sample_fit import WIDEST_FIT, RidgeLoss
from shardfit.numerics import Array
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.engine import HeldBlocks
from shardfit.protocol.ledger import Ledger
from shardfit.protocol.request import Tally
from shardfit.protocol.requests.gather import CaseControl, CasesAndControls, shifted
from shardfit.protocol.requests.likeness import PartitionMoments, PartitionSums
from shardfit.protocol.requests.survey import CrossProduct

_BLOCK_BYTES = 1 << 20  # Gathered rows come in scraps, and each block has a fixed cost.


@dataclass(frozen=True, eq=False)
class RareProblem(Problem):
    cases: CasesAndControls = field(kw_only=True)
    guess: Array = field(kw_only=True)
    partitions: PartitionSums | None = field(kw_only=True)  # If nobody chose the centers.
    notes: tuple[str, ...] = ()

    @property
    def row_bytes(self) -> float:
        rows = self.cases.events.rows()
        return rows.nbytes / len(rows)

    @property
    def non_events(self) -> Array:
        """Their weight in each center."""
        roster = self.centers.roster
        return np.asarray(roster.weights - roster.events).clip(0)


def set_up_with_cases(centers: RawCenters, settings: Settings, compare: bool = True) -> RareProblem:
    requests: dict[str, Tally[Any]] = {"cases": CaseControl(settings.seed)}
    if compare and centers.inputs.centers is None:
        requests["partitions"] = PartitionMoments()
    problem, replies = set_up_and_ask(centers.reading(numbered=True), settings, requests)
    problem.require_both_outcomes()
    cases, partitions = replies["cases"], replies.get("partitions")
    guess = _guess(problem, cases)
    return problem.extended(RareProblem, cases=cases, guess=guess, partitions=partitions)


def on_driver(problem: Problem, blocks: Iterable[Block]) -> Problem:
    """The same problem over gathered rows, whose offsets correct for how they were chosen."""
    engine = HeldBlocks(list(coalesce(blocks, _BLOCK_BYTES)))
    return problem.over(replace(problem.centers, engine=engine, ledger=Ledger()))


def _guess(problem: Problem, cases: CasesAndControls) -> Array:
    """A case-control fit, whose offset undoes the sampling (Prentice and Pyke 1979)."""
    if len(problem.free) <= WIDEST_FIT:
        both = cases.events.rows(), cases.non_events.rows()
        odds = len(both[0]) / cases.events.seen * cases.non_events.seen / len(both[1])
        rows = on_driver(problem, [shifted(block, np.log(odds)) for block in both]).centers
        squares = rows.ask(CrossProduct()).information().diagonal() / sum(map(len, both))
        if found := RidgeLoss.of(rows, problem.solver, squares).minimum(problem.null.mean_offset):
            return found[0].target
    return problem.null_start


def refuse_past(limit: int, size: float, task: str, remedy: str) -> None:
    if size > limit:
        raise LimitError(
            f"{task}, {size / 2**20:,.0f} MB, which is past the limit of {limit / 2**20:,.0f} MB. "
            f"Use {remedy}."
        )
