"""Bad input gets one message that names the column, the cause and the remedy."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from samples import assert_same_fit, simulate, write_files

import shardfit

DATA = simulate(800).assign(
    signed=lambda d: d.w - 2,
    zeros=0.0,
    hole=np.nan,
    one="same",
    endless=lambda d: d.x.where(d.index != 7, np.inf),
    id=lambda d: d.index.astype(str),
    nested=lambda d: [[1.0]] * len(d),
)
NEGATIVE = (DATA.signed < 0).sum()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("real ~ exposur", {}, "Did you mean `exposure`"),
        ("real ~ x", {"weights": "W"}, "Did you mean `w`"),
        ("real ~ endless", {}, "`endless` is infinite in 1 row"),
        (
            "real ~ log(count)",
            {},
            rf"`log\(count\)` is infinite in {(DATA['count'] == 0).sum()} rows",
        ),
        ("signed ~ x", {"family": "poisson"}, f"`signed` is out of range in {NEGATIVE} rows.* -1"),
        ("real ~ x", {"weights": "signed"}, f"`signed` is negative in {NEGATIVE} rows"),
        ("real ~ x", {"weights": "z", "weight_type": "frequency"}, "`z` is not a whole number"),
        ("real ~ x", {"weights": "zeros"}, "no usable rows.*`zeros`"),
        ("real ~ x + hole", {}, "no usable rows.*`hole`"),
        ("real ~ x + one", {}, "`one` has only one level"),
        ("real ~ id", {}, "`id` has 800 levels.*ID"),
        ("real ~ nested", {}, "`nested`"),
        ("h ~ x", {"family": "binomial"}, "`h` must have exactly two values"),
        ("cbind(signed, w) ~ x", {"family": "binomial"}, "`signed` is negative"),
    ],
)
def test_faulty_data(formula, options, message, engine, tmp_path):
    folder = write_files(DATA, tmp_path / "data", 2)
    with pytest.raises(shardfit.ShardfitError, match=message):
        shardfit.fit(folder, formula, engine=engine, **options)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("real ~ x", {"family": "binomal"}, "Did you mean `binomial`"),
        ("real ~ x", {"method": "exat"}, "Did you mean `exact`"),
        ("real ~ x", {"cov_type": "HC4"}, "`cov_type`"),
        ("real ~ x", {"cov_type": "cluster"}, "needs `cluster`"),
        ("real ~ x", {"cluster": "site"}, "no effect"),
        ("real ~ x", {"cov_type": "cluster", "cluster": "one"}, "`one` has only one value"),
        ("real ~ x", {"cov_type": "local"}, "needs one of the methods"),
        ("real ~ x", {"rounds": 3}, "`rounds` is for"),
        ("real ~ x", {"method": "ipw"}, "needs the binomial family"),
        ("real ~ x", {"penalty": "firth"}, "needs the binomial family"),
        ("real ~ x", {"penalty": shardfit.ElasticNet(1), "method": "gm"}, "needs method"),
        ("real ~ x", {"weight_type": "frequency"}, "needs `weights`"),
        ("real ~ x", {"weights": "g"}, "`g` holds text"),
        ("real ~ x", {"centers": 0}, "`centers`"),
        ("real ~ x", {"centers": 10**6}, "limit"),
        ("real ~ x", {"engine": "dask"}, "`engine`"),
        ("real ~ x", {"control": shardfit.Control(start=[1])}, "needs 2 numbers"),
        ("real ~ C(h, Treatment('B'))", {}, "no level 'B'.*Did you mean `b`"),
        ("h ~ x", {}, 'needs family="binomial"'),
        ("real ~ g:id", {"weights": "w"}, "`id`"),
    ],
)
def test_faulty_arguments(formula, options, message):
    with pytest.raises(shardfit.ShardfitError, match=message):
        shardfit.fit(DATA, formula, **options)


@pytest.mark.parametrize("formula", ["real ~ x + g", "real ~ scale(x)"])
def test_no_rows(formula, engine, tmp_path):
    with pytest.raises(shardfit.DataError, match="no usable rows"):
        shardfit.fit(write_files(DATA.head(0), tmp_path / "data", 1), formula, engine=engine)


def test_too_many_coefficients_are_refused_before_any_matrix_is_made():
    rows = np.arange(300_000)
    data = pd.DataFrame({"y": rows % 2, "id": rows, "a": rows % 200, "b": rows // 200 % 200})
    with pytest.raises(shardfit.LimitError, match=r"`C\(id\)` has more than 10,000 levels"):
        shardfit.fit(data, "y ~ C(id)")
    with pytest.raises(shardfit.LimitError, match=r"`C\(a\):C\(b\)` .* at least 40,000 .*absorb"):
        shardfit.fit(data, "y ~ C(a) * C(b)")


def test_column_types_equal_their_values_as_doubles(engine, tmp_path):
    rng = np.random.default_rng(0)
    k = rng.integers(1, 100, (8, 300))
    start = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
    typed = {
        "int8": pa.array(k[0], pa.int8()),
        "uint64": pa.array(k[1], pa.uint64()),
        "float32": pa.array(k[2], pa.float32()),
        "decimal": pa.array([decimal.Decimal(int(v)) for v in k[3]], pa.decimal128(12, 3)),
        "date": pa.array([(start + datetime.timedelta(int(v))).date() for v in k[4]]),
        "time": pa.array([start + datetime.timedelta(seconds=int(v)) for v in k[5]]),
        "flag": pa.array(k[6] > 50),
        "y": pa.array(k[7]),
    }
    k[6] = k[6] > 50
    pa.parquet.write_table(pa.table(typed), tmp_path / "typed.parquet")
    plain = pd.DataFrame(dict(zip(typed, k.astype(float), strict=True)))
    fit = shardfit.fit(tmp_path / "typed.parquet", "y ~ .", engine=engine)
    assert_same_fit(fit, shardfit.fit(plain, "y ~ ."))


@pytest.mark.spark
@pytest.mark.parametrize("route", ["local", "path", "frame"])
def test_odd_names_work_in_every_role(route, spark, tmp_path):
    names = {
        "real": "né t",
        "x": "a.b",
        "z": "a",
        "w": 'the "weight"',
        "site": "site.id",
        "h": "it's",
    }
    data = simulate(400)[list(names)]
    plain = shardfit.fit(data, "real ~ x + z", weights="w", cov_type="cluster", cluster="site")
    odd = str(write_files(data.rename(columns=names), tmp_path / "data", 2))
    fit = shardfit.fit(
        spark.read.parquet(odd).where("a > 0") if route == "frame" else odd,
        "`né t` ~ a.b + a",
        weights='the "weight"',
        centers="it's",
        cov_type="cluster",
        cluster="site.id",
        engine="local" if route == "local" else "spark",
    )
    np.testing.assert_allclose(fit.covariance, plain.covariance, rtol=1e-8)
    assert fit.centers["center"].tolist() == ["a", "b", "c"]
