"""A plan that is read directly gives just the rows that Spark collects. Any other says why not."""

import os
import re

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from random_plans import assert_spark_rows, check_random_plans, direct_rows, write_awkward
from samples import assert_same_fit, simulate, write_files

import shardfit
from shardfit.data.query.computation import UnprovedError

pytestmark = pytest.mark.spark
PLANS = int(os.environ.get("SHARDFIT_PLANS", 12))  # For each mode. Raise it to search further.


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return write_awkward(tmp_path_factory.mktemp("awkward") / "a b%20c")


@pytest.fixture
def scan(spark, awkward):
    return spark.read.option("mergeSchema", True).parquet(str(awkward))


@pytest.fixture
def setting(spark):
    names = []
    yield lambda name, value: (names.append(name), spark.conf.set(name, value))
    for name in names:
        spark.conf.unset(name)


def check(frame, formula, route):
    fit = shardfit.fit(frame, formula)
    collected = pd.DataFrame(frame.collect(), columns=frame.columns)
    assert_same_fit(fit, shardfit.fit(collected, formula, engine="local"))
    assert fit.stats.route.split(",")[0] == route
    assert (fit.stats.route_reason is None) == (route == "direct")
    return fit


@pytest.mark.parametrize("ansi", [False, True])
def test_random_plans(spark, awkward, setting, ansi):
    setting("spark.sql.ansi.enabled", ansi)
    setting("spark.sql.session.timeZone", "Europe/Berlin")
    setting("spark.sql.codegen.wholeStage", False)  # Compiling each plan would take longer.
    assert check_random_plans(spark, awkward, range(1000 * ansi, 1000 * ansi + PLANS)) >= 0.4


def test_everyday_plans(spark, awkward, scan):
    from pyspark.sql import functions as sql

    scan.where("b >= 0").createOrReplaceTempView("awkward")
    days = [str(awkward / f"day=2024-01-0{day}") for day in (1, 2)]
    for frame in (
        spark.sql(
            "SELECT row, x AS y, site FROM awkward WHERE year(day) = 2024 AND site LIKE 'c%'"
        ),
        scan.where("day < current_date()").fillna(0, ["x", "i"]).dropna(subset="g"),
        scan.withColumn("other", sql.upper("g")).selectExpr("row", "x AS z", "z AS x"),
        spark.read.option("basePath", str(awkward)).parquet(*days[1:]),
        spark.read.parquet(f"{days[0]}/site=c*"),
        spark.read.options(recursiveFileLookup=True, pathGlobFilter="*.parquet").parquet(*days),
        scan.selectExpr(
            "row", "cast(i AS string) AS i", "cast(flag AS string) AS flag", "1 AS one"
        ),
    ):
        assert_spark_rows(frame)


def test_sparks_own_files_and_a_table(spark, scan, setting):
    setting("spark.sql.session.timeZone", "America/New_York")
    rows = scan.selectExpr("row", "x", "t", "m", "cast(t AS timestamp_ntz) AS clock", "g", "d")
    rows.where("g IN ('a b', 'a,b', '')").coalesce(1).write.partitionBy("g").saveAsTable("own")
    try:
        table = spark.table("own")
        assert_spark_rows(table.drop("clock").where("x > 1e301 OR clock > '2024-03-30 20:00:00'"))
        assert_spark_rows(table.drop("clock").where("g > 'a ' AND t < '2024-03-30 20:00:00'"))
        spark.sql("ALTER TABLE own ADD COLUMN later int DEFAULT 5")
        with pytest.raises(UnprovedError, match="default"):
            direct_rows(spark.table("own"))
    finally:
        spark.sql("DROP TABLE own")


def test_governed_tables_are_left_to_spark(spark, scan, monkeypatch):
    scan.select("row", "i").coalesce(1).write.saveAsTable("governed")
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    try:
        fit = check(spark.table("governed").where("i > 0"), "row ~ i", "spark-reader")
        assert "mask" in fit.stats.route_reason
        assert fit.stats.route_reason in " ".join(str(fit.summary()).split())
        assert direct_rows(scan)
    finally:
        spark.sql("DROP TABLE governed")


