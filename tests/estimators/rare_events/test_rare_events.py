"""The rare-event methods against NumPy transcriptions of their definitions."""

import numpy as np
import pandas as pd
import pytest
from samples import write_files
from scipy import stats
from scipy.special import expit

import shardfit
from shardfit.numerics.hashing import binomial, uniform
from shardfit.protocol.requests.gather import Thinned
from shardfit.studies import rare_events

FORMULA = "y ~ x + g"
COPY = ["us", "ipw"]


def rare(rows=30_000, seed=0, intercept=-4.0):
    rng = np.random.default_rng(seed)
    x, g, o = rng.normal(3, 1, rows), rng.integers(5, size=rows), rng.uniform(-0.5, 0.5, rows)
    risk, trials = expit(intercept + 0.7 * (x - 3) + 0.1 * g + o), rng.integers(1, 4, rows)
    hits = rng.binomial(trials, risk)
    columns = {"y": 1 * (rng.random(rows) < risk), "x": x, "g": np.array(list("abcde"))[g], "o": o}
    site = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    return pd.DataFrame(
        {**columns, "w": trials, "hits": hits, "misses": trials - hits, "site": site}
    )


def design(data):
    return np.column_stack([np.ones(len(data)), data.x, *(data.g == level for level in "bcde")])


def logistic(x, events, others, offset):
    """The fit to rows with these weights of each outcome, and its information."""
    beta = np.zeros(x.shape[1])
    for _ in range(30):
        p = expit(x @ beta + offset)
        information = x.T * ((events + others) * p * (1 - p)) @ x
        step = np.linalg.solve(information, x.T @ (events * (1 - p) - others * p))
        beta += step / max(1, np.abs(step).max())
    return beta, information


def transcription(method, x, events, others, offset, site):
    beta, on_events, meat = 0.0, 0.0, 0.0
    for own in (site == k for k in np.unique(site)):
        k = others.sum() / others[own].sum()
        if method == "rmle":
            share = (events + others)[own].sum() / (events + others).sum()
            beta += share * logistic(x, events * own, others * own, offset)[0]
        elif method == "ipw":
            beta += logistic(x, events, k * others * own, offset)[0] / k
        else:
            local, hessian = logistic(x, events, others * own, offset + np.log(k))
            p, solved = (
                expit(x @ local + offset + np.log(k))[:, None],
                x @ np.linalg.inv(hessian) / k,
            )
            beta += local / k
            on_events += (1 - p) * solved
            meat += (p * solved).T * (others * own) @ (p * solved)
    if method == "us":
        return beta, meat + on_events.T * events @ on_events
    p = expit(x @ beta + offset)
    return beta, np.linalg.inv(x.T * ((events + others) * p * (1 - p)) @ x)


def assert_equal(fit, beta, covariance):
    np.testing.assert_allclose(fit.coefficients.estimate, beta, rtol=0, atol=1e-8)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=0, atol=1e-8)


def fit(data, formula=FORMULA, **options):
    return shardfit.fit(data, formula, family="binomial", **options)


@pytest.mark.parametrize("method", ["rmle", *COPY])
def test_equals_its_transcription(method, engine, tmp_path):
    data = rare()
    path = write_files(data.sort_values("y"), tmp_path / "data", 3)
    ours = fit(path, method=method, centers="site", offset="o", engine=engine)
    y = data.y.to_numpy()
    assert_equal(
        ours, *transcription(method, design(data), y, 1 - y, data.o.values, data.site.values)
    )
    assert ours.centers.events.tolist() == data.groupby("site").y.sum().tolist()


@pytest.mark.parametrize("method", ["rmle", *COPY])
def test_a_row_of_counts_is_part_event_and_part_non_event(method):
    data = rare(12_000)
    ours = fit(data, "cbind(hits, misses) ~ x + g", method=method, centers="site", weights="w")
    events, others = (data.hits * data.w).values, (data.misses * data.w).values
    assert_equal(ours, *transcription(method, design(data), events, others, 0.0, data.site.values))


def test_us_without_an_intercept_and_with_more_events_than_the_pilot_holds():
    data = rare(50_000, intercept=-0.5)
    ours, y = fit(data, "y ~ 0 + x", method="us", centers="site"), data.y.values
    assert_equal(ours, *transcription("us", data[["x"]].values, y, 1 - y, 0.0, data.site.values))
    rounds = ours.rounds.set_index("request")
    gathered = rounds.bytes_received["gather the events"]
    assert gathered == 24 * y.sum()
    assert rounds.bytes_sent["copy the events, local fit"] / (4 * gathered) == pytest.approx(
        1, 1e-3
    )


@pytest.mark.parametrize("method", COPY)
def test_centers_with_only_one_outcome(method):
    data = rare()
    data["site"] = np.where(data.y == 1, 9, data.site)
    ours = fit(data, method=method, centers="site")
    assert ours.centers.status.tolist() == ["used"] * 4 + ["no fit: it has no non-events"]
    assert ours.stats.converged


