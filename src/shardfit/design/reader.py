"""From a batch of raw rows to a block that can be fitted, setting aside the rows that cannot."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardfit.design.block import Block
from shardfit.design.census import Cause, Census, Fault, Gap
from shardfit.design.design import Design
from shardfit.design.dropped import trace_gaps
from shardfit.design.effects import LevelSet, effect_keys, effect_values
from shardfit.design.event_times import with_near_ties
from shardfit.design.frame import Frame, as_keys
from shardfit.design.inputs import Inputs, RandomCenters
from shardfit.design.unseen import replace_unseen
from shardfit.design.vetting import refuse_many_outcomes
from shardfit.formula.columns import as_codes
from shardfit.formula.expressions import evaluate
from shardfit.formula.formula import Variable
from shardfit.numerics import Array
from shardfit.numerics.hashing import uniform
from shardfit.numerics.keyed import KeyedSums

ROW_BITS = 40  # A row's number has its partition above these bits.
_CHECKED_ROWS = 16  # A wrong derivative in a user's loss shows in almost any row.


class Stretch(NamedTuple):
    """Where some consecutive rows of a batch come from."""

    partition: int
    first_row: int
    rows: int


def columns_of_batch(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


@dataclass(frozen=True, eq=False)
class Reader:
    inputs: Inputs
    design: Design
    counting: bool = True  # Whether blocks come with a census.
    spotless: bool = False  # Whether a census found no missing value, so none need be sought.

    def __call__(self, batch: pa.RecordBatch, stretches: Sequence[Stretch] = ()) -> Block:
        stretches = stretches or [Stretch(0, 0, batch.num_rows)]
        inputs, columns = self.inputs, columns_of_batch(batch)
        frame = self.design.frame(inputs.variables, columns, batch.num_rows)
        missing, infinite = ({}, {}) if self.spotless else frame.gaps()
        unseen = (
            {} if inputs.unseen == "error" else replace_unseen(frame, self.design, inputs.unseen)
        )
        vectors = self._response(frame) | self._follow_up(frame)
        keyed = {role: evaluate(v.expression, columns, {}) for role, v in inputs.keyed.items()}
        for role, variable in inputs.keyed.items():
            vectors[role], absent = as_keys(keyed[role], variable.kind)
            if absent.any():
                missing[variable.name] = absent
        effects = [(effect, effect_values(effect, columns)) for effect in inputs.formula.effects]
        for place, (effect, crossed) in enumerate(effects):
            vectors[f"effect{place}"], absences = effect_keys(effect, crossed)
            pairs = zip(effect.variables, absences, strict=True)
            missing |= {variable.name: absent for variable, absent in pairs if absent.any()}
        vectors.update(self._numbering(stretches))

        usable = np.ones(frame.rows, bool)
        for mask in (*missing.values(), *unseen.values()):
            usable &= ~mask
        unexposed = self._unexposed(frame, infinite)
        # With no exposure, a response of 0 is certain under any coefficients, so it says nothing.
        idle = {name: mask & usable & (vectors["y"] == 0) for name, mask in unexposed.items()}
        for mask in idle.values():
            usable &= ~mask
        census = None
        if self.counting:
            variables = (*inputs.variables, *inputs.keyed.values())
            gaps = trace_gaps(variables, missing, columns, inputs.states)
            gaps |= {(name, Cause.UNSEEN): mask for name, mask in unseen.items() if mask.any()}
            gaps |= {(name, Cause.UNEXPOSED): mask for name, mask in idle.items() if mask.any()}
            gaps |= self._without_effect(missing)
            faults = {(name, Fault.UNEXPOSED): mask for name, mask in unexposed.items()}
            faults |= {(name, Fault.INFINITE): mask for name, mask in infinite.items()}
            census = self._screen(frame, vectors, usable, gaps, faults)
        if "weights" in vectors:
            usable &= vectors["weights"] != 0
        kept = None if usable.all() else np.flatnonzero(usable)
        if kept is not None:
            frame, vectors = frame.take(kept), {key: v[kept] for key, v in vectors.items()}

        block = self.design.block(frame).having(**vectors)
        if census is None:
            return block
        if stretches[0].first_row == 0:
            # A user's loss is tried both near each response and near zero.
            y = block.y[:_CHECKED_ROWS]
            inputs.family.check(np.tile(y, 2), np.concatenate([y, 0 * y]))
        if inputs.family.is_categorical:
            name = inputs.formula.response[0].name
            refuse_many_outcomes(name, len(census.levels[name]))
            weights = np.bincount(frame.codes[name], block.weights)
            census.outcomes = {frame.levels[name][at]: weights[at] for at in weights.nonzero()[0]}
        census.centers, examples = _count_by_center(block, stretches, kept)
        for place, (effect, crossed) in enumerate([] if self.design.effects else effects):
            census.effects[effect.name] = LevelSet.of(
                effect, vectors[f"effect{place}"], crossed, kept
            )
        if isinstance(inputs.centers, Variable):
            values = keyed["center"].take(examples if kept is None else kept[examples])
            codes, labels = as_codes(values, inputs.centers.kind)
            keys = census.centers.merged()[0].tolist()
            census.center_column = inputs.centers.name
            census.center_labels = {k: labels[c] for k, c in zip(keys, codes.tolist(), strict=True)}
        return replace(block, census=census)

    def _without_effect(self, missing: dict[str, Array]) -> dict[Gap, Array]:
        fitted = (each for each in self.design.effects if each.key in missing)
        return {(each.effect.name, Cause.NO_EFFECT): missing[each.key] for each in fitted}

    def _response(self, frame: Frame) -> dict[str, Array]:
        """The response and every kind of weight."""
        inputs, (first, *failures) = self.inputs, self.inputs.formula.response
        weights = {}
        if inputs.weights:
            weights["frequency" if inputs.frequency else "prior"] = frame.numbers[
                inputs.weights.name
            ]
        with np.errstate(all="ignore"):
            if first.is_factor:
                codes = frame.recoded(first.name, self.design.codes[first.name], 0)
                y = (codes if inputs.family.is_categorical else codes > 0).astype(float)
            elif failures:
                trials = frame.numbers[first.name] + frame.numbers[failures[0].name]
                y = frame.numbers[first.name] / np.where(trials == 0, 1.0, trials)
                weights["trials"] = trials
            else:
                y = frame.numbers[first.name]
            if weights:
                weights["weights"] = functools.reduce(np.multiply, weights.values())
        return {"y": y, **weights}

    def _unexposed(self, frame: Frame, infinite: dict[str, Array]) -> dict[str, Array]:
        """The rows in which each offset gives an exposure of 0."""
        offsets, link = self.inputs.formula.offsets, self.inputs.family.link
        names = [offset.name for offset in offsets if offset.name in infinite]
        return {name: infinite[name] & frame.unexposed(offsets, link) for name in names}

    def _follow_up(self, frame: Frame) -> dict[str, Array]:
        times = (frame.numbers[time.name] for time in reversed(self.inputs.formula.times))
        vectors = dict(zip(("stop", "start"), map(with_near_ties, times), strict=False))
        return vectors | (
            {"stratum": self.design.strata(frame)} if self.inputs.formula.strata else {}
        )

    def _numbering(self, stretches: Sequence[Stretch]) -> dict[str, Array]:
        centers, vectors = self.inputs.centers, {}
        if self.inputs.numbered or isinstance(centers, RandomCenters):
            starts = (((at << ROW_BITS) + first, rows) for at, first, rows in stretches)
            numbers = np.concatenate([np.arange(start, start + rows) for start, rows in starts])
            if self.inputs.numbered:
                vectors["row"] = numbers
            if isinstance(centers, RandomCenters):
                draws = uniform(numbers, centers.seed, "centers")
                vectors["center"] = (draws * centers.count).astype(np.int64)
        return vectors

    def _screen(
        self,
        frame: Frame,
        vectors: dict[str, Array],
        usable: Array,
        gaps: dict[Gap, Array],
        faults: dict[tuple[str, Fault], Array],
    ) -> Census:
        """Take the census of the complete rows, and strike faulty ones from `usable`."""
        repeats = vectors.get("frequency")

        def count(rows: Array) -> int:
            if repeats is None:
                return int(np.count_nonzero(rows))
            return round(np.nan_to_num(repeats[rows], nan=1, posinf=1).clip(0).sum())

        census = Census(count(~usable), {gap: count(mask) for gap, mask in gaps.items()})
        if repeats is not None:
            usable &= repeats != 0
        rows = slice(None) if usable.all() else usable
        census.levels = {name: frame.levels_present(name, rows) for name in frame.codes}

        response, weights = self.inputs.formula.response, self.inputs.weights
        counts = [*(response if len(response) > 1 else ()), *([weights] if weights else [])]
        faults.update({(v.name, Fault.NEGATIVE): frame.numbers[v.name] < 0 for v in counts})
        if weights and repeats is not None:
            faults[weights.name, Fault.FRACTION] = repeats != np.floor(repeats)
        if "start" in vectors:
            stop = self.inputs.formula.times[1].name
            faults[stop, Fault.ORDER] = vectors["stop"] <= vectors["start"]
        if len(response) == 1 and not response[0].is_factor:
            invalid = self.inputs.family.invalid_responses(vectors["y"])
            if "weights" in vectors:
                invalid = invalid & (vectors["weights"] != 0)
            faults[response[0].name, Fault.RESPONSE] = invalid
        for (name, fault), mask in faults.items():
            if len(found := np.flatnonzero(mask & usable)):
                example = np.atleast_2d(frame.numbers[name])[0, found[0]]
                census.faults[name, fault] = (len(found), float(example))
                usable[found] = False
        return census


def _count_by_center(
    block: Block, stretches: Sequence[Stretch], kept: Array | None
) -> tuple[KeyedSums, Array]:
    """The census's counts for each center in the block, and one row of each."""
    counts = (block.vectors.get("frequency"), block.weights, block.weighted(block.y), None)
    partitions, _, lengths = np.array(stretches, np.int64).T
    if "center" in block.vectors:
        by_row = block.vectors["center"]
    elif (partitions != partitions[0]).any():
        by_row = np.repeat(partitions, lengths)[slice(None) if kept is None else kept]
    else:
        sums = [[len(block) if count is None else count.sum() for count in counts]]
        keys = partitions[:1][: len(block)]
        return KeyedSums(keys, np.array(sums, float)[: len(block)]), np.empty(0, int)
    keys, codes = np.unique(by_row, return_inverse=True)
    examples = np.empty(len(keys), np.intp)
    examples[codes] = np.arange(len(codes))
    by_key = np.column_stack([np.bincount(codes, count) for count in counts]).astype(float)
    return KeyedSums(keys, by_key), examples
