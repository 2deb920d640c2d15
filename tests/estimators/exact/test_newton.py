"""The exact fit against statsmodels, on both engines."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import assert_matches_statsmodels, assert_same_fit, simulate, write_files

import shardfit
from shardfit.numerics.keyed import KeyTable

LINKS = sm.families.links
MODELS = {
    "logit": ("binary", {"family": "binomial"}, sm.families.Binomial()),
    "probit": (
        "binary",
        {"family": "binomial", "link": "probit"},
        sm.families.Binomial(LINKS.Probit()),
    ),
    "poisson": ("count", {"family": "poisson"}, sm.families.Poisson()),
    "gaussian": ("real", {}, sm.families.Gaussian()),
    "gamma": ("amount", {"family": "gamma", "link": "log"}, sm.families.Gamma(LINKS.Log())),
}


def reference(formula, data, family, **options):
    return smf.glm(formula, data, family=family, **options).fit(tol=1e-13, tol_criterion="params")


@pytest.mark.parametrize("model", MODELS)
def test_weights_offsets_and_interactions(model, engine, tmp_path):
    response, options, family = MODELS[model]
    data = simulate().assign(shift=lambda d: np.log(d.exposure))
    formula = f"{response} ~ g * x + h * z + g:h"
    folder = write_files(data, tmp_path / "data", 3)
    fit = shardfit.fit(folder, formula, weights="w", offset="shift", engine=engine, **options)
    theirs = reference(formula, data, family, var_weights=data.w, offset=data["shift"])
    assert_matches_statsmodels(fit, theirs)
    null = reference(f"{response} ~ 1", data, family, var_weights=data.w, offset=data["shift"])
    assert fit.stats.deviance == pytest.approx(theirs.deviance, rel=1e-9)
    assert fit.stats.null_deviance == pytest.approx(null.deviance, rel=1e-9)
    assert fit.centers["rows"].tolist() == [666, 667, 667]


@pytest.fixture(scope="module")
def large():
    """More rows than the pilot takes, with a level too rare for it to see."""
    data = simulate(600_000, seed=1)
    data.loc[data.index[-40:], "g"] = "rare"
    data.loc[data.index[::1000], "x"] = np.nan
    formula = "binary ~ x + z + g"
    return data, formula, reference(formula, data, sm.families.Binomial())


@pytest.mark.parametrize("order", [None, "binary", "g", "x"])
def test_a_misleading_pilot_changes_nothing(large, order, tmp_path):
    data, formula, theirs = large
    data = data.sort_values(order) if order else data
    folder = write_files(data, tmp_path / "data", 1, row_group_size=len(data))
    fit = shardfit.fit(folder, formula, family="binomial")
    assert_matches_statsmodels(fit, theirs)
    assert fit.stats.dropped == 600
    assert fit.stats.aic == pytest.approx(theirs.aic, rel=1e-10)


def test_large_data_takes_few_passes_with_or_without_a_cache(large):
    data = large[0]
    fit = shardfit.fit(data, "binary ~ x + z", family="binomial")
    assert len(fit.rounds) <= 5
    for size in (0, 10_000_000):
        control = shardfit.Control(cache_bytes=size)
        assert_same_fit(
            fit, shardfit.fit(data, "binary ~ x + z", family="binomial", control=control)
        )


def test_every_kind_of_frame_gives_the_same_fit():
    polars = pytest.importorskip("polars")
    data = simulate()
    table = pa.Table.from_pandas(data)
    fits = [
        shardfit.fit(frame, "count ~ x + g", family="poisson")
        for frame in (data, table, polars.from_arrow(table), polars.from_arrow(table).lazy())
    ]
    for fit in fits[1:]:
        assert_same_fit(fit, fits[0])


@pytest.mark.parametrize("clusters", ["few", "many", "text"])
def test_cluster_errors(clusters, engine, tmp_path, monkeypatch):
    rows = 120_000 if clusters == "many" else 2000
    data = simulate(rows, levels=40 if clusters == "many" else 6)
    if clusters == "many":  # Too many to send to the driver, and each spans files.
        data["site"] = np.arange(rows) % (rows // 2)
    codes = data.site.to_numpy()
    if clusters == "text":
        data["site"] = "site " + data.site.astype(str)
    options = {"family": "poisson", "cov_type": "cluster", "cluster": "site", "engine": engine}
    options["control"] = shardfit.Control(cache_bytes=16 << 20)
    fit = shardfit.fit(write_files(data, tmp_path / "data", 4), "count ~ x + g", **options)
    theirs = smf.glm("count ~ x + g", data, family=sm.families.Poisson()).fit(
        tol=1e-12, cov_type="cluster", cov_kwds={"groups": codes, "use_correction": False}
    )
    count = len(set(codes))
    errors = fit.coefficients.set_index("term")["std_error"][theirs.bse.index]
    np.testing.assert_allclose(errors, theirs.bse * np.sqrt(count / (count - 1)), rtol=1e-6)
    assert fit.rounds["request"].str.contains("regroup").any() == (clusters == "many")


@pytest.mark.parametrize("seed", range(5))
def test_a_key_table_sums_as_pandas_does(seed):
    rng = np.random.default_rng(seed)
    known = rng.integers(-(2**63), 2**63, 500) & ~0x1F0  # Many share a slot.
    tables, parts = (
        [
            KeyTable(500, np.empty(0, int), np.empty((0, 2))),
            KeyTable(500, np.empty(0, int), np.empty((0, 2))),
        ],
        [],
    )
    for step in range(8):
        keys = rng.choice(known, 100, replace=False)
        parts.append(pd.DataFrame(rng.normal(size=(100, 2)), keys))
        assert tables[step % 2].add(keys, parts[-1].to_numpy())
    assert tables[0].add_table(pickle.loads(pickle.dumps(tables[1])))
    keys, sums = tables[0].keys, tables[0].sums
    np.testing.assert_allclose(sums[np.argsort(keys)], pd.concat(parts).groupby(level=0).sum())
    assert not KeyTable(99, np.empty(0, int), np.empty((0, 2))).add(known[:100], np.ones((100, 2)))


@pytest.mark.parametrize(
    ("formula", "family", "rounds"),
    [
        ("binary ~ x + z", "binomial", 3),
        ("count ~ x + g + offset(log(exposure))", "poisson", 3),
        ("rare ~ x", "binomial", 4),
    ],
)
def test_saved_passes_cost_no_accuracy(formula, family, rounds):
    """Above 500,000 rows a sample predicts the last pass, or sharpens a vague start."""
    data = simulate(600_000, seed=4)
    data["rare"] = data.binary * (np.random.default_rng(5).random(len(data)) < 6e-4)
    fit = shardfit.fit(data, formula, family=family)
    assert len(fit.rounds) <= rounds
    plain, offset, _ = formula.partition(" + offset")
    exposure = data.exposure if offset else None
    theirs = reference(plain, data, getattr(sm.families, family.title())(), exposure=exposure)
    assert_matches_statsmodels(fit, theirs, rtol=1e-5)
    assert fit.stats.deviance == pytest.approx(theirs.deviance, rel=1e-10)
    assert fit.stats.null_deviance == pytest.approx(theirs.null_deviance, rel=1e-7)


@pytest.mark.parametrize("model", ["probit", "gamma"])
def test_the_last_step_also_gives_the_expected_information(model):
    response, options, family = MODELS[model]
    data, formula = simulate(600_000, seed=4), f"{response} ~ x + z"
    fit = shardfit.fit(data, formula, **options)
    assert len(fit.rounds) <= 4
    assert_matches_statsmodels(fit, reference(formula, data, family), rtol=1e-5)


def test_a_sample_of_sorted_collinear_rows_does_not_predict_the_last_pass():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(520_000, 1)) + 0.03 * rng.normal(size=(520_000, 12))
    data = pd.DataFrame(x).add_prefix("x").sort_values("x0")
    data["y"] = 1 * (rng.logistic(size=len(x)) < 0.3 * data.x0 - 1)
    formula = "y ~ " + " + ".join(data.columns[:-1])
    theirs = reference(formula, data, sm.families.Binomial())
    assert_matches_statsmodels(shardfit.fit(data, formula, family="binomial"), theirs, rtol=2e-6)


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
@pytest.mark.parametrize("trouble", [None, "collinear", "tiny", "all in the sample"])
def test_single_precision_steps_cost_no_accuracy(family, trouble):
    """With many columns, the Hessians that only steer are rough."""
    rng = np.random.default_rng(6)
    x = rng.normal(size=(40_000 if trouble == "all in the sample" else 80_000, 26))
    if trouble == "collinear":
        x[:, 1] = x[:, 0] + 0.02 * x[:, 1]
    y = 1.0 * (rng.logistic(size=len(x)) < x @ rng.normal(size=26) / 5)
    model = sm.GLM(y, sm.add_constant(x), getattr(sm.families, family.title())())
    theirs = model.fit(tol=1e-12, tol_criterion="params")
    units = np.r_[1.0, 1e-25 if trouble == "tiny" else 1.0, np.ones(25)]
    data = pd.DataFrame(x * units[1:]).add_prefix("x").assign(y=y)
    fit = shardfit.fit(data, "y ~ .", family=family)
    assert len(fit.rounds) <= 5
    ours = fit.coefficients
    np.testing.assert_allclose(ours["estimate"] * units, theirs.params, atol=1e-10, rtol=0)
    np.testing.assert_allclose(ours["std_error"] * units, theirs.bse, rtol=6e-9)


@pytest.mark.parametrize("rows", [2000, 150_000])
@pytest.mark.parametrize("outlier", [1e8, 1e12])
def test_an_outlier_neither_stops_the_fit_nor_separates(rows, outlier):
    data = simulate(rows).sort_values("binary", ignore_index=True)
    theirs = reference("binary ~ x", data[:-1], sm.families.Binomial())
    data.loc[rows - 1, "x"] = outlier  # An event, so at the optimum it counts for nothing.
    assert_matches_statsmodels(shardfit.fit(data, "binary ~ x", family="binomial"), theirs)


def with_codes(rows, code, places):
    """Normal data in which some cells hold a code for "unknown". `places` gives their columns."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, 3))
    y = 1.0 * (rng.logistic(size=rows) < x @ [0.5, 0.2, -0.3])
    for row, columns in enumerate(places, start=rows - len(places)):
        x[row, columns], y[row] = code, 1.0
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


