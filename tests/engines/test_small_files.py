"""Many small files are read as a few blocks, and stay the centers and rows that they are."""

import zipimport

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import assert_matches_statsmodels, assert_same_fit, simulate, write_files

import shardfit
from shardfit.data import small_reads
from shardfit.design.reader import Reader
from shardfit.engines import parts
from shardfit.errors import UnreachableError

FORMULA = "count ~ x + g"


@pytest.fixture
def data():
    rows = simulate()
    rows.loc[::7, "x"] = np.nan
    rows.loc[100:149, "x"] = np.nan  # All of one file.
    return rows


def test_each_file_is_still_a_center(data, engine, tmp_path):
    fit = shardfit.fit(
        write_files(data, tmp_path / "d", 40), FORMULA, family="poisson", engine=engine
    )
    assert_matches_statsmodels(
        fit, smf.glm(FORMULA, data, family=sm.families.Poisson()).fit(tol=1e-13)
    )
    complete = data.dropna(subset="x")
    assert fit.centers["rows"].tolist() == complete.groupby(complete.index // 50).size().tolist()


def test_joining_files_changes_no_random_draw(data, tmp_path, monkeypatch):
    folder, read, lengths = write_files(data, tmp_path / "d", 40), Reader.__call__, []

    def fit():
        lengths.clear()
        return shardfit.fit(folder, FORMULA, family="poisson", method="average", centers=4)

    monkeypatch.setattr(Reader, "__call__", lambda *a: lengths.append(len(a[1])) or read(*a))
    joined = fit()
    assert max(lengths) > 50
    monkeypatch.setattr(parts, "_SHORT", 10**6)
    assert_same_fit(joined, fit())
    assert max(lengths) == 50


def test_narrow_codes_that_cannot_be_joined_are_left_apart():
    def chunk(at):
        levels = pa.array([f"{at}-{k}" for k in range(100)])
        values = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), levels)
        return parts.Chunk(pa.record_batch([values], ["g"]), at, 0)

    batches = [batch for batch, _ in parts._joined(map(chunk, range(3)), 1000)]
    found = [level for batch in batches for level in batch["g"].to_pylist()]
    assert found == [f"{at}-{k}" for at in range(3) for k in range(100)]


def test_rows_that_a_filter_keeps_do_not_hold_the_labels_of_all(tmp_path, monkeypatch):
    rng, rows, read, levels = np.random.default_rng(0), 300_000, Reader.__call__, []
    ids = pa.array(np.arange(rows) // 4, mask=np.arange(rows) % 11 == 0).cast(pa.string())
    table = pa.table({"y": rng.normal(size=rows), "x": rng.random(rows), "id": ids})
    pq.write_table(table, tmp_path / "ids.parquet")
    options = {"cov_type": "cluster", "cluster": "id"}
    expected = shardfit.fit(table.to_pandas().query("x < 0.02"), "y ~ x", **options)
    monkeypatch.setattr(
        Reader, "__call__", lambda *a: levels.append(len(a[1]["id"].dictionary)) or read(*a)
    )
    fit = shardfit.fit(tmp_path / "ids.parquet", "y ~ x", where="x < 0.02", **options)
    assert_same_fit(fit, expected)
    assert max(levels) <= expected.stats.nobs


def test_the_driver_reads_what_tasks_cannot():
    def refusing(function, items):
        raise UnreachableError("not there")

    items = range(small_reads.MANY_FILES)
    with small_reads.delegating(refusing):
        assert small_reads.SmallReads(remote=False).map(str, items) == list(map(str, items))


@pytest.mark.spark
@pytest.mark.parametrize("as_frame", [False, True])
def test_tasks_read_the_footers_of_many_files(as_frame, data, spark, tmp_path, monkeypatch):
    folder, here = write_files(data, tmp_path / "d", 40), []
    expected = shardfit.fit(data, FORMULA, family="poisson", where="z > 0")
    monkeypatch.setattr(small_reads, "MANY_FILES", 10)
    monkeypatch.setattr(small_reads, "ThreadPoolExecutor", lambda *a: here.append(a))
    source = spark.read.parquet(str(folder)) if as_frame else folder
    fit = shardfit.fit(source, FORMULA, family="poisson", where="z > 0", engine="spark")
    assert (fit.stats.route, here) == ("direct", [])
    assert_same_fit(fit, expected)


@pytest.mark.spark
@pytest.mark.parametrize("as_frame", [False, True])
def test_a_corrupt_file_among_many_is_named(as_frame, data, spark, tmp_path, monkeypatch):
    folder = write_files(data, tmp_path / "d", 12)
    is_told = spark.version >= "4" or not as_frame  # Spark 3.5 names only a file that is cut short.
    (folder / "part-00007.parquet").write_bytes(b"PAR1junkjunkjunk" + b"PAR1" * is_told)
    monkeypatch.setattr(small_reads, "MANY_FILES", 10)
    source = spark.read.parquet(str(folder)) if as_frame else folder
    with pytest.raises(shardfit.ShardfitError, match="part-00007"):
        shardfit.fit(source, FORMULA, family="poisson", engine="spark")


@pytest.mark.spark
def test_workers_keep_no_importer_that_spark_would_refresh_for_each_task(spark):
    from shardfit.engines.spark.jobs import _settle_imports, run_numbered

    def importers_left(_):
        import sys

        _settle_imports.__wrapped__(0)
        kinds = map(type, sys.path_importer_cache.values())
        return {0: sum(kind is zipimport.zipimporter for kind in kinds)}

    assert run_numbered(spark, importers_left, 1) == {0: 0}
