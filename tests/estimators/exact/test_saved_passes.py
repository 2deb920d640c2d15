"""Large fits end early and sum Hessians roughly only where that leaves their precision."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

import shardfit


def assert_is_the_optimum(fit, x, y, rtol):
    """By a plain Newton step from the estimate."""
    table, x = fit.coefficients, sparse.csr_matrix(x) if sparse.issparse(x) else x
    beta = table.estimate.to_numpy()
    mu = np.exp(x @ beta) if y.max() > 1 else expit(x @ beta)
    weights = mu if y.max() > 1 else mu * (1 - mu)
    information = x.T @ (sparse.diags(weights) @ x)
    inverse = np.linalg.inv(information.toarray() if sparse.issparse(x) else information)
    errors = np.sqrt(inverse.diagonal())
    assert (np.abs(inverse @ (x.T @ (y - mu))) < 1e-4 * errors).all()
    assert_allclose(table.std_error, errors, rtol=rtol)


def logistic_rows(x, seed=0):
    rng = np.random.default_rng(seed)
    eta = (x - x.mean(axis=0)) @ rng.normal(size=x.shape[1]) / np.sqrt(x.shape[1])
    y = 1.0 * (rng.logistic(size=len(x)) < eta)
    return pd.DataFrame(x).add_prefix("x").assign(y=y), np.column_stack([np.ones(len(x)), x]), y


def test_rare_levels_of_several_factors_take_two_passes():
    rng, rows, data, columns, eta = np.random.default_rng(0), 1_000_000, {}, [], -0.5
    for name, levels in {"a": 40, "b": 100, "c": 250}.items():
        shares = 1 / (5 + np.arange(levels))
        codes = rng.choice(levels, rows, p=shares / shares.sum())
        eta = eta + rng.normal(0, 0.2, levels)[codes]
        data[name] = pd.Categorical(codes)
        columns.append(sparse.csr_matrix((np.ones(rows), (np.arange(rows), codes)))[:, 1:])
    y = rng.poisson(np.exp(eta))
    fit = shardfit.fit(pd.DataFrame(data).assign(y=y), "y ~ a + b + c", family="poisson")
    assert len(fit.rounds) == 3  # The first is the sample.
    assert_is_the_optimum(fit, sparse.hstack([np.ones((rows, 1)), *columns]), y, rtol=5e-5)


def test_a_wide_table_is_dear_with_few_rows():
    data, x, y = logistic_rows(np.random.default_rng(1).normal(size=(210_000, 100)))
    fit = shardfit.fit(data, "y ~ .", family="binomial")
    assert len(fit.rounds) == 3
    assert_is_the_optimum(fit, x, y, rtol=5e-6)


@pytest.mark.parametrize(
    ("noise", "options", "is_rough"),
    [
        (1.0, {}, True),
        (0.1, {}, False),
        (1.0, {"cov_type": "HC3"}, False),
        (1.0, {"control": shardfit.Control(tolerance=1e-7)}, False),
    ],
)
def test_the_last_hessian_is_rough_only_if_digits_can_be_spared(
    noise, options, is_rough, monkeypatch
):
    from shardfit.protocol.centers import Centers

    rng, asked, ask = np.random.default_rng(2), [], Centers.ask
    rows = rng.normal(size=(520_000, 1)) + noise * rng.normal(size=(520_000, 12))
    data, x, y = logistic_rows(rows)

    def recording(centers, request):
        if centers.census.stored_rows == len(data) and "gradient and Hessian" in request.name:
            asked.append("rough=True" in repr(request))
        return ask(centers, request)

    monkeypatch.setattr(Centers, "ask", recording)
    fit = shardfit.fit(data, "y ~ .", family="binomial", **options)
    assert asked[-1] == is_rough
    if "cov_type" not in options:
        assert_is_the_optimum(fit, x, y, rtol=2e-6)


def test_rows_that_the_sample_holds_whole_are_taken_to_the_very_answer():
    data, x, y = logistic_rows(np.random.default_rng(3).normal(size=(2000, 3)))
    fit = shardfit.fit(data, "y ~ .", family="binomial")
    assert len(fit.rounds) == 3
    assert_is_the_optimum(fit, x, y, rtol=1e-9)
