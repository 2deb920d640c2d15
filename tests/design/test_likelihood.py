"""The chain rule from a family's derivatives to the parameters', against finite differences."""

import pickle
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from samples import simulate
from scipy import stats

import shardfit
from shardfit.design.inputs import Inputs
from shardfit.design.likelihood import Likelihood
from shardfit.design.reader import Reader
from shardfit.families import resolve_family
from shardfit.families.negative_binomial import WithLogTheta


@dataclass(frozen=True)
class Coupled:
    """Two linear predictors and two scalars, in a loss where every pair of them interacts."""

    predictors, scalars, is_joint = 2, ("a", "b"), True
    pairs = tuple((j, k) for j in range(4) for k in range(j + 1))

    def evaluate(self, y, eta):
        mix = np.array([1.0, -0.5, 0.3, 0.7])
        rise = np.exp(mix @ eta)
        curvatures = [mix[j] * mix[k] * rise for j, k in self.pairs]
        return rise - y * (mix @ eta), np.outer(mix, rise - y), np.array(curvatures)


FAMILIES = [resolve_family("poisson"), WithLogTheta(), Coupled()]


@pytest.fixture(scope="module")
def block():
    """With numbers, a small and a large factor, slopes by level, and an offset."""
    data = simulate(300)
    design = shardfit.fit(data, "count ~ x * g + h + offset(log(exposure))").model.design
    inputs = Inputs(design.formula, resolve_family("poisson"), design.states)
    return Reader(inputs, design)(pa.RecordBatch.from_pandas(data))


def differences(function, at, step=1e-5):
    moves = step * np.eye(len(at))
    return np.array([function(at + move) - function(at - move) for move in moves]) / (2 * step)


def setting(family, block):
    likelihood = Likelihood(family, block.layout)
    return likelihood, np.random.default_rng(0).normal(0, 0.2, likelihood.size)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_derivatives_match_finite_differences(family, block):
    likelihood, beta = setting(family, block)

    def gradient(at):
        return likelihood.gradient(block, likelihood.evaluate(block, at)[1])

    by_row = differences(lambda at: likelihood.evaluate(block, at)[0], beta).T
    assert_allclose(gradient(beta), by_row.sum(axis=0), atol=1e-6)

    hessian, products = likelihood.hessian(), likelihood.score_products()
    for half in (block.take(slice(100)), block.take(slice(100, None))):
        _, slopes, curvatures = likelihood.evaluate(half, beta)
        part = likelihood.hessian()
        part.add(half, curvatures)
        hessian += pickle.loads(pickle.dumps(part))  # As a worker sends it.
        products.add_products(half, slopes, 1.0)
    assert_allclose(hessian.information().matrix(), differences(gradient, beta), atol=1e-6)
    assert_allclose(products.information().matrix(), by_row.T @ by_row, atol=1e-5)

    groups = np.arange(len(block)) % 7
    by_group = likelihood.gradients_by(block, groups, 7, likelihood.evaluate(block, beta)[1])
    assert_allclose(by_group, np.eye(7)[groups].T @ by_row, atol=1e-6)


def test_the_scalar_is_log_theta_and_takes_no_offset(block):
    likelihood, beta = setting(WithLogTheta(), block)
    mean, theta = np.exp(block.matrix() @ beta[:-1] + block.vectors["offset"]), np.exp(beta[-1])
    density = stats.nbinom.logpmf(block.y, theta, theta / (theta + mean))
    assert_allclose(likelihood.evaluate(block, beta)[0], -density)
