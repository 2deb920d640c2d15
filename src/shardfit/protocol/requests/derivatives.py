"""The loss and its derivatives at given coefficients."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardfit.design.block import Block
from shardfit.design.gram import Gram
from shardfit.design.layout import Layout
from shardfit.design.likelihood import JointGram, Likelihood
from shardfit.families import Family
from shardfit.families.family import WeightParts
from shardfit.numerics import Array
from shardfit.protocol.request import Disclosure, OnAlteredRows, Sums, Tally

# "steering" is positive where the observed one is not, so that a step still goes downhill.
Curvature = Literal["observed", "expected", "steering"]
_LEAST_FACTOR = 0.1


@dataclass
class DerivativeSums(Sums):
    """Weighted sums over rows. The loss is half the deviance, and infinite for an invalid mean."""

    loss: float
    curvature: float  # The sum of the working weights.
    gradient: Array
    hessian: JointGram
    pearson: float = 0.0
    aic_sums: Array | float = 0.0


@dataclass(frozen=True)
class Derivatives(Tally[DerivativeSums]):
    family: Family
    beta: Array
    hessian: Curvature = "observed"
    measures: bool = False  # Whether to add what the dispersion and the AIC need.
    rough: bool = False  # Whether six digits will do for the Hessian.
    edge: float = 0.0  # Rows this near an edge add no curvature, which may be infinite there.
    label = "gradient and Hessian"
    discloses = Disclosure.SUMS

    def empty(self, layout: Layout) -> DerivativeSums:
        likelihood = Likelihood(self.family, layout)
        return DerivativeSums(0.0, 0.0, np.zeros(likelihood.size), likelihood.hessian())

    def add(self, reply: DerivativeSums, block: Block) -> None:
        for chunk in block.chunks(len(self.family.pairs)):
            if reply.loss < np.inf:
                self._add(reply, chunk)

    def _add(self, reply: DerivativeSums, block: Block) -> None:
        family, likelihood = self.family, Likelihood(self.family, block.layout)
        y, eta = block.y, likelihood.eta(block, self.beta)
        with np.errstate(over="ignore", invalid="ignore"):
            loss, slope, curvature = family.evaluate(y, eta)
            reply.loss += block.total(loss)
            if not np.isfinite(reply.loss):
                reply.loss = np.inf
                return
            if self.hessian == "expected":
                curvature = family.expected_curvature(y, eta)
            elif self.hessian == "steering":
                curvature = family.steering_curvature(y, eta, curvature)
            if self.edge:
                curvature = np.where(family.slack(y, eta) < self.edge, 0.0, curvature)
            curvature = np.atleast_2d(block.weighted(curvature))
            reply.curvature += float(curvature[0].sum())
            reply.gradient += likelihood.gradient(block, block.weighted(slope))
            reply.hessian.add(block, curvature, self.rough)
        if self.measures:
            if family.estimates_dispersion:
                reply.pearson += block.total(family.pearson(y, eta))
            sums = family.likelihood_sums(y, eta, WeightParts.of(block.vectors))
            reply.aic_sums = reply.aic_sums + sums


@dataclass(frozen=True)
class NullLoss(Tally[Array]):
    """The loss, slopes and curvatures, where the predictors are constants and the offset."""

    family: Family
    constants: Array
    label = "null model"
    discloses = Disclosure.SUMS

    def empty(self, layout: Layout) -> Array:
        return np.zeros(1 + len(self.constants) + len(self.family.pairs))

    def add(self, reply: Array, block: Block) -> None:
        family = self.family
        block = _by_outcome(block, len(self.constants) + 1) or block
        eta = np.repeat(self.constants[:, None], len(block), axis=1)
        eta[: family.predictors] += block.vectors.get("offset", 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            parts = family.evaluate(block.y, eta if family.is_joint else eta[0])
            reply += [block.total(row) for part in parts for row in np.atleast_2d(part)]


def _by_outcome(block: Block, count: int) -> Block | None:
    """To the null model, rows of a few outcomes with no offset are one weighted row of each."""
    if "offset" in block.vectors:
        return None
    masks = [block.y == outcome for outcome in range(count)]
    counts = [np.count_nonzero(mask) for mask in masks]
    if sum(counts) < len(block) or not all(counts):
        return None
    weights = counts if block.weights is None else [block.total(mask) for mask in masks]
    vectors = {"y": np.arange(float(count)), "weights": np.array(weights)}
    return Block(block.layout, np.empty((0, count)), vectors)


@dataclass(frozen=True)
class Tilted(OnAlteredRows[DerivativeSums]):
    """Each row's weight is multiplied by 1 + x' tilt, and stays positive."""

    tilt: Array

    def altered(self, block: Block) -> Block:
        factors = np.maximum(1 + block.times(self.tilt), _LEAST_FACTOR)
        return block.having(weights=block.weighted(factors))


@dataclass
class NormalEquations(Sums):
    gram: Gram
    right: Array


@dataclass(frozen=True)
class FirstGuess(Tally[NormalEquations]):
    """The weighted least squares problem with which R's `glm` starts, from each row's own mean."""

    family: Family
    label = "starting values"
    discloses = Disclosure.SUMS

    def empty(self, layout: Layout) -> NormalEquations:
        return NormalEquations(Gram.empty(layout), np.zeros(layout.width))

    def add(self, reply: NormalEquations, block: Block) -> None:
        eta = self.family.link.link(self.family.start_mean(block.y, block.weights))
        weights = block.weighted(self.family.expected_curvature(block.y, eta))
        slope = block.weighted(self.family.evaluate(block.y, eta)[1])
        working = weights * (eta - block.vectors.get("offset", 0.0)) - slope
        reply.gram.add(block, weights)
        reply.right += block.transpose_times(working)
