"""Turning uniform numbers into other draws."""

import numpy as np
from scipy import special

from shardfit.numerics import Array


def binomial(uniforms: Array, trials: Array, chance: Array | float) -> Array:
    """The successes in a whole number of `trials`. Smaller uniforms give more of them."""
    chance = np.broadcast_to(chance, trials.shape)
    successes = np.where(chance >= 1, trials, 1.0 * (uniforms < 1 - (1 - chance) ** trials))
    # The slow inverse is needed only where there may be more than one.
    open_ = (successes > 0) & (trials > 1) & (chance < 1)
    quantiles = special.bdtrik(1 - uniforms[open_], trials[open_], chance[open_])
    successes[open_] = np.ceil(quantiles).clip(1, trials[open_])
    return successes
