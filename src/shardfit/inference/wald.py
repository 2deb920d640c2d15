"""Wald statistics, p-values and intervals. Infinite degrees of freedom mean a normal."""

import numpy as np
from scipy import special

from shardfit.errors import OptionError
from shardfit.numerics import Array


def critical_value(level: float, df: float) -> float:
    if not (isinstance(level, float) and 0 < level < 1):
        raise OptionError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    tail = (1 - level) / 2
    return float(-special.ndtri(tail) if np.isinf(df) else -special.stdtrit(df, tail))


def wald_columns(
    estimate: Array, std_error: Array, df: float, level: float = 0.95
) -> dict[str, Array]:
    """A `df` of NaN withholds the p-values and intervals."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimate / std_error
    below = -np.abs(statistic)
    margin = critical_value(level, df) * std_error
    return {
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "p_value": 2 * (special.ndtr(below) if np.isinf(df) else special.stdtr(df, below)),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }
