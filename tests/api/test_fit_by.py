"""Each group's fit is that of `fit` on its rows."""

import datetime
import inspect
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from samples import assert_same_fit, simulate, write_files

import shardfit
from shardfit.api.fit import fit_rows
from shardfit.cli import main
from shardfit.scoring.prediction import Predictor

pytestmark = pytest.mark.filterwarnings("ignore::shardfit.ShardfitWarning")


@pytest.fixture(scope="module")
def rows():
    rows = simulate(1500)
    return rows.assign(grade=pd.Categorical(rows.w, [4, 3, 2, 1], ordered=True))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ bs(x, df=4) + grade", {"family": "negative_binomial", "weights": "w"}),
        ("binary ~ x + z", {"family": "binomial", "penalty": shardfit.ElasticNet([0.1, 0.01])}),
        ("g ~ x", {"family": "multinomial"}),
        ("grade ~ x", {"family": "ordinal"}),
        ("Surv(amount, binary) ~ x", {"family": "cox"}),
        ("real ~ x | g", {"cov_type": "cluster", "cluster": "site"}),
        ("real ~ x + (1 | g)", {}),
    ],
)
def test_each_kind_of_model(rows, formula, options, tmp_path):
    fits = shardfit.fit_by(rows, formula, by="h", **options)
    fits.save(tmp_path / "fits")
    loaded = shardfit.load(tmp_path / "fits")
    assert list(fits) == list(loaded) == ["a", "b", "c"]
    for key, own in rows.groupby("h"):
        alone = shardfit.fit(own, formula, **options)
        assert_same_fit(fits[key], alone)
        assert_same_fit(loaded[key], alone)
        long = fits.coefficients[fits.coefficients.h == key].drop(columns="h")
        pd.testing.assert_frame_equal(long.reset_index(drop=True), alone.coefficients)
    pd.testing.assert_frame_equal(loaded.coefficients, fits.coefficients)
    assert len(shardfit.compare(fits).table) == 3 * len(alone.coefficients)
    assert "3 fitted" in loaded.summary()


@pytest.mark.parametrize("room", [1 << 23, 2000], ids=["in memory", "spooled"])
def test_rows_keep_their_order_so_that_draws_are_the_same(
    rows, engine, room, tmp_path, monkeypatch
):
    monkeypatch.setattr("shardfit.engines.splitting.BUCKET_NUMBERS", room)
    if engine == "spark" and room < 1 << 23:  # As on a cluster.
        monkeypatch.setattr("shardfit.engines.spark.exchange._HELD_BYTES", room)
        monkeypatch.setattr("shardfit.engines.spark.engine.scratch_folder", lambda *_: None)
    folder, control = write_files(rows, tmp_path / "rows", 5), shardfit.Control(cache_bytes=room)
    options = {"method": "average", "centers": 3}
    fits = shardfit.fit_by(folder, "real ~ x + g", "h", engine=engine, control=control, **options)
    for key, own in rows.groupby("h"):
        assert_same_fit(fits[key], shardfit.fit(own, "real ~ x + g", **options))
    assert set(fits.stats.engine) == {engine}


