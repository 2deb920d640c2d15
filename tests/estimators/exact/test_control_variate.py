"""A large fit reads little more than once, and stays within 1e-4 standard errors on any rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import write_files
from scipy.special import expit

import shardfit
from shardfit.estimators.exact import control_variate

ROWS, FILES = 3_300_000, 55
SECOND_FILE = slice(60_000, 120_000)  # It is read only once.


def draw(change=None, family="binomial"):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=ROWS), "z": rng.uniform(size=ROWS), "o": 0.0})
    eta = change(rows, rng) if change else None
    eta = 0.6 * rows.x.clip(-9, 9) - rows.z + rows.o + (0 if eta is None else eta)
    return rows.assign(
        y=rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(ROWS) < expit(eta)
    )


def newton(rows, family, beta):
    """Two plain steps from `beta`, and the standard errors and deviance there."""
    X, y = np.column_stack([np.ones(len(rows)), rows.x, rows.z]), rows.y.to_numpy(float)
    for _ in range(2):
        eta = X @ beta + rows.o.to_numpy()
        mu = np.exp(eta) if family == "poisson" else expit(eta)
        covariance = np.linalg.inv(X.T * (mu if family == "poisson" else mu * (1 - mu)) @ X)
        beta = beta + covariance @ X.T @ (y - mu)
    return beta, np.sqrt(covariance.diagonal())


def fitted(rows, folder, family="binomial", **options):
    formula = "y ~ x + z" + " + offset(o)" * bool(rows.o.any())
    path = write_files(rows, folder / "rows", FILES, compression=None, use_dictionary=False)
    fit = shardfit.fit(path, formula, family=family, **options)
    beta, errors = newton(rows, family, fit.coefficients.estimate.to_numpy())
    assert (np.abs(fit.coefficients.estimate - beta) < 1e-4 * errors).all()
    assert_allclose(fit.coefficients.std_error, errors, rtol=2e-5)
    return fit


def reads(fit):
    shares = fit.rounds.request[1:].str.extract(r"(\d+)% of")[0].astype(float)
    return shares.fillna(100).sum() / 100


def test_ordinary_rows_are_read_little_more_than_once(tmp_path, engine):
    rows = draw()
    fit = fitted(rows, tmp_path, engine=engine)
    assert reads(fit) <= 1.3
    assert (fit.stats.nobs, len(fit.centers)) == (ROWS, FILES)
    eta, mean = fit.predict(rows, type="link").prediction, rows.y.mean()
    assert fit.stats.deviance == pytest.approx(
        2 * np.logaddexp(0, np.where(rows.y, -eta, eta)).sum(), rel=1e-9
    )
    null = -2 * ROWS * (mean * np.log(mean) + (1 - mean) * np.log1p(-mean))
    assert fit.stats.null_deviance == pytest.approx(null, rel=1e-8)


def test_counts_with_an_offset_are_too(tmp_path):
    def exposed(rows, rng):
        rows["o"] = rng.normal(0, 0.3, ROWS)

    assert reads(fitted(draw(exposed, "poisson"), tmp_path, "poisson")) <= 1.3


def outliers(rows, rng):
    rows.iloc[60_000:60_020, 0] = 3000.0


def one_wide_file(rows, rng):
    rows.iloc[SECOND_FILE, 0] *= 1.9


def heavy_tails(rows, rng):
    rows["x"] = rng.standard_t(2.5, ROWS)


def drifting_slope(rows, rng):
    return np.linspace(-1, 1, ROWS) * rows.x


def sorted_by_x(rows, rng):
    rows["x"] = np.sort(rows.x)


def unlike_files(rows, rng):
    return np.repeat(rng.normal(0, 0.2, FILES), ROWS // FILES)


@pytest.mark.parametrize(
    "change", [outliers, one_wide_file, heavy_tails, drifting_slope, sorted_by_x, unlike_files]
)
def test_awkward_rows_cost_reads_but_no_accuracy(change, tmp_path):
    assert reads(fitted(draw(change), tmp_path)) <= 4


def test_rows_sorted_by_the_response_cost_no_accuracy(tmp_path):
    assert reads(fitted(draw().sort_values("y"), tmp_path)) <= 3


def test_a_first_stage_with_no_usable_rows(tmp_path):
    rows = draw()
    is_first = np.argsort(np.argsort(np.arange(FILES) * (5**0.5 - 1) / 2 % 1)) < FILES / 2
    blank = rows.assign(x=rows.x.mask(np.repeat(is_first, ROWS // FILES)))
    fit = shardfit.fit(write_files(blank, tmp_path / "rows", FILES), "y ~ x + z", family="binomial")
    beta, errors = newton(blank.dropna(), "binomial", fit.coefficients.estimate.to_numpy())
    assert (np.abs(fit.coefficients.estimate - beta) < 1e-4 * errors).all()


def test_too_large_an_error_brings_a_whole_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(control_variate, "_MOST_ERROR", 1e-7)
    assert 2 < reads(fitted(draw(), tmp_path)) < 2.3


def test_a_gaussian_fit_is_one_pass(tmp_path):
    rows = draw()[:600_000]
    rows = rows.assign(y=rows.x * 1e3 + 1e6 + rows.y).sort_values("z")
    fit = shardfit.fit(write_files(rows, tmp_path / "rows", 10), "y ~ x + z")
    X = np.column_stack([np.ones(len(rows)), rows.x, rows.z])
    beta, (deviance,), *_ = np.linalg.lstsq(X, rows.y - 1e6, rcond=None)
    assert reads(fit) == 1
    assert (
        np.abs(fit.coefficients.estimate - beta - [1e6, 0, 0]) < 1e-5 * fit.coefficients.std_error
    ).all()
    assert fit.stats.deviance == pytest.approx(deviance, rel=1e-9)
    assert fit.stats.null_deviance == pytest.approx(rows.y.var() * (len(rows) - 1), rel=1e-9)


@pytest.mark.parametrize(("tolerable", "most_reads"), [(True, 1.3), (False, 2.3)])
def test_rough_stages_give_standard_errors_only_if_all_the_rows_allow(
    tolerable, most_reads, tmp_path, monkeypatch
):
    monkeypatch.setattr("shardfit.estimators.roughness._WORTHWHILE", 1)
    if not tolerable:  # As if all the rows were more collinear than the sample.
        monkeypatch.setattr("shardfit.estimators.problem.FOR_STANDARD_ERRORS", 1.0)
    assert most_reads - 1 < reads(fitted(draw(), tmp_path)) <= most_reads
