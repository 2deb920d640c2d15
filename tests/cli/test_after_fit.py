import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shardfit
from shardfit.cli import main

FIT = ["fit", "data", "--formula", "y ~ g + x", "--family", "binomial", "--out"]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(7)
    rows = pd.DataFrame({"id": range(300), "g": rng.choice(list("abc"), 300), "x": rng.random(300)})
    rows = rows.assign(y=rng.integers(0, 2, 300), nested=[[1, 2]] * 300)
    (tmp_path / "data").mkdir()
    rows[:100].to_parquet("data/part-0.parquet")
    rows[100:].to_parquet("data/part-1.parquet")
    shardfit.fit(rows, "y ~ g + x", family="binomial").save("model")
    return rows


def test_predict_writes_whole_output_or_leaves_the_old(rows, engine, capsys, tmp_path):
    def predict(data, *flags):
        return main(["predict", "model", data, "--out", "o ut", "--engine", engine, *flags])

    assert predict("data") == 0
    assert predict("data") == 1
    assert "--overwrite" in capsys.readouterr().err
    rows.drop(columns="nested").assign(g="new").to_csv("new.csv", index=False)
    assert predict("new.csv", "--overwrite") == 1
    message = capsys.readouterr().err
    assert message.startswith("shardfit: error: `g` has the level `new`")
    assert message.count("\n") == 1
    found = pd.read_parquet("o ut").sort_values("id")
    assert found.columns.tolist() == [*rows.columns, "prediction"]
    assert_allclose(found.prediction, shardfit.load("model").predict(rows).prediction)
    assert predict("new.csv", "--overwrite", "--unseen", "null") == 0
    assert pd.read_parquet("o ut").prediction.isna().tolist() == [True] * 300
    assert not list((tmp_path / "o ut").glob("*unfinished*"))


@pytest.mark.parametrize("data", ["data", "data/*.parquet"])
@pytest.mark.parametrize("out", ["data", "link", "model", ".", "data/part-0.parquet"])
def test_predict_never_replaces_its_input_or_the_model(rows, tmp_path, data, out):
    (tmp_path / "link").symlink_to("data")
    assert main(["predict", "model", data, "--out", out, "--overwrite"]) == 1
    assert shardfit.load("model").diagnostics("data").nobs == len(rows)


def test_ask_prints_and_writes_every_answer(rows, capsys, tmp_path):
    shardfit.fit(rows, "y ~ g", family="binomial").save("small")
    flags = "--wald-tests --ratios --intervals --marginal-effects --diagnostics --report"
    command = f"ask model data {flags} --test x=1 --lr-test small --level 0.9 --out asked".split()
    assert main(command) == 0
    assert "b - a" in capsys.readouterr().out
    assert len(list((tmp_path / "asked").iterdir())) == 9
    assert_allclose(
        pd.read_parquet("asked/ratios.parquet").conf_low,
        shardfit.load("model").ratios(0.9).conf_low,
    )
    assert main(command) == 1
    assert main(["ask", "model", "--diagnostics"]) == 2
    assert main(["ask", "model", "data", "--diagnostics", "--out", "data"]) == 1


def test_ask_prints_large_totals_as_the_summary_does(rows, capsys):
    rows.assign(years=1e5).to_parquet("policies.parquet")
    shardfit.fit("policies.parquet", "y ~ g + offset(log(years))", family="poisson").save("rates")
    assert main(["ask", "rates", "policies.parquet", "--rating-table"]) == 0
    assert " 30,000,000.0 " in capsys.readouterr().out


def test_fit_writes_a_report(rows, tmp_path):
    assert main([*FIT, "out"]) == 0
    assert "AUC" in (tmp_path / "out/report.html").read_text("utf-8")
    assert main([*FIT, "out", "--overwrite", "--no-report"]) == 0
    assert not (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize("step", ["api.fitted.diagnose", "report.page.full_report"])
def test_a_failing_report_does_not_cost_the_model(rows, tmp_path, monkeypatch, capsys, step):
    monkeypatch.setattr(f"shardfit.{step}", lambda *_: 1 / 0)
    assert main([*FIT, "out"]) == 0
    assert "warning" in capsys.readouterr().err
    assert shardfit.load("out").stats.nobs == len(rows)
    assert "g[T.b]" in (tmp_path / "out/report.html").read_text("utf-8")
