"""What `predict` does on Spark beyond the arithmetic: streams, intervals, names, zones and jobs."""

import re
import runpy
import subprocess
import sys

import databases
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from samples import simulate
from servers import ROOT, environment, spark_home

import shardfit
from shardfit.errors import UnreachableError

pytestmark = [pytest.mark.spark, pytest.mark.filterwarnings("ignore::shardfit.ShardfitWarning")]


def as_table(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def uses_python(frame):
    return "Python" in frame._jdf.queryExecution().executedPlan().toString()


def outputs(frame, count=1):
    return np.array(frame.select(frame.columns[-count:]).collect(), float)


ROWS = simulate(300).assign(
    far=lambda d: d.z + 1e6,
    lone=lambda d: d.site * (d.h != "a") - (d.h == "a"),
    none=lambda d: d["count"] * (d.h != "c") * (d.w > 1),
    years=lambda d: d.w - 1,
)
INTERVALS = {
    "plain": ("binary ~ g * far + bs(x, df=4)", {"family": "binomial"}, "response"),
    "limits": ("none ~ h + x + I(2 * x) + offset(log(years))", {"family": "poisson"}, "link"),
    "pole": ("amount ~ g * h * x", {"family": "gamma"}, "response"),
    "one cluster": ("real ~ h + x", {"cov_type": "cluster", "cluster": "lone"}, "response"),
    "too wide": ("real ~ C(site) * x", {}, "response"),
}


@pytest.mark.parametrize("case", INTERVALS)
def test_intervals_are_numpys(spark, tmp_path, case):
    formula, options, type = INTERVALS[case]
    fit = shardfit.fit(ROWS, formula, engine="local", **options)
    new = ROWS.assign(x=ROWS.x.where(ROWS.index != 3) * 2)
    found = fit.predict(databases.as_spark_frame(spark, as_table(new), tmp_path), type, True)
    assert uses_python(found) == (case == "too wide")
    assert_allclose(outputs(found, 3), fit.predict(new, type, True).iloc[:, -3:], 1e-6)


def test_a_stream_is_scored_but_not_fitted(spark, tmp_path):
    fit = shardfit.fit(ROWS, "binary ~ g + x", family="binomial", engine="local")
    (tmp_path / "in").mkdir()
    pq.write_table(as_table(ROWS), tmp_path / "in" / "rows.parquet")
    folder = str(tmp_path / "in")
    stream = spark.readStream.schema(spark.read.parquet(folder).schema).parquet(folder)
    writer = fit.predict(stream).writeStream.format("memory").queryName("scored")
    writer.trigger(availableNow=True).start().awaitTermination()
    assert_allclose(outputs(spark.table("scored"))[:, 0], fit.predict(ROWS).prediction)
    with pytest.raises(shardfit.DataError, match="stream"):
        shardfit.fit(stream, "binary ~ x")


def test_names_stay_names(spark):
    rows = pd.DataFrame({"${x}": ROWS.x, "sf1": ROWS.z, "a.b": ROWS.g, "y": ROWS.real})
    fit = shardfit.fit(rows, "y ~ `${x}` + sf1 + `a.b`", engine="local")
    found = fit.predict(spark.createDataFrame(rows.assign(SF1=0)), column="p.`q")
    assert found.columns == [*rows, "SF1", "p.`q"]
    assert_allclose([row[-1] for row in found.collect()], fit.predict(rows).prediction)
    with pytest.raises(shardfit.LimitError, match="cannot name"):
        fit.to_sql("spark")

    frame = spark.createDataFrame(rows.drop(columns="${x}"))
    found = shardfit.fit(rows, "y ~ sf1 + `a.b`", engine="local").predict(frame, column="p.`q")
    assert found.select(frame["y"], "`p.``q`").columns == ["y", "p.`q"]


def test_columns_may_change_their_type(spark):
    rows = ROWS.assign(flag=ROWS.x > 0, k=ROWS.site % 20)
    fit = shardfit.fit(rows, "real ~ flag + C(k) + z + h", engine="local")
    new = rows.assign(flag=0.5, k=rows.k.astype(float), z=True)
    found = fit.predict(spark.createDataFrame(new))
    assert_allclose(outputs(found)[:, 0], fit.predict(new).prediction)
    for blank in ("NULL", "double('NaN')"):
        frame = spark.createDataFrame(new.drop(columns="h")).selectExpr("*", f"{blank} AS h")
        assert np.isnan(outputs(fit.predict(frame))).all()


@pytest.mark.parametrize("fitted_zone", [None, "Europe/Berlin"])
def test_zones_are_read_as_at_fitting(spark, tmp_path, monkeypatch, request, fitted_zone):
    times = pd.Series(pd.date_range("2021-03-26", periods=200, freq="30min"))
    training = pd.DataFrame({"t": times, "y": np.arange(200.0)})
    if fitted_zone:
        training["t"] = times.dt.tz_localize("UTC").dt.tz_convert(fitted_zone)
    fit = shardfit.fit(training, "y ~ t", engine="local")
    before = spark.conf.get("spark.sql.session.timeZone")
    request.addfinalizer(lambda: spark.conf.set("spark.sql.session.timeZone", before))
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")

    def table(zone):
        return pa.table({"t": pa.array(times).cast(pa.timestamp("us", zone))})

    def unreachable(*arguments):
        raise UnreachableError("Only Spark can open it.")

    def check(data, zone):
        expected = fit.predict(table(zone), engine="local")["prediction"]
        assert_allclose(outputs(fit.predict(data))[:, 0], expected, atol=1e-6)

    paths = {}
    for name, stored, read, own in (
        ("naive", None, None, True),
        ("own", "Asia/Tokyo", "Asia/Tokyo", True),
        ("bare", "UTC", "America/New_York", False),
    ):
        paths[path := str(tmp_path / f"{name}.parquet")] = read
        pq.write_table(table(stored), path, store_schema=own)
        check(path, read)
        check(spark.read.parquet(path), stored and "America/New_York")
    monkeypatch.setattr("shardfit.engines.spark.mapping._in_tasks", unreachable)
    for path, zone in paths.items():
        check(path, zone)


def test_an_error_in_the_rows_is_a_data_error(spark):
    from shardfit.engines.spark.failures import plain_errors

    fit = shardfit.fit(ROWS, "real ~ h", engine="local")
    frame = spark.range(1).selectExpr("string(id) AS h")
    with (
        pytest.raises(shardfit.DataError, match=r'^`h` has the level `0`.*"reference"\.$'),
        plain_errors(),
    ):
        fit.predict(frame).collect()


@pytest.mark.parametrize(
    ("numbers", "factors", "splines"),
    [(32, 0, 0), (38, 0, 0), (8, 5, 0), (0, 11, 0), (0, 0, 6)],
)
def test_spark_compiles_no_method_too_long_to_run_fast(spark, tmp_path, numbers, factors, splines):
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.normal(size=300) for j in range(numbers + splines)}
    columns |= {f"g{j}": rng.integers(0, 20, 300).astype(str) for j in range(factors)}
    terms = [f"bs({name}, df=6)" if splines else name for name in columns]
    table = pa.table({"y": rng.poisson(2, 300), **columns})
    fit = shardfit.fit(table, f"y ~ {' + '.join(terms)}", family="poisson", engine="local")
    scored = fit.predict(databases.as_spark_frame(spark, table, tmp_path))
    plan = scored._jdf.queryExecution().executedPlan()
    code = spark._jvm.org.apache.spark.sql.execution.debug.package.codegenString(plan)
    assert max(map(int, re.findall(r"maxMethodCodeSize:(\d+)", code))) < 8000
    assert numbers != 32 or plan.toString().startswith("*(1) Project")
    assert_allclose(outputs(scored)[:, 0], fit.predict(table, engine="local")["prediction"])


