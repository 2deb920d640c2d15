"""The last pass over all rows, by which an estimate that is not the exact one is judged."""

import numpy as np

from shardfit.errors import ConvergenceError
from shardfit.estimators.estimate import Estimate, Pooled
from shardfit.protocol.requests.derivatives import Derivatives
from shardfit.protocol.requests.separation import Remaining


def pooled_at(estimate: Estimate) -> Pooled:
    request = Derivatives(estimate.family, estimate.beta, "expected", measures=True)
    directions = estimate.separation.directions if estimate.separation else ()
    sums = estimate.problem.null.ask_with(Remaining(request, directions))
    require_valid(estimate, sums.loss)
    return Pooled.of(sums)


def require_valid(estimate: Estimate, loss: float) -> None:
    if not np.isfinite(loss):
        raise ConvergenceError(
            f"The `{estimate.problem.settings.method}` estimate gives some rows a mean that "
            f'{estimate.family.description} does not allow. Use method="exact".'
        )
