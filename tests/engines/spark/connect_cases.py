"""A real Spark Connect server whose Python has no shardfit. Run by test_servers.py."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from pyspark.errors import AnalysisException
from random_plans import assert_spark_rows, check_random_plans, direct_rows, write_awkward
from samples import assert_same_fit, simulate, write_files
from servers import ROOT, free_port, python_without, server
from table_samples import assert_least_squares, delta_with_vectors

import shardfit
from shardfit.data.query.computation import UnprovedError
from shardfit.estimators.methods import METHODS

MODEL = "binary ~ x + h"
pytestmark = pytest.mark.filterwarnings("ignore::shardfit.ShardfitWarning")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from shardfit.engines.choice import spark_session

    home, port = tmp_path_factory.mktemp("connect"), free_port()
    with server(
        "spark-submit",
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        *("--master", "local[2]", "--driver-java-options", "-XX:TieredStopAtLevel=1"),
        *("--conf", "spark.ui.enabled=false"),
        *("--conf", "spark.connect.grpc.binding.address=127.0.0.1"),
        *("--conf", f"spark.connect.grpc.binding.port={port}"),
        folder=home / "server",
        port=port,
        PYSPARK_PYTHON=python_without(home / "python"),
    ):
        session = spark_session(f"sc://127.0.0.1:{port}")
        yield session
        session.stop()


@pytest.fixture
def serverless(spark, monkeypatch):
    def refuse(*_, **__):
        raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS]")

    for name in ("persist", "cache", "unpersist", "checkpoint", "localCheckpoint"):
        monkeypatch.setattr(type(spark.range(1)), name, refuse)
    monkeypatch.setattr(type(spark.conf), "set", refuse)
    return spark


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_files(simulate(6000), tmp_path_factory.mktemp("data") / "visits", 6)


def both(data, folder, **options):
    fit = shardfit.fit(data, MODEL, family="binomial", **options)
    assert_same_fit(fit, shardfit.fit(folder, MODEL, family="binomial", engine="local", **options))
    return fit


@pytest.mark.parametrize("method", METHODS)
def test_method(serverless, folder, method):
    assert both(serverless.read.parquet(str(folder)), folder, method=method).stats.route == "direct"


def test_random_plans(spark, tmp_path):
    plans = range(int(os.environ.get("SHARDFIT_PLANS", 12)))
    assert check_random_plans(spark, write_awkward(tmp_path / "a b%20c"), plans) >= 0.2


def test_everyday_plans(spark, tmp_path):
    from pyspark.sql import functions as sql

    scan = spark.read.parquet(str(write_awkward(tmp_path / "rows")))
    night = scan.where("day BETWEEN '2024-01-02' AND '2024-01-31' AND x < 60").drop("t")
    replaced = scan.withColumn("x", sql.col("i") / 2)
    for frame in (
        night.withColumn("logged", sql.log1p("x")).select("row", "logged", "site", "day"),
        scan.select(scan["row"], (scan["i"] > 1).alias("many"), scan["x"] + 1, sql.lit(2.5)),
        replaced.where(scan["x"] > 1),
        scan.select("*").toDF(*(name.replace("x", "y") for name in scan.columns)),
    ):
        assert_spark_rows(frame)
    for frame in (
        scan.withColumn("twice", sql.explode(sql.array("x", "x"))).select("row"),
        scan.withColumn("X", sql.col("i")),
        scan.drop("X"),
        scan.where("f > i"),
        scan.where("i > 1 -- or not"),
        scan.where("g = 'a' 'b'"),
    ):
        with pytest.raises(UnprovedError):
            direct_rows(frame)
    fit = shardfit.fit(night, "row ~ i", where="k >= 0 & d > '2000-01-01'")
    assert fit.stats.route == "direct"
    assert_same_fit(
        fit, shardfit.fit(night.where("k >= 0 AND d > '2000-01-01'").toPandas(), "row ~ i")
    )


def test_table_with_no_cache(serverless, folder):
    serverless.read.parquet(str(folder)).write.saveAsTable("visits")
    fit = both("visits", folder, method="dlsa", centers="site")
    assert fit.stats.route == "spark-reader, each pass"
    with pytest.raises(shardfit.OptionError, match="needs `scratch`"):
        shardfit.prepare("visits", ["x"])


def test_cache_freezes_a_random_plan(spark):
    noise = "cast(reflect('java.lang.Math', 'random') AS double)"
    with shardfit.prepare(spark.range(0, 400, 1, 2).selectExpr(f"{noise} AS y", "id")) as rows:
        assert rows.route == "spark-reader, cached"
        assert_same_fit(shardfit.fit(rows, "y ~ 1"), shardfit.fit(rows, "y ~ 1"))


def test_save_load_and_predict(serverless, folder, tmp_path):
    fit, out = shardfit.fit(folder, MODEL, family="binomial", engine="local"), tmp_path / "m [1]"
    shardfit.fit(folder, "real ~ z", engine="local").save(out.as_uri())
    assert shardfit.load(out).stats.events is None
    with pytest.raises(shardfit.StorageError, match="already holds"):
        fit.save(out)
    fit.save(out, overwrite=True)
    assert (out / "manifest.json").is_dir()
    pd.testing.assert_frame_equal(pd.read_parquet(out / "coefficients.parquet"), fit.coefficients)
    assert_same_fit(shardfit.load(out.as_uri()), fit)
    fit.save(out.as_uri(), overwrite=True)
    assert (out / "manifest.json").is_file()
    with pytest.raises(shardfit.StorageError, match="relative path"):
        fit.save("model")

    predicted = fit.predict(serverless.read.parquet(str(folder))).toPandas()
    expected = fit.predict(predicted.drop(columns="prediction"))
    np.testing.assert_allclose(predicted["prediction"], expected["prediction"])


def test_a_stand_in_for_mllib(serverless, folder):
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql.functions import array

    from shardfit.ml import LogisticRegression

    frame = serverless.read.parquet(str(folder)).withColumn("features", array_to_vector(array("x")))
    model = LogisticRegression(labelCol="binary").fit(frame)
    expected = shardfit.fit(folder, "binary ~ x", family="binomial", engine="local")
    assert [model.intercept, *model.coefficients] == pytest.approx(
        list(expected.coefficients.estimate)
    )
    row = model.transform(frame).select("x", "probability").first()
    chance = expected.predict(pd.DataFrame({"x": [row.x]})).prediction[0]
    assert row.probability.toArray() == pytest.approx([1 - chance, chance])


@pytest.mark.parametrize("is_shared", [True, False])
def test_patterns_and_folders_mean_what_they_do_locally(spark, tmp_path, monkeypatch, is_shared):
    if not is_shared:
        monkeypatch.setattr("shardfit.engines.spark.opening._is_here_too", lambda *_: False)
    for seed, name in enumerate(("unit=7d", "unit=2F/deep/er")):
        write_files(simulate(30, seed), tmp_path / name, 3)
    for pattern, formula, rows in (
        ("", "real ~ unit", 60),
        ("/**/*.parquet", "real ~ x", 60),
        ("/unit=7d/part-0000[^1].parquet", "real ~ x", 20),
        ("/unit=7d/part-0000{1,2}.parquet", "real ~ x", 20),
    ):
        fit = shardfit.fit(f"{tmp_path}{pattern}", formula)
        assert (fit.stats.engine, fit.stats.nobs) == ("spark", rows)
        assert_same_fit(fit, shardfit.fit(f"{tmp_path}{pattern}", formula, engine="local"))


# The package pyspark-client is pyspark without these two.
CLIENT_ONLY = """
import sys
sys.modules["py4j"] = sys.modules["pyspark.core"] = None
import shardfit, shardfit.ml
from shardfit.cli import run
from shardfit.engines.choice import spark_session
data, out = sys.argv[1:]
frame = spark_session().read.parquet(data).where("x < 99")
shardfit.fit(frame, "real ~ x").save(f"{out}/model")
assert shardfit.load(f"{out}/model").predict(frame).first().prediction
for _ in range(2):
    run(["predict", f"{out}/model", data, "--out", f"{out}/scores", "--overwrite"])