def reason_for(frame):
    try:
        direct_rows(frame)
    except UnprovedError as error:
        return str(error)
    return ""


def test_reasons(spark, awkward, scan, setting):
    for frame, reason in (
        (scan.limit(5), "Limit"),
        (scan.union(scan), "Union"),
        (scan.sample(0.5), "Sample"),
        (scan.where("rand() < 0.5"), "Rand"),
        (scan.where("upper(g) = 'A'"), "Upper"),
        (scan.where("k = (SELECT max(id) FROM range(2))"), "subquery"),
        (scan.selectExpr("m * m AS m"), "decimal"),
        (scan.selectExpr("_metadata.row_index"), "special|struct"),
        (scan.selectExpr("cast(t AS date) AS t"), "cast"),
        (spark.read.schema("i long").parquet(str(awkward)), "stored as int32"),
        (spark.read.option("ignoreCorruptFiles", True).parquet(str(awkward)), "option"),
        (spark.read.option("datetimeRebaseMode", "LEGACY").parquet(str(awkward)), "calendar"),
        (scan.where("ln(z) >= ln(3)"), "rounding"),
    ):
        assert re.search(reason, reason_for(frame)), reason
    for path in (awkward, next(awkward.glob("*/*/*")), next(awkward.glob("*/*/*/*"))):
        twice = spark.read.parquet(str(path), str(path)).select("row")
        assert "twice" in reason_for(twice) or len(direct_rows(twice)) == twice.count()
    if spark.version >= "4":
        collated = spark.read.schema("g string collate UTF8_LCASE").parquet(str(awkward))
        with pytest.raises(UnprovedError, match=r"collate|special"):
            direct_rows(collated.where("g = 'a'").selectExpr("1 AS one"))


@pytest.fixture
def with_nans(spark, tmp_path, setting):
    """Arrow's statistics overlook NaN, so Spark skips some row groups that have rows to keep."""
    setting("spark.sql.codegen.wholeStage", False)
    nan = float("nan")
    x = [1, 2, nan, 1, 7, 8, 9, nan, nan, nan, nan, nan, 1, 1, 1, nan, None, nan, 3, 3]
    table = pa.table({"row": range(len(x)), "x": x, "f": pa.array(x, pa.float32())})
    pq.write_table(table, tmp_path / "nans.parquet", row_group_size=4)
    return spark.read.parquet(str(tmp_path / "nans.parquet"))


@pytest.mark.parametrize("pushdown", [True, False])
def test_row_groups_with_nan_are_skipped_as_spark_skips_them(with_nans, setting, pushdown):
    setting("spark.sql.parquet.filterPushdown", pushdown)
    for condition in ("x > 5", "5 <= f", "x > 5 OR row < 2", "x != 2", "x IN (1, 7)", "x + 1 > 6"):
        assert_spark_rows(with_nans.where(condition), condition)
    assert len(direct_rows(with_nans.where("x > 5"))) == (8 if pushdown else 11)


def test_spark_decides_on_a_nan_that_it_may_skip_differently(with_nans):
    for condition in (
        "x != 1",
        "x = double('nan')",
        "x > 5 OR x IS NULL",
        "(x > 5 AND row % 2 = 0) OR row < 1",
    ):
        assert "NaN" in reason_for(with_nans.where(condition)), condition
    check(with_nans.where("x NOT IN (1, 3)"), "row ~ 1", "spark-reader")


def test_odd_names_and_repeated_columns(spark, tmp_path):
    names = ["a#1", "b#2L", "c.d", "e`f", "z AS q#3", "*"]
    columns = {name: [(at + row) % 5 for row in range(9)] for at, name in enumerate(names)}
    pq.write_table(pa.table({"row": range(9), **columns}), tmp_path / "odd.parquet")
    odd = spark.read.parquet(str(tmp_path / "odd.parquet"))
    assert_spark_rows(odd.where("`a#1` > `b#2L`"))
    assert_spark_rows(odd.selectExpr("`a#1` AS `b#2L`", "`b#2L` + 1 AS `a#1`", "row", "row AS r"))
    check(odd.selectExpr("`c.d` AS x", "row", "`e``f` AS d", "row AS d"), "row ~ x", "direct")


