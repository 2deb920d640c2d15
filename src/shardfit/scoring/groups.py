"""Predictions for a batch of rows, each from its own group's model."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.errors import DataError, OptionError
from shardfit.formula.expressions import keys_of
from shardfit.formula.formula import Variable, columns_used
from shardfit.formula.recoding import Key
from shardfit.numerics import Array
from shardfit.scoring.model import FittedModel
from shardfit.scoring.new_rows import Columns, checked_blanks
from shardfit.scoring.prediction import Predictor

_ROWS_PER_GROUP = 1000  # A call to a model costs about as much as this many rows.


@dataclass(frozen=True, eq=False)
class GroupPredictor:
    """A `RowMap`. An output that a group lacks, such as an outcome's probability, is null."""

    by: tuple[Variable, ...]
    predictors: Mapping[Key, Predictor | None]  # None for a group that has no model.
    variables: tuple[Variable, ...]
    outputs: tuple[str, ...]
    nulls_unseen: bool
    labels: pa.Array | None  # The classes of all the groups.

    @classmethod
    def of(
        cls,
        by: tuple[Variable, ...],
        models: Mapping[Key, FittedModel],
        failed: Collection[Key],
        *settings: Any,
        **named: Any,
    ) -> "GroupPredictor":
        predictors = {}
        for key, model in models.items():
            try:
                predictors[key] = Predictor.of(model, *settings, **named)
            except OptionError as error:
                raise OptionError(f"For {key_text(by, key)}: {error}") from None
        outputs = tuple(dict.fromkeys(name for p in predictors.values() for name in p.outputs))
        given = inspect.signature(Predictor.of).bind(model, *settings, **named).arguments
        variables, everyone = (*by, *predictors[key].variables), dict.fromkeys(failed) | predictors
        classes = [p.labels for p in predictors.values() if p.labels is not None]
        labels = None
        if classes:
            labels = pa.array([*dict.fromkeys(c for own in classes for c in own.to_pylist())])
        return cls(by, everyone, variables, outputs, given.get("unseen") == "null", labels)

    @property
    def columns(self) -> list[str]:
        return columns_used(self.variables)

    @property
    def least_rows(self) -> int:
        return _ROWS_PER_GROUP * len(self.predictors)

    def __call__(self, columns: Columns, rows: int) -> Array:
        results = np.full((len(self.outputs), rows), np.nan)
        columns = checked_blanks(columns, self.variables)
        places, keys = keys_of(self.by, columns, {})
        order, counts = np.argsort(places, kind="stable"), np.bincount(places)
        ordered = {name: columns[name].take(pa.array(order)) for name in self.columns}
        starts = (np.cumsum(counts) - counts).tolist()
        for key, start, count in zip(keys, starts, counts.tolist(), strict=False):
            if count and (predictor := self._predictor(key)):
                own = {name: _slice(values, start, count) for name, values in ordered.items()}
                outputs = [self.outputs.index(name) for name in predictor.outputs]
                at = np.ix_(np.array(outputs), order[start : start + count])
                try:
                    results[at] = self._relabelled(predictor, predictor(own, count))
                except DataError as error:
                    raise DataError(f"For {key_text(self.by, key)}: {error}") from None
        return results

    def _relabelled(self, predictor: Predictor, values: Array) -> Array:
        """From places among a group's own classes to places among all."""
        if self.labels is None:
            return values
        places = pc.index_in(predictor.labels, self.labels).to_numpy()
        return np.append(places, np.nan)[np.nan_to_num(values, nan=-1).astype(int)]

    def _predictor(self, key: Key) -> Predictor | None:
        if key not in self.predictors and not self.nulls_unseen:
            raise DataError(
                f"There is no model for {key_text(self.by, key)}. Filter those rows, or give them "
                'a null, with unseen="null" (`--unseen null`).'
            )
        return self.predictors.get(key)


def _slice(values: pa.Array, start: int, count: int) -> pa.Array:
    """Without the other groups' levels, which each group would go through."""
    own = values.slice(start, count)
    is_wasteful = pa.types.is_dictionary(own.type) and len(own.dictionary) > count
    return own.dictionary_decode() if is_wasteful else own


def key_text(by: tuple[Variable, ...], key: Key) -> str:
    return ", ".join(f"{v.name} = {level}" for v, level in zip(by, key, strict=True))