@pytest.mark.parametrize(
    ("method", "order", "reason"),
    [("ipw", "x", "`x`"), ("us", "g", "`g"), ("rmle", "y", "share of events"), ("ipw", "y", None)],
)
def test_unlike_partitions_are_dealt_at_random(method, order, reason, tmp_path):
    path = write_files(rare().sort_values(order, kind="stable"), tmp_path / "data", 4)
    ours = fit(path, method=method)
    assert ours.stats.converged
    if reason:
        assert reason in ours.notes[0]
        dealt = fit(path, method=method, centers=4)
        assert_equal(ours, dealt.coefficients.estimate, dealt.covariance)
    else:
        assert not ours.notes
        assert "part-" in ours.centers.center[0]


@pytest.mark.spark
def test_spark_deals_rows_as_the_local_engine_does(spark, tmp_path):
    path = write_files(rare().sort_values("x"), tmp_path / "data", 4)
    ours, local = (fit(path, method="ipw", engine=engine) for engine in ("spark", "local"))
    assert "dealt at random" in ours.notes[0]
    assert_equal(ours, local.coefficients.estimate, local.covariance)


@pytest.mark.parametrize("method", ["rmle", *COPY, "subsample"])
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_without_events_does_not_block_the_fit(method, level):
    data = rare()
    data.loc[data.g == level, "y"] = 0
    with pytest.warns(shardfit.ShardfitWarning, match="Separation"):
        ours, exact = fit(data, method=method, centers=3), fit(data)
    assert ours.separated == exact.separated
    assert ours.stats.converged
    assert ours.stats.distance > 0
    assert abs(ours.coefficients.estimate[1] - exact.coefficients.estimate[1]) < 0.04


def test_subsample_equals_its_transcription(engine, tmp_path, monkeypatch):
    data, plans = rare(intercept=-5.0).sort_values("y"), []
    monkeypatch.setattr(
        "shardfit.estimators.rare_events.thinning._rows_to_gather",
        lambda _, plan: plans.append(plan) or 0,
    )
    path = write_files(data, tmp_path / "data", 1)
    ours = fit(path, method=shardfit.Subsample(10), offset="o", engine=engine, seed=3)
    plan: Thinned = plans[0]
    x, y, offset = design(data), data.y.values, data.o.values
    guess = ours.model.design.basis.to_formula(ours.model.design.layout) @ plan.guess
    chance = (plan.scale * expit(x @ guess + offset)).clip(y.sum() / (1 - y).sum(), 1)
    kept = (1 - y) * (uniform(np.arange(len(y)), 3, "subsample") < chance)
    beta, information = logistic(x, y, kept, offset - np.log(chance))
    assert_equal(ours, beta, np.linalg.inv(information))
    assert kept.sum() / y.sum() == pytest.approx(10, rel=0.1)
    assert expit(x @ beta + offset).sum() == pytest.approx(y.sum(), rel=0.05)


def test_subsample_takes_three_passes_though_the_head_has_no_events(tmp_path):
    data = rare(400_000, intercept=-7.0).sort_values("y", kind="stable")
    ours = fit(write_files(data, tmp_path / "data", 1), method="subsample")
    assert len(ours.rounds) == 1 + 3
    assert 0 < ours.stats.distance < np.sqrt(6) / 2


def test_subsample_thins_counts_as_it_would_their_rows():
    data = rare(200_000, intercept=-6.0).round({"x": 1})
    counts = data.groupby(["x", "g", "y"]).size().rename("n").reset_index()
    ours = fit(counts, method="subsample", weights="n", weight_type="frequency")
    theirs = fit(data, method="subsample")
    np.testing.assert_allclose(
        ours.coefficients.std_error, theirs.coefficients.std_error, rtol=0.02
    )
    assert 0 < ours.stats.distance < np.sqrt(6) / 2


def test_a_subsample_that_misses_a_term_gives_way_to_the_exact_fit():
    data = rare(intercept=-6.0)
    data["z"] = 0.0
    data.loc[data.index[data.y == 0][:2], "z"] = [1.0, -1.0]
    ours = fit(data, "y ~ x + z", method=shardfit.Subsample(1))
    exact = fit(data, "y ~ x + z")
    assert "exact fit" in ours.notes[0]
    np.testing.assert_allclose(ours.coefficients.estimate, exact.coefficients.estimate, atol=1e-7)


def test_binomial_draws_invert_the_distribution():
    rng = np.random.default_rng(0)
    draws, trials = rng.random(500), rng.choice([0, 1, 2, 50, 10**6], 500).astype(float)
    chances = rng.choice([1e-4, 0.3, 1.0], 500)
    expected = stats.binom.ppf(1 - draws, trials, chances)
    np.testing.assert_array_equal(binomial(draws, trials, chances), expected)