def test_spark_decides_an_overflow(spark, scan, setting):
    setting("spark.sql.ansi.enabled", False)
    frame = scan.selectExpr("row", "cast(i * 3000000 AS double) AS wrapped")
    assert "overflow" in check(frame, "row ~ wrapped", "spark-reader").stats.route_reason
    check(scan.where("i * 3000000 > 0").select("row"), "row ~ 1", "spark-reader")
    setting("spark.sql.ansi.enabled", True)
    with pytest.raises(shardfit.EngineError, match="DIVIDE_BY_ZERO"):
        shardfit.fit(scan.selectExpr("row", "b / i AS ratio"), "row ~ ratio")
    check(scan.selectExpr("row", "if(i = 0, 0, b / i) AS ratio"), "row ~ ratio", "direct")


def test_a_cache_is_passed_by_while_its_files_stand(spark, tmp_path):
    folder = write_files(simulate(300), tmp_path / "data", 2)
    frame = spark.read.parquet(str(folder)).where("z > 0").select("real", "x").cache()
    try:
        check(frame, "real ~ x", "direct" if spark.version >= "4" else "spark-reader")
        simulate(500, 1).to_parquet(folder / "part-00009.parquet")
        check(
            spark.read.parquet(str(folder)).where("z > 0").select("real", "x"),
            "real ~ x",
            "spark-reader",
        )
        simulate(500, 1).to_parquet(folder / "part-00001.parquet")
        check(frame, "real ~ x", "spark-reader")
    finally:
        frame.unpersist()


def test_columns_that_the_model_does_not_use_do_not_matter(scan):
    frame = scan.selectExpr("row", "i", "upper(g) AS loud", "array(x) AS xs").where("row > 9")
    fit = shardfit.fit(frame, "row ~ i")
    assert (fit.stats.route, fit.stats.nobs + fit.stats.dropped) == ("direct", 182)
    assert fit.centers["center"].str.startswith("day=").all()


@pytest.mark.parametrize("route", ["direct", "scratch", "cached", "prepared"])
def test_where_on_a_frame(spark, scan, awkward, setting, monkeypatch, route):
    setting("spark.sql.session.timeZone", "UTC")
    if route == "cached":
        monkeypatch.setattr("shardfit.engines.spark.datasets.scratch_folder", lambda *_: None)
    where = (
        "day >= '2024-01-02' & (abs(x) > 0.5 | is.na(g)) & k < 1.5 & (f <= 0.1 | i > 0) & "
        "t > '2024-03-30T22:00:00' & site > 'a' & (m == 0.1 | m > 0 | d < '2024-01-01' | x > 1)"
    )
    expected = shardfit.fit(awkward, "row ~ 1", where=where, engine="local")
    frame = scan if route == "direct" else scan.limit(1000)
    if route == "prepared":
        with shardfit.prepare(frame) as rows:
            fit = shardfit.fit(rows, "row ~ 1", where=where)
            assert shardfit.fit(rows, "row ~ 1").stats.nobs == 192
    else:
        fit = shardfit.fit(frame, "row ~ 1", where=where)
    assert_same_fit(fit, expected)
    assert 5 < fit.stats.nobs < 60
    assert (fit.stats.route == "direct") == (route == "direct")


def test_the_limit_on_a_batch_is_lifted_only_for_a_while(spark, setting):
    from shardfit.engines.spark.crossing import unmeasured_batches

    name = "spark.sql.execution.arrow.maxBytesPerBatch"
    with unmeasured_batches(spark):
        assert (spark.conf.get(name, None) is not None) == (spark.version >= "4")
    assert spark.conf.get(name, None) is None
    setting(name, "1000")
    with unmeasured_batches(spark):
        assert spark.conf.get(name) == "1000"