"""


def test_a_client_with_no_jvm(spark, folder, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", CLIENT_ONLY, folder, tmp_path],
        env=os.environ | {"SPARK_REMOTE": f"sc://{spark.client._builder.endpoint}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    scores = pd.read_parquet(tmp_path / "scores")
    assert len(scores) == 6000
    assert scores["prediction"].mean() == pytest.approx(scores["real"].mean())


def test_a_delta_folder_is_read_through_its_log(serverless, tmp_path):
    rows = delta_with_vectors(tmp_path)
    fit = shardfit.fit(str(tmp_path), "y ~ x + g")
    assert (fit.stats.engine, fit.stats.route) == ("spark", "direct")
    assert_least_squares(fit, rows)
    scores = fit.predict(str(tmp_path)).toPandas().sort_values("id")
    np.testing.assert_allclose(scores["prediction"], fit.predict(rows)["prediction"])
    with pytest.raises(shardfit.DataError, match="Delta"):
        shardfit.fit(serverless.read.parquet(str(tmp_path / "b.parquet")), "y ~ x")


def test_a_delta_folder_with_an_empty_log_is_refused(spark, tmp_path):
    folder = write_files(simulate(9), tmp_path / "table", 1)
    (folder / "_delta_log").mkdir()
    with pytest.raises(shardfit.DataError, match="Delta"):
        shardfit.fit(folder, MODEL)


def test_interrupt_frees_the_cores(spark, tmp_path):
    def endless(batches):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)
        yield from batches

    def interrupt():
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        shardfit.fit(spark.range(0, 9, 1, 2).mapInArrow(endless, "id long"), "id ~ 1")
    assert spark.range(3).count() == 3


def run_notebook(name, volume):
    source = (ROOT / "notebooks" / f"{name}.py").read_text()
    assert source.startswith("# Databricks notebook source\n")
    cells, names = source.replace("/Volumes/main/default", str(volume)), {}
    for cell in cells.split("# COMMAND ----------"):
        exec(cell, names)
    return names


def test_nightly_notebook(serverless, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    mlflow = pytest.importorskip("mlflow")
    names = run_notebook("nightly_job", tmp_path)
    table, logged = names["model"].coefficients, mlflow.get_run(names["run"].info.run_id).data
    assert (abs(table["estimate"] - [-3, 0.5, 0.4]) < 4 * table["std_error"]).all()
    assert (logged.params["route"], len(names["fit"].centers)) == ("direct", 28)
    assert logged.metrics["rows"] == names["recent"].count()


@pytest.mark.parametrize(
    ("name", "truth"),
    [("quick_start", [-2, 0.02, 0.5]), ("unlike_centers", [-0.5, 1]), ("rare_events", [-6, 1])],
)
def test_notebook(serverless, tmp_path, name, truth):
    names = run_notebook(name, tmp_path)
    table = (names.get("fit") or names["fits"]["exact"]).coefficients
    assert (abs(table["estimate"] - truth) < 4 * table["std_error"]).all()
    assert not list(tmp_path.glob("shardfit/shardfit-*"))
