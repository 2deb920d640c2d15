"""fixest's and lme4's results: stored here, and on published data if that lies beside us."""

import json
from pathlib import Path

import numpy as np
import pytest
from r_reference import REFERENCE, reference_cases

import shardfit

HERE = Path(__file__).parent
PUBLISHED = reference_cases("extended.json") if REFERENCE.is_dir() else []
STORED = json.loads((HERE / "r_results.json").read_text())


def clustered(*columns):
    return {"cov_type": "cluster", "cluster": list(columns)}


POISSON, PROBIT = {"family": "poisson"}, {"family": "binomial", "link": "probit"}
ABSORBED = {
    "ols": ("real ~ x + g | worker + firm + year", {}),
    "ols_hc1": ("real ~ x + z | worker + firm^year", {"cov_type": "HC1", "weights": "w"}),
    "ols_nested": ("real ~ x + z | worker + firm + year", clustered("region")),
    "ols_two_way": ("real ~ x + z | worker + firm + year", clustered("worker", "firm")),
    "ols_other_two": ("real ~ x + z | worker + firm", clustered("year", "firm")),
    "poisson": ("count ~ x + g + offset(log(w)) | worker + firm", POISSON),
    "poisson_hc1": (
        "count ~ x + z | worker + year",
        {**POISSON, "cov_type": "HC1", "weights": "w"},
    ),
    "poisson_two_way": ("count ~ x + z | worker + firm", POISSON | clustered("worker", "year")),
    "quasipoisson": ("count ~ x + z | worker + year", {"family": "quasipoisson"}),
    "probit": ("binary ~ x + z | worker + year", PROBIT),
    "cloglog": (
        "binary ~ x + z | worker + year",
        {**PROBIT, "link": "cloglog"} | clustered("firm"),
    ),
    "gamma": ("amount ~ x + z | worker + firm", {"family": "gamma", "link": "log"}),
    "gamma_inverse": ("amount ~ x + z | firm + year", {"family": "gamma", "cov_type": "HC1"}),
    "negative_binomial": ("spread ~ x + z | firm + year", {"family": "negative_binomial"}),
}
MIXED = {
    "lmer": ("real ~ x + g + (1 | worker)", {"weights": "w"}),
    "glmer_poisson": ("count ~ x + g + offset(log(w)) + (1 | worker)", POISSON),
    "glmer_logit": ("binary ~ x + z + (1 | worker)", {"family": "binomial"}),
    "glmer_probit": ("binary ~ x + z + (1 | firm)", PROBIT),
    "glmer_nb": ("spread ~ x + z + (1 | worker)", {"family": "negative_binomial"}),
}


def assert_agrees(fit, expect, tolerance, error_tolerance):
    table = fit.coefficients.set_index("term").drop(index=fit.aliased)
    assert np.abs((table["estimate"] - expect["estimate"]) / expect["std_error"]).max() < tolerance
    np.testing.assert_allclose(table["std_error"], expect["std_error"], rtol=error_tolerance)
    for name in expect.keys() & vars(fit.stats).keys():
        assert getattr(fit.stats, name) == pytest.approx(expect[name], rel=tolerance), name


@pytest.mark.parametrize(
    "case",
    [c for c in PUBLISHED if c["group"] in ("absorbed", "mixed") or "two_way" in c["name"]],
    ids=lambda case: case["name"],
)
def test_published_data(case, engine):
    path = REFERENCE / "data" / case["data"]
    fit = shardfit.fit(path, case["formula"], engine=engine, **case["options"])
    assert fit.stats.engine == engine
    assert_agrees(fit, case["expect"], *[1e-4 if case["group"] == "mixed" else 1e-5] * 2)


@pytest.mark.parametrize("name", ABSORBED)
def test_fixest(name):
    (formula, options), expect = ABSORBED[name], STORED[name]
    fit = shardfit.fit(HERE / "panel.parquet", formula, **options)
    is_joint = name == "negative_binomial"  # There fixest counts the error of theta too.
    assert_agrees(fit, expect, 1e-5, 1e-4 if is_joint else 1e-5)
    np.testing.assert_allclose(fit.coefficients["p_value"], expect["p_value"], rtol=2e-3)


@pytest.mark.parametrize("name", MIXED)
def test_lme4(name):
    (formula, options), expect = MIXED[name], STORED[name]
    fit = shardfit.fit(HERE / "panel.parquet", formula, **options)
    assert_agrees(fit, expect, 1e-3, 2e-3)
    (first,) = (table.head(6) for table in fit.effects.values())
    np.testing.assert_allclose(first["estimate"], expect["modes"], atol=1e-3)
    np.testing.assert_allclose(first["std_error"], expect["mode_errors"], rtol=2e-3)
