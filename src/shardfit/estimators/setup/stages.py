"""A first pass in three stages, each at the estimate from the rows before it.

The later stages are then so near the answer that they need no second reading: see
`exact/control_variate.py`.
"""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardfit.estimators.problem import Pilot, Stage
from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.protocol.centers import Centers, RawCenters
from shardfit.protocol.request import Replies, Tally
from shardfit.protocol.requests.derivatives import Derivatives, DerivativeSums, NullLoss
from shardfit.protocol.solver import NewtonSolver

MOST_REACH = 2.0  # How much farther out than in a first portion a column may go.
_FIRST_SHARES = (1 / 8, 1 / 4, 3 / 8)  # That stage is read twice, so more saves little.
_LEAST_PIECES = 4  # In the first stage, whose blocks must show their own spread.
_LEAST_ROWS = 800_000  # A dozen blocks.
_HOPED_ERROR = 2e-5  # In standard errors. Five times as much is allowed.
_ERROR_PER_VARIANCE = 0.15  # Measured on logistic and Poisson fits.


def first_share(
    centers: RawCenters, sample: Centers, information: Information, free: Array
) -> float | None:
    """The least share of the rows whose second reading should do; None if there is none."""
    family, rows = sample.family, centers.piece_rows
    # For other families, the dispersion or the expected Hessian needs a second pass anyway.
    if family.is_joint or not family.is_canonical or family.estimates_dispersion or not rows:
        return None
    variance = eta_variance(sample, information, free) * sample.census.stored_rows / sum(rows)
    for share in _FIRST_SHARES:
        if is_spread(centers, share) and is_hopeful(variance, share):
            return share
    return None


def is_spread(centers: RawCenters, share: float) -> bool:
    """Whether such a portion can be read, and has many rows from several places."""
    rows = centers.piece_rows
    return share * sum(rows) >= max(_LEAST_PIECES * max(rows, default=0), _LEAST_ROWS)


def eta_variance(centers: Centers, information: Information, free: Array) -> float:
    """About that of a row's fitted linear predictor, in the rarest level."""
    layout, curvatures = centers.layout, information.diagonal() / centers.row_weight
    is_level = free & ~np.isin(np.arange(layout.width), layout.dense_columns)
    with np.errstate(divide="ignore"):
        shared = len(layout.dense_columns) / curvatures[layout.constant_columns].sum()
        return float(shared + len(layout.coded) / curvatures[is_level].min(initial=np.inf))


def is_hopeful(variance: float, share: float) -> bool:
    return bool(_ERROR_PER_VARIANCE * variance * (1 / share - 1) ** 1.5 <= _HOPED_ERROR)


def survey_in_stages(
    raw: RawCenters, pilot: Pilot, solver: NewtonSolver, also: dict[str, Tally[Any]]
) -> tuple[Centers, Replies] | None:
    """The replies have the `stages`. None if the engine has turned out not to read in parts."""
    assert pilot.beta is not None
    assert pilot.first_share is not None
    beta, constants, share = pilot.beta, pilot.null_constants, pilot.first_share
    stages, total = list[Stage](), Replies()
    for portion in itertools.pairwise((0.0, share, share**0.5, 1.0)):
        derivatives = Derivatives(solver.family, beta, measures=True, rough=pilot.rough)
        requests = {"own": derivatives, **also, "null": NullLoss(solver.family, constants)}
        centers, replies = replace(raw, portion=portion).survey(pilot.sample.design, **requests)
        if not raw.piece_rows:
            return None
        own, null, reach = replies.pop("own"), replies.pop("null"), replies["extent"].reach()
        stages.append(Stage(portion, centers.weight, reach, beta, own, constants, null))
        total = total.__iadd__(replies) if total else replies
        point = solver.point_from(beta, expanded(stages, beta))
        if point.change < 1:  # A longer step comes from rows that are unlike the rest.
            beta = point.target
            constants = constants - null[1] / null[2] if len(stages) == 1 and null[2] else constants
    return raw.surveyed_as(pilot.sample.design, total["census"]), Replies(total, stages=stages)


def expanded(stages: Sequence[Stage], beta: Array) -> DerivativeSums:
    """The sum of the stages' quadratic expansions, at `beta`."""
    first, *others = copy.deepcopy([stage.sums for stage in stages])
    for stage, sums in zip(stages, (first, *others), strict=True):
        pull = sums.hessian.information() @ (beta - stage.beta)
        sums.loss += (beta - stage.beta) @ (sums.gradient + pull / 2)
        sums.gradient += pull
    for sums in others:
        first += sums
    return first
