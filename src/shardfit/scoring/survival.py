"""A Cox model's baseline hazard, and the chance of surviving past given times."""

import datetime
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from shardfit.design.event_times import EventTimes, with_near_ties
from shardfit.errors import OptionError
from shardfit.formula.columns import Kind
from shardfit.numerics import Array
from shardfit.scoring.model import FittedModel

_SECONDS = {Kind.DATE: 86_400, Kind.TIMESTAMP: 1}  # In a unit of time since 1970.
_MOST_TIMES = 1_000  # Each is a column.


def baseline_of(model: FittedModel) -> Array:
    if model.baseline is None and model.family.is_survival:
        raise OptionError("No event time leaves a site, so this fit has no survival curves.")
    if model.baseline is None:
        raise OptionError("Only a Cox model has a baseline hazard and survival curves.")
    return model.baseline


def baseline_hazard(model: FittedModel) -> pd.DataFrame:
    strata, times, logs = baseline_of(model)
    with np.errstate(over="ignore"):
        hazard = np.exp(logs)
    own = {"time": as_given(model, times), "cumulative_hazard": hazard, "survival": np.exp(-hazard)}
    labels = strata_table(model, strata)
    labels = labels.rename(columns={name: f"strata({name})" for name in own})
    return pd.concat([labels, pd.DataFrame(own)], axis=1)


def strata_table(model: FittedModel, strata: Array) -> pd.DataFrame:
    """A column of levels for each variable in `strata()`."""
    formula = model.design.formula
    levels = [pd.Index(model.design.levels[v.name]) for v in formula.strata]
    codes = np.unravel_index(strata.astype(int), [*map(len, levels), 1])
    columns = dict(zip(formula.strata_names, map(pd.Index.take, levels, codes), strict=True))
    return pd.DataFrame(columns, index=range(len(strata)))


def _unit(model: FittedModel) -> int | None:
    return _SECONDS.get(model.design.formula.times[-1].kind)


def as_given(model: FittedModel, times: Array) -> Any:
    """Dates and timestamps as such, in UTC; other times as numbers."""
    unit = _unit(model)
    return np.round(times * unit * 1e3).astype("datetime64[ms]") if unit else times


def named_times(model: FittedModel, times: Any) -> dict[str, float]:
    """Each of the user's times as it ends a column's name, and as a number."""
    named = dict(_named(time, _unit(model)) for time in np.ravel(np.array(times, object)))
    if not 0 < len(named) <= _MOST_TIMES:
        raise OptionError(
            f"`times` needs from 1 to {_MOST_TIMES:,} times. For all, see `baseline_hazard`."
        )
    return named


def _named(time: Any, unit: int | None) -> tuple[str, float]:
    try:
        if unit and isinstance(time, str | datetime.date | np.datetime64):
            moment = pd.Timestamp(time)
            return moment.isoformat().removesuffix("T00:00:00"), moment.timestamp() / unit
        if not unit and isinstance(time, str | Real) and not np.isnan(number := float(time)):
            return repr(number).removesuffix(".0"), number
    except ValueError:
        pass
    wanted = 'dates, such as "2026-03-04"' if unit else "numbers"
    raise OptionError(f"`times` must be {wanted}, like those in Surv(), not {time!r}.")


@dataclass(frozen=True, eq=False)
class LogHazards:
    """The log cumulative hazard where eta is 0, at some times."""

    strata: Array
    logs: Array  # By time and stratum.

    @classmethod
    def at(cls, model: FittedModel, times: Array) -> "LogHazards":
        strata, event_times, logs = baseline_of(model)
        sizes = [len(model.design.levels[v.name]) for v in model.design.formula.strata]
        # A crossing with no event may have had no rows either, so its hazard is not known.
        known = np.unique(strata) if len(sizes) > 1 else np.arange(max([1.0, *sizes]), dtype=float)
        keys = np.zeros((len(times), len(known)), complex) + known
        keys.imag = with_near_ties(times.clip(event_times.min() - 1, event_times.max()))[:, None]
        last = EventTimes(strata, event_times).last_before(keys.ravel()).reshape(keys.shape)
        return cls(known, np.where(last < 0, -np.inf, logs[last]))

    def survival(self, eta: Array, strata: Array) -> Array:
        places = np.searchsorted(self.strata, strata).clip(max=len(self.strata) - 1)
        with np.errstate(over="ignore"):
            chances = np.exp(-np.exp(self.logs[:, places] + eta))
        return np.where(self.strata[places] == strata, chances, np.nan)
