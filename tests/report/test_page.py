import base64
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import shardfit

LEVELS = ["<script>alert(1)</script>", r"$\frac{$", "東京\x07", "&amp;"]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(5)
    columns = {"g": rng.choice(["!", *LEVELS], 800), "x": rng.normal(size=800)}
    return pd.DataFrame({**columns, "<b>y": rng.integers(0, 2, 800)})


@pytest.fixture(scope="module")
def fit(rows):
    return shardfit.fit(rows, "`<b>y` ~ g + x", family="binomial", centers="g")


def figure_texts(html):
    svgs = map(base64.b64decode, re.findall(r'base64,([^"]+)', html))
    return ["".join(ElementTree.fromstring(svg).itertext()) for svg in svgs]


def test_the_page_is_whole_and_names_stay_text(rows, fit, tmp_path):
    fit.report(rows).save(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    assert not re.search(r"<script|<b>|href=|src=\"(?!data:)|failed", html)
    assert "g[T.&lt;script&gt;alert(1)&lt;/script&gt;]" in html
    assert "AUC" in html
    figures = figure_texts(html)
    assert r"g[T.$\frac{$]" in figures[0]
    assert r"東京\x07" in figures[-1]
    with pytest.raises(shardfit.StorageError):
        fit.report().save(tmp_path / "report.html")


def test_many_centers_with_local_fits_make_a_small_page(fit):
    rng, terms = np.random.default_rng(6), fit.coefficients.term
    centers = pd.DataFrame({"center": np.arange(100_000), "rows": rng.integers(5, 99, 100_000)})
    centers[terms.tolist()] = rng.standard_cauchy((100_000, len(terms)))
    html = replace(fit, centers=centers).report().html
    assert len(html) < 500_000
    assert "g[T.&amp;]" in figure_texts(html)[-1]


def test_plots_are_figures_of_the_tables(fit):
    (axes,) = fit.plot("coefficients").axes
    assert axes.lines[-1].get_xdata().tolist() == fit.coefficients.estimate[1:].tolist()
    for kind, message in (("center", "Did you mean"), ("calibration", "needs `data`")):
        with pytest.raises(shardfit.OptionError, match=message):
            fit.plot(kind)


@pytest.mark.parametrize("kind", ["residuals", "calibration", "coefficients", "one_way", "lift"])
def test_no_text_runs_off_a_plot(kind):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=4000), "y": rng.poisson(1, 4000)})
    fit = shardfit.fit(rows, "y ~ x", family="poisson")
    figure = fit.plot(kind, None if kind == "coefficients" else rows)
    figure.draw_without_rendering()
    for axes in figure.axes:
        for text in (axes.title, axes.xaxis.label, axes.yaxis.label):
            box = text.get_window_extent()
            assert not text.get_text() or 0 <= box.x0 <= box.x1 <= figure.bbox.x1, text