def test_a_large_group_waits_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("shardfit.engines.splitting.BUCKET_NUMBERS", 100_000)
    monkeypatch.setattr("shardfit.engines.local.engine.cores", lambda: 1)
    rng, size = np.random.default_rng(0), 3_000_000
    rows = pd.DataFrame({"x": rng.normal(size=size), "y": rng.normal(size=size), "g": 0})
    folder, peaks = write_files(rows, tmp_path / "rows", 60), []
    before = pa.total_allocated_bytes()

    def watched(*arguments):
        peaks.append(pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
        return fit_rows(*arguments)

    monkeypatch.setattr("shardfit.api.fit_by.fit_rows", watched)
    tracemalloc.start()
    try:
        fits = shardfit.fit_by(folder, "y ~ x", "g", control=shardfit.Control(cache_bytes=0))
    finally:
        tracemalloc.stop()
    assert fits[0].stats.nobs == size
    assert peaks[0] < rows.memory_usage().sum() / 10


def test_failures_missing_keys_and_prediction(rows, engine, request):
    rows = rows[["count", "x", "h"]].assign(
        count=rows["count"].mask((rows.h == "b") & (rows.w == 1), -1),
        w=rows.w.astype(int),
        h=rows.h.astype(object).where(rows.h != "c", None),
    )
    data = rows
    if engine == "spark":
        records = [tuple(row.values()) for row in rows.to_dict("records")]
        schema = "count long, x double, h string, w long"
        data = request.getfixturevalue("spark").createDataFrame(records, schema)
    with pytest.warns(shardfit.ShardfitWarning, match="1 of 12 groups failed"):
        fits = shardfit.fit_by(data, "count ~ .", ["h", "w"], family="poisson")
    assert fits.failed[["h", "w"]].values.tolist() == [["b", 1]]
    assert "out of range" in fits.failed.reason[0]
    assert ("b", 1) not in fits
    with pytest.raises(KeyError, match="out of range"):
        fits["b", 1]
    scored = fits.predict(data, interval=True)
    scored = scored.toPandas() if engine == "spark" else scored
    own = rows.h.isna() & (rows.w == 2)
    alone = shardfit.fit(rows[own], "count ~ x", family="poisson").predict(rows[own], interval=True)
    np.testing.assert_allclose(scored[own].prediction_low, alone.prediction_low)
    assert scored.prediction.isna().equals((rows.h == "b") & (rows.w == 1))
    with pytest.raises(shardfit.DataError, match="no model for h = a, w = 9"):
        fits.predict(rows[rows.h == "a"].assign(w=9))
    assert fits.predict(rows.assign(w=9), unseen="null").prediction.isna().all()


@pytest.mark.spark
def test_a_users_loss_comes_back_from_spark(rows, spark):
    loss = shardfit.Loss(
        lambda y, eta: (y - eta) ** 2 / 2, lambda y, eta: eta - y, lambda y, eta: 1 + 0 * eta
    )
    fits = shardfit.fit_by(rows, "real ~ x", "h", family=loss, engine="spark")
    slope = np.polyfit(*rows[rows.h == "a"][["x", "real"]].T.values, 1)[0]
    assert fits["a"].coefficients.estimate[1] == pytest.approx(slope)


def test_keys_may_be_dates_and_be_named_like_a_result(rows):
    days = [datetime.date(2026, 1, day) for day in rows.w.astype(int)]
    fits = shardfit.fit_by(rows.assign(term=days), "real ~ x", "term")
    assert fits[days[0]].stats.nobs == days.count(days[0])
    assert set(fits.coefficients.term) == set(days)
    assert "Intercept" in fits.summary()


def test_a_key_may_be_given_as_pandas_has_it(rows):
    hours = pd.to_datetime(rows.w.where(rows.w > 1), unit="h", origin="2026-01-01")
    fits = shardfit.fit_by(rows.assign(hour=hours), "real ~ x", "hour")
    for key, count in hours.value_counts(dropna=False).items():
        assert fits[key].stats.nobs == count


def test_refusals(rows, monkeypatch):
    with pytest.raises(shardfit.DataError, match=r"No group could be fitted.*out of range"):
        shardfit.fit_by(rows, "real ~ x", "h", family="poisson")
    with pytest.raises(shardfit.OptionError, match="`by` must be"):
        shardfit.fit_by(rows, "real ~ x", ["h", "h"])
    monkeypatch.setattr("shardfit.engines.splitting.MAX_GROUPS", 100)
    with pytest.raises(shardfit.LimitError, match="100 groups of `x`"):
        shardfit.fit_by(rows, "real ~ z", "x")


def test_the_command_line(rows, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows.to_csv("rows.csv", index=False)
    assert main(["fit", "rows.csv", "--formula", "real ~ x", "--by", "h", "--out", "fits"]) == 0
    assert main(["predict", "fits", "rows.csv", "--out", "scored"]) == 0
    expected = shardfit.fit_by(rows, "real ~ x", "h").predict(rows).prediction
    np.testing.assert_allclose(pd.read_parquet("scored").prediction, expected)
    assert main(["ask", "fits"]) == 1
    assert "for each group" in capsys.readouterr().err


def test_compare(rows):
    rows = rows.assign(tag=rows.h.replace("b", "<b>"))
    small, large = shardfit.fit(rows, "real ~ x"), shardfit.fit(rows[1:], "real ~ x + tag | g")
    both = shardfit.compare({"small": small, "large": large})
    table = both.table.set_index(["term", "quantity"])
    assert table.small["x", "std_error"] == small.coefficients.std_error[1]
    assert np.isnan(table.small["tag[T.c]", "estimate"])
    assert f"{small.coefficients.estimate[1]:.4f}***" in both.text
    assert "Absorbed" in both.text
    assert "cannot be compared" in both.text
    assert "cannot be" not in str(shardfit.compare([small]))
    assert "<b>" not in shardfit.compare({"<b>": small}).html
    with pytest.raises(shardfit.OptionError):
        shardfit.compare(small)


def test_it_takes_every_argument_of_fit(rows):
    ours, theirs = (inspect.signature(f).parameters for f in (shardfit.fit_by, shardfit.fit))
    assert {name: each for name, each in ours.items() if name != "by"} == dict(theirs)
    fits = shardfit.fit_by(rows, "real ~ x", "h", where="z > 2 & h != 'c'")
    assert list(fits) == ["a", "b"]
    assert_same_fit(fits["a"], shardfit.fit(rows.query("z > 2 and h == 'a'"), "real ~ x"))


def test_predicting_costs_each_group_one_call_and_its_own_levels(monkeypatch):
    random, key = np.random.default_rng(0), np.tile(np.arange(70), 8)
    level = pd.Categorical(key * 2 + np.arange(len(key)) // 70 % 2)
    rows = pd.DataFrame({"key": key, "g": level, "y": random.normal(size=len(key))})
    fits, calls, predict = shardfit.fit_by(rows, "y ~ g", by="key"), [], Predictor.__call__

    def watched(self, columns, count):
        calls.append(len(getattr(columns["g"], "dictionary", ())) <= count)
        return predict(self, columns, count)

    monkeypatch.setattr(Predictor, "__call__", watched)
    means = rows.groupby("g", observed=True).y.transform("mean").to_numpy()
    for copies in (1, 150):
        calls.clear()
        found = fits.predict(pd.concat([rows] * copies)).prediction
        np.testing.assert_allclose(found, np.tile(means, copies))
        assert calls == [True] * 70
