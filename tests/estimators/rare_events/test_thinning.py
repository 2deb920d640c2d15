"""A large subsample is guessed from a portion of the rows, unless the others are unlike it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import write_files
from scipy.special import expit

import shardfit
from shardfit.protocol.requests.gather import Thinned

ROWS, FILES = 520_000, 40
LATER = slice(13_000, 13_050)  # In the second file, which is not in the portion.


@pytest.fixture(autouse=True)
def _small_portions(monkeypatch):
    monkeypatch.setattr("shardfit.estimators.setup.stages._LEAST_ROWS", 0)


def draw():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=ROWS), rng.choice(list("abcde"), ROWS)
    return pd.DataFrame({"x": x, "g": g, "y": 1 * (rng.random(ROWS) < expit(x - 5))})


def fitted(rows, folder, **options):
    path = write_files(rows, folder / "rows", FILES)
    return shardfit.fit(path, "y ~ x + g", family="binomial", method="subsample", **options)


def assert_is_near_the_exact_fit(fit, rows):
    model = smf.glm("y ~ x + g", rows, family=sm.families.Binomial())
    exact = model.fit()
    beta = fit.coefficients.set_index("term").estimate[exact.params.index]
    gap, covariance = (beta - exact.params).to_numpy(), exact.cov_params().to_numpy()
    assert fit.stats.nobs == exact.nobs
    assert fit.stats.distance == pytest.approx(np.sqrt(gap @ np.linalg.solve(covariance, gap)), 0.1)
    assert fit.stats.distance < 1.5
    assert fit.stats.deviance == pytest.approx(-2 * model.loglike(beta.to_numpy()), rel=1e-5)
    assert fit.stats.null_deviance == pytest.approx(exact.null_deviance, rel=1e-8)


def test_ordinary_rows_are_read_whole_only_once(tmp_path, engine):
    rows = draw()
    rows.loc[LATER, "x"] = np.nan
    fit = fitted(rows, tmp_path, engine=engine)
    assert ["% of the rows" in text for text in fit.rounds.request[1:]] == [True, False]
    assert (fit.stats.dropped, len(fit.centers)) == (51, FILES)
    assert_is_near_the_exact_fit(fit, rows)


def new_level(rows):
    rows.loc[LATER, "g"], rows.loc[13_000:13_004, "y"] = "f", 1


def outliers(rows):
    rows.loc[LATER, "x"] = -300.0


def crowded_events(rows):
    rows.loc[13_000:16_000, "y"] = 1


@pytest.mark.parametrize("change", [new_level, outliers, crowded_events])
def test_a_portion_that_is_unlike_the_rest_is_set_aside(change, tmp_path):
    rows = draw()
    change(rows)
    fit = fitted(rows, tmp_path)
    assert fit.rounds.request.str.contains("gather the subsample").sum() == 2
    assert_is_near_the_exact_fit(fit, rows)


def test_a_fault_is_counted_in_all_the_rows(tmp_path):
    rows = draw()
    rows.loc[::1000, "y"] = 2
    with pytest.raises(shardfit.DataError, match="520"):
        fitted(rows, tmp_path)


def test_without_an_intercept_the_null_model_gives_even_odds(tmp_path):
    path = write_files(draw(), tmp_path / "rows", FILES)
    fit = shardfit.fit(path, "y ~ x + g - 1", family="binomial", method="subsample")
    assert fit.rounds.request.str.contains("survey.*gather the subsample").any()
    assert fit.stats.null_deviance == pytest.approx(2 * ROWS * np.log(2))


def test_events_crowded_outside_the_portion_are_not_gathered_past_the_limit(tmp_path, monkeypatch):
    rows, gathered, add = draw(), [], Thinned.add
    rows.loc[13_000:25_999, "y"] = 1

    def counting(request, reply, block):
        before = len(reply)
        add(request, reply, block)
        gathered.extend(map(len, reply[before:]))

    monkeypatch.setattr(Thinned, "add", counting)
    monkeypatch.setattr("shardfit.limits.MAX_GATHERED_BYTES", 2_500_000)
    path, method = write_files(rows, tmp_path / "rows", FILES), shardfit.Subsample(2)
    with pytest.raises(shardfit.LimitError, match="would gather"):
        shardfit.fit(path, "y ~ x + g", family="binomial", method=method)
    assert 0 in gathered
    assert 0 < sum(gathered) < 20_000