def test_the_job_writes_predictions(spark, tmp_path, monkeypatch):
    fit = shardfit.fit(ROWS, "real ~ h + x", engine="local")
    fit.save(tmp_path / "model")
    ROWS.to_parquet(tmp_path / "rows.parquet")
    model, rows, out = (str(tmp_path / name) for name in ("model", "rows.parquet", "out"))
    monkeypatch.setattr("sys.argv", ["predict.py", model, rows, "--out", out])
    monkeypatch.setattr("sys.path", list(sys.path))
    runpy.run_path(str(ROOT / "jobs" / "predict.py"), run_name="__main__")
    assert_allclose(pd.read_parquet(out).prediction, fit.predict(ROWS).prediction)


@pytest.mark.slow
def test_the_job_runs_under_spark_submit(tmp_path):
    fit = shardfit.fit(ROWS, "binary ~ h + x", family="binomial")
    fit.save(tmp_path / "model")
    ROWS.to_parquet(tmp_path / "rows.parquet")
    done = subprocess.run(
        [
            *(spark_home() / "bin" / "spark-submit", "--master", "local[2]"),
            *("--conf", "spark.ui.enabled=false", ROOT / "jobs" / "predict.py"),
            *("model", "rows.parquet", "--interval", "--out", "out"),
        ],
        env=environment(PYSPARK_PYTHON=sys.executable),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "Saved to out\n"), done.stderr
    assert (tmp_path / "out" / "_SUCCESS").exists()  # Spark wrote the parts.
    found, expected = pd.read_parquet(tmp_path / "out"), fit.predict(ROWS, interval=True)
    assert list(found) == list(expected)
    assert_allclose(found.filter(like="prediction"), expected.filter(like="prediction"))