@pytest.mark.parametrize(
    ("method", "limit"),
    [
        ("ipw", "MAX_COPIED_BYTES"),
        ("us", "MAX_GATHERED_BYTES"),
        ("subsample", "MAX_GATHERED_BYTES"),
    ],
)
def test_too_much_to_gather_is_refused(method, limit, monkeypatch):
    monkeypatch.setattr(f"shardfit.limits.{limit}", 1000)
    with pytest.raises(shardfit.LimitError, match=r'past the limit.*method="'):
        fit(rare(5000), method=method, centers=4)


@pytest.mark.parametrize("method", ["rmle", *COPY, "subsample"])
def test_unsuitable_models_are_refused(method):
    data = rare(2000)
    with pytest.raises(shardfit.OptionError, match=r'logit link.*"exact"'):
        fit(data, method=method, link="probit")
    with pytest.raises(shardfit.DataError, match="`y` is 0 in every"):
        fit(data.assign(y=0), method=method, centers=2)
    if method != "subsample":
        with pytest.raises(shardfit.OptionError, match="one center"):
            fit(data, method=method)


def test_the_study_shows_that_copying_events_beats_random_centers():
    cell = {"rows": 10_000, "intercept": -5, "centers": 10}
    rng = np.random.default_rng(0)
    runs = pd.DataFrame(
        [{**cell, **row} for _ in range(4) for row in rare_events.repeat(cell, rng)]
    )
    tables = rare_events.summarise(runs)
    bias = tables["summary"].set_index("method").bias
    assert abs(bias["ipw"] - bias["exact"]) < 0.02 < bias["exact"] - bias["rmle"]
    assert set(rare_events.plot(tables)) == {"bias", "rmse", "coverage"}


@pytest.mark.parametrize("offset", [None, "shift"])
def test_a_large_subsample_is_judged_without_a_further_pass(offset):
    rng = np.random.default_rng(8)
    x, shift = rng.normal(size=(2, 600_000))
    eta = x - 5.5 + (shift if offset else 0)
    data = pd.DataFrame({"x": x, "shift": shift, "y": rng.random(len(x)) < expit(eta)})
    fit = shardfit.fit(data, "y ~ x", family="binomial", method="subsample", offset=offset)
    assert len(fit.rounds) == 3
    design = np.column_stack([np.ones(len(x)), x])
    mu = expit(design @ fit.coefficients["estimate"].to_numpy() + (shift if offset else 0))
    step = np.linalg.solve(design.T * (mu * (1 - mu)) @ design, design.T @ (data.y - mu))
    distance = np.sqrt(step @ np.linalg.solve(fit.covariance, step))
    assert fit.stats.distance == pytest.approx(distance, abs=2e-3)
    assert fit.stats.deviance == pytest.approx(
        -2 * np.log(np.where(data.y, mu, 1 - mu)).sum(), 1e-7
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_subsample_keeps_enough_of_a_rare_level(seed):
    data = rare(intercept=-6.5)
    data.loc[:29, "g"], data.loc[0, "y"] = "rare", 1
    ours, exact = fit(data, method=shardfit.Subsample(5), seed=seed), fit(data)
    assert ours.notes[0].startswith("Fitted to")
    errors = ours.coefficients.std_error / exact.coefficients.std_error
    assert errors.iloc[-1] == pytest.approx(1, abs=0.06)


def test_subsample_thins_rows_of_a_fractional_weight():
    data = rare(intercept=-5.0).assign(w=0.5)
    ours = fit(data, method=shardfit.Subsample(10), weights="w")
    assert ours.notes[0].startswith("Fitted to")
    assert 0 < ours.stats.distance < np.sqrt(6) / 2


@pytest.mark.filterwarnings("ignore::shardfit.ShardfitWarning")
@pytest.mark.parametrize(("columns", "is_dealt"), [(1, True), (20, False)])
def test_among_many_columns_one_may_differ_by_chance(columns, is_dealt, tmp_path):
    rng = np.random.default_rng(0)
    half = pd.DataFrame(rng.normal(size=(2000, columns))).add_prefix("x")
    half["y"] = 1 * (rng.random(2000) < 0.2)
    other = half.assign(x0=half.x0 + 3.7 * half.x0.std() / np.sqrt(1000))  # A p-value of 0.0002.
    path = write_files(pd.concat([half, other]), tmp_path / "data", 2)
    assert any("dealt" in note for note in fit(path, "y ~ .", method="rmle").notes) == is_dealt


def test_a_subsample_far_from_its_guess_is_judged_by_a_true_pass():
    rng = np.random.default_rng(1)
    x, flag = rng.normal(size=510_000), np.arange(510_000) < 200
    y = (rng.logistic(size=len(x)) < x / 2 - 8) | (np.arange(len(x)) < 20)
    ours = fit(pd.DataFrame({"x": x, "r": 1.0 * flag, "y": 1 * y}), "y ~ x + r", method="subsample")
    eta = np.c_[np.ones(len(x)), x, flag] @ ours.coefficients.estimate.to_numpy()
    assert ours.stats.deviance == pytest.approx(2 * (np.logaddexp(0, eta) - y * eta).sum(), 1e-10)