@pytest.mark.parametrize("rows", [300, 5000, 200_000])
@pytest.mark.parametrize("code", [9_999_999, 999_999_999])
@pytest.mark.parametrize("places", [[[0, 1]], [[0, 1]] * 4, [[0, 1], [0]]], ids=str)
def test_a_code_shared_by_two_columns_neither_aliases_nor_separates(rows, code, places):
    data = with_codes(rows, code, places)
    # The coded rows are events that both slopes predict, so they count for nothing.
    theirs = reference("y ~ x0 + x1 + x2", data[: -len(places)], sm.families.Binomial())
    assert_matches_statsmodels(shardfit.fit(data, "y ~ .", family="binomial"), theirs, rtol=1e-5)

    # Least squares must pass through them. Their difference in place of x1 is well conditioned.
    fit = shardfit.fit(data, "y ~ .").coefficients.set_index("term")
    if len(set(map(len, places))) == 1:
        x = np.column_stack([np.ones(rows), data.x0 / code, data.x1 - data.x0, data.x2])
        theirs = sm.OLS(data.y.to_numpy(), x).fit(method="qr")
        found = fit.loc[["x1", "x2"], ["estimate", "std_error"]].to_numpy().T
        np.testing.assert_allclose(found, [theirs.params[2:], theirs.bse[2:]], rtol=1e-6)


