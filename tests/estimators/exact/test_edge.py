"""Fits whose best point lies on the edge of the family's range, against a constrained optimiser."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import shardfit

pytestmark = pytest.mark.filterwarnings("ignore::shardfit.ShardfitWarning")


def binomial_loss(y, mu):
    return -(special.xlogy(y, mu) + special.xlogy(1 - y, 1 - mu)).sum()


def poisson_loss(y, mu):
    return (mu - special.xlogy(y, mu)).sum()


def negative_binomial_loss(y, mu):
    return ((y + 2) * np.log(mu + 2) - special.xlogy(y, mu)).sum()


# The family and link, its loss, the mean, and the bounds of the linear predictor.
MODELS = {
    "risk ratio": ("binomial", "log", binomial_loss, np.exp, (-np.inf, 0)),
    "risk difference": ("binomial", "identity", binomial_loss, np.asarray, (0, 1)),
    "rate difference": ("poisson", "identity", poisson_loss, np.asarray, (0, np.inf)),
    "root": ("poisson", "sqrt", poisson_loss, np.square, (0, np.inf)),
    "counts": (
        shardfit.NegativeBinomial(2.0),
        "identity",
        negative_binomial_loss,
        np.asarray,
        (0, np.inf),
    ),
}


def near_the_edge(family, link, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.uniform(size=150), "z": rng.integers(3, size=150) * 1.0})
    score = 1.6 * rows.x + 0.1 * rows.z - 0.4
    if family == "binomial":
        return rows.assign(y=rng.binomial(1, score.clip(0.2 * (link == "log"), 1)) * 1.0)
    return rows.assign(y=rng.poisson(4 * score.clip(0) ** 2) * 1.0)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("model", MODELS)
def test_no_valid_point_fits_better(model, seed):
    family, link, loss, mean, (low, high) = MODELS[model]
    rows = near_the_edge(family, link, seed)
    X, y = np.column_stack([np.ones(150), rows.x, rows.z]), rows.y.to_numpy()

    def objective(beta):
        return loss(y, mean((X @ beta).clip(low + 1e-12, high - 1e-12)))

    inside = optimize.LinearConstraint(X, low, high)
    start = [-0.5 if link == "log" else 0.5, 0, 0]
    best = optimize.minimize(objective, start, method="SLSQP", constraints=inside, tol=1e-12)
    ours = shardfit.fit(rows, "y ~ x + z", family=family, link=link).coefficients.estimate
    assert low <= (X @ ours).min() <= (X @ ours).max() <= high
    assert objective(ours) <= best.fun + 1e-6
    assert_allclose(ours, best.x, atol=2e-3)


def empty_arm():
    rows = pd.DataFrame({"arm": np.repeat(list("abc"), 20), "y": 0.0})
    rows.loc[[*range(5), *range(40, 50)], "y"] = 1.0
    return rows


@pytest.mark.parametrize("cov_type", ["model", "HC0"])
def test_only_terms_tied_to_the_edge_lose_their_errors(cov_type, tmp_path):
    with pytest.warns(shardfit.ShardfitWarning, match="20 rows have a fitted mean of 0.*`b`"):
        fit = shardfit.fit(
            empty_arm(), "y ~ arm", family="binomial", link="identity", cov_type=cov_type
        )
    fit.save(tmp_path / "model")
    fit = shardfit.load(tmp_path / "model")
    a, c = 0.25 * 0.75 / 20, 0.25 / 20
    assert_allclose(fit.coefficients.estimate, [0.25, -0.25, 0.25], atol=1e-8)
    assert_allclose(fit.coefficients.std_error, np.sqrt([a, np.nan, a + c]), rtol=1e-6)
    assert fit.stats.deviance == pytest.approx(
        2 * binomial_loss(empty_arm().y, np.repeat([0.25, 0, 0.5], 20))
    )
    assert "edge" in fit.summary()
    predicted = fit.predict(pd.DataFrame({"arm": list("abc")}), interval=True)
    assert predicted.prediction_low.isna().tolist() == [False, True, False]


def test_no_likelihood_ratio_test_on_the_edge():
    large, small = (
        shardfit.fit(empty_arm(), formula, family="binomial", link="identity")
        for formula in ("y ~ arm", "y ~ 1")
    )
    with pytest.raises(shardfit.OptionError, match="edge"):
        large.lr_test(small)


@pytest.mark.parametrize("values", [[0.0, 0, 0, 0], [-1.0, 0.5, -0.2, 0.1]])
def test_a_gaussian_level_with_no_positive_mean_reaches_its_limit(values):
    rows = pd.DataFrame({"g": list("aaaabbbb"), "y": [1.0, 2, 3, 6, *values]})
    fit = shardfit.fit(rows, "y ~ g", link="log")
    assert_allclose(fit.coefficients.estimate, [np.log(3), -np.inf])
    assert fit.stats.deviance == pytest.approx(14 + np.square(values).sum())
    assert fit.diagnostics(rows).deviance == pytest.approx(fit.stats.deviance)


def test_many_rows_reach_the_same_edge_as_their_counts():
    rows = near_the_edge("binomial", "log", 1)
    options = {"family": "binomial", "link": "log"}
    many = shardfit.fit(pd.concat([rows] * 4000), "y ~ x + z", **options)
    few = shardfit.fit(rows, "y ~ x + z", **options)
    assert_allclose(many.coefficients.estimate, few.coefficients.estimate, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 5])
def test_the_values_of_only_a_few_rows_on_the_edge_are_not_named(rows):
    data = pd.DataFrame({"x": [1.2345] * rows + [2.0] * 20 + [3.0] * 20})
    data["y"] = [0] * rows + [0, 1] * 10 + [9] * 20
    fit = shardfit.fit(data, "y ~ x", family="poisson", link="identity")
    assert "edge" in fit.summary()
    assert ("1.2345" in fit.summary()) == (rows == 5)


@pytest.mark.filterwarnings("ignore::shardfit.ShardfitWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("rows", [3, 30])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_level_without_curvature_overflows_nothing(family, rows):
    random = np.random.default_rng(0)
    level = np.append(random.integers(1, 40, 1500), [40] * rows)
    data = pd.DataFrame({"g": level, "y": random.integers(0, 2, len(level)) * (level < 40)})
    fit = shardfit.fit(data, "y ~ C(g)", family=family, link="identity")
    means = data.groupby("g").y.transform("mean")
    np.testing.assert_allclose(fit.predict(data).prediction, means, atol=1e-6)
