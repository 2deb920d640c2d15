"""When a Hessian may be summed in single precision, which takes about half the time.

Its entries then have six digits or more, and collinear columns cancel some of those. Losses and
gradients always have double precision, so the estimates are not affected.
"""

import numpy as np

from shardfit.design.likelihood import Likelihood
from shardfit.numerics import Array
from shardfit.numerics.information import Information

# The most by which the other columns may inflate a dense column's variance.
FOR_STEPS = 1000.0
FOR_STANDARD_ERRORS = 16.0
_WORTHWHILE = 12  # Dense columns. With fewer, the Hessian is little of a pass's work.
_TINY_SQUARES = 1e-15  # Smaller ones come near underflow.


def may_be_rough(
    likelihood: Likelihood, information: Information, free: Array, most_inflation: float
) -> bool:
    layout = likelihood.layout
    is_dense = np.isin(np.arange(layout.width), layout.dense_columns)
    dense = free & likelihood.each_parameter(is_dense, False)
    if dense.sum() < _WORTHWHILE or (inverse := information.inverse_block(free)) is None:
        return False
    squares, variances = information.diagonal()[dense], inverse.diagonal()[dense]
    return bool(squares.min() > _TINY_SQUARES and (squares * variances).max() < most_inflation)