@pytest.mark.parametrize("flag", ["flag", "C(flag)"])
@pytest.mark.parametrize("method", ["exact", "gm"])
def test_a_code_and_its_indicator_both_stay(flag, method):
    data = with_codes(5000, 999_999_999, [[0]] * 50).assign(flag=lambda d: 1 * (d.x0 > 1e6))
    fit = shardfit.fit(data, f"y ~ x0 + {flag}", method=method, centers=4)
    theirs = smf.ols("y ~ x0 + flag", data.assign(x0=data.x0 * (1 - data.flag))).fit()
    assert fit.stats.deviance == pytest.approx(theirs.ssr, rel=1e-8)
    slope = fit.coefficients.set_index("term").loc["x0", ["estimate", "std_error"]]
    np.testing.assert_allclose(slope.to_numpy(float), [theirs.params.x0, theirs.bse.x0], rtol=1e-4)


@pytest.mark.parametrize("formula", ["y ~ x0 + g", "y ~ g + x0"])
def test_a_code_marked_by_one_of_many_levels_is_kept_unless_truly_aliased(formula):
    data = with_codes(5000, 999_999_999, [[0]] * 50)
    data["g"] = np.where(data.x0 > 1e6, "unknown", (data.index % 7).astype(str))
    assert not shardfit.fit(data, formula).aliased
    data["x0"] = data.groupby("g").x0.transform("first")
    assert len(shardfit.fit(data, formula).aliased) == 1


def test_a_shared_code_aliases_nothing_under_other_methods():
    data = with_codes(5000, 999_999_999, [[0, 1]] * 100)
    exact, fit = (shardfit.fit(data, "y ~ .", method=m, centers=8) for m in ("exact", "gm"))
    assert not fit.aliased
    assert_same_fit(fit, exact, rtol=1e-3)


def test_a_copy_of_a_column_with_a_code_is_still_aliased():
    data = with_codes(5000, 999_999_999, [[0, 1]]).assign(copy=lambda d: d.x1 / 3)
    fit, without = shardfit.fit(data, "y ~ ."), shardfit.fit(data, "y ~ . - copy")
    assert fit.aliased == ["copy"]
    np.testing.assert_allclose(fit.coefficients.estimate[:4], without.coefficients.estimate)


def test_a_rare_level_is_not_stranded_by_a_step_that_helps_the_rest():
    data = simulate(20_000).assign(rare=lambda d: 1.0 * (d.index < 20))
    control = shardfit.Control(start={"x": -1, "rare": -6})
    fit = shardfit.fit(data, "binary ~ x + rare", family="binomial", control=control)
    assert_matches_statsmodels(fit, reference("binary ~ x + rare", data, sm.families.Binomial()))
    assert len(fit.rounds) < 20


def test_cbind_equals_one_row_for_each_trial():
    data = simulate()
    counts = data.groupby(["g", "h"]).binary.agg(yes="sum", total="size").reset_index()
    grouped = shardfit.fit(counts, "cbind(yes, total - yes) ~ g + h", family="binomial")
    assert_matches_statsmodels(grouped, reference("binary ~ g + h", data, sm.families.Binomial()))
    assert grouped.stats.nobs == len(counts)


def test_transforms_learn_from_all_files(engine, tmp_path):
    import formulaic

    data = simulate().sort_values("z")
    formula = "real ~ bs(z, df=5) + poly(x, 2) + scale(exposure):h"
    fit = shardfit.fit(write_files(data, tmp_path / "data", 5), formula, engine=engine)
    y, design = formulaic.model_matrix(formula, data)
    assert_matches_statsmodels(fit, sm.OLS(y, design).fit())


def test_dot_leaves_out_named_columns_and_reference_can_be_chosen():
    data = simulate()[["real", "x", "h", "w", "site"]]
    fit = shardfit.fit(data, "real ~ .", weights="w", centers="site")
    assert fit.coefficients["term"].tolist() == ["Intercept", "x", "h[T.b]", "h[T.c]"]
    assert fit.centers["rows"].tolist() == data.groupby("site").size().tolist()
    formula = "real ~ x + C(h, Treatment('b'))"
    chosen = shardfit.fit(data, formula)
    assert_matches_statsmodels(chosen, smf.ols(formula, data).fit())
    assert "= b" in chosen.summary()


def test_a_categorical_sets_the_reference_level():
    data = simulate()
    data["h"] = pd.Categorical(data.h, ["unused", "c", "a", "b"])
    assert shardfit.fit(data, "real ~ h").coefficients["term"][1:].tolist() == ["h[T.a]", "h[T.b]"]


@pytest.mark.parametrize(
    "formula", ["g * x", "h * x", "x * z", "0 + g + x", "g / x", "g * h + g:h:x"]
)
def test_a_large_shift_loses_no_column(formula):
    data = simulate()
    plain = shardfit.fit(data, f"binary ~ {formula}", family="binomial")
    moved = shardfit.fit(data.assign(x=data.x + 1e6), f"binary ~ {formula}", family="binomial")
    slopes = plain.coefficients["term"].str.contains("x")
    assert moved.aliased == []
    np.testing.assert_allclose(
        moved.coefficients[slopes][["estimate", "std_error"]],
        plain.coefficients[slopes][["estimate", "std_error"]],
        rtol=1e-6,
    )


def test_aliased_columns_are_the_later_ones():
    data = simulate().assign(
        total=lambda d: d.x + 0.1 * d.z, constant=0.1, copy=lambda d: d.g.str.upper()
    )
    fit = shardfit.fit(data, "real ~ x + total + z + constant + g + copy + copy:exposure")
    assert fit.aliased == ["z", "constant", *(f"copy[T.G00{k}]" for k in range(1, 6))]
    assert fit.coefficients.set_index("term").loc[fit.aliased].isna().all().all()
    theirs = smf.ols("real ~ x + total + g + copy:exposure", data).fit()
    ours = fit.coefficients.set_index("term").loc[theirs.params.index]
    np.testing.assert_allclose(ours["estimate"], theirs.params, rtol=1e-7)
    np.testing.assert_allclose(ours["std_error"], theirs.bse, rtol=1e-7)


def test_starting_values_and_step_halving():
    data = simulate()
    plain = shardfit.fit(data, "count ~ x + h", family="poisson")
    for start in ([-8, 3, 0, 0], {"x": -5.0}):
        control = shardfit.Control(start=start)
        assert_same_fit(
            plain, shardfit.fit(data, "count ~ x + h", family="poisson", control=control)
        )


def test_no_convergence_is_an_error():
    control = shardfit.Control(start=[5, 5], max_rounds=1)
    with pytest.raises(shardfit.ConvergenceError, match="max_rounds"):
        shardfit.fit(simulate(), "count ~ x", family="poisson", control=control)


def test_flights(flights_path):
    data = pd.read_parquet(flights_path)
    fit = shardfit.fit(flights_path, "late ~ origin + hour + log(distance)", family="binomial")
    data["late"] = data["late"].astype(float)
    theirs = reference("late ~ origin + hour + np.log(distance)", data, sm.families.Binomial())
    np.testing.assert_allclose(fit.coefficients["estimate"], theirs.params, rtol=1e-8)
    np.testing.assert_allclose(fit.coefficients["std_error"], theirs.bse, rtol=1e-7)
