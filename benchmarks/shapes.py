"""Awkward inputs, small inputs, prediction and start-up."""

import functools
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import peers
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import statsmodels.api as sm
import statsmodels.formula.api as smf
from timing import fit, show
from workloads import Workload

MIXED = Workload("mixed", 2_000_000, 12, (8, 40), stream=10)
FLIGHTS = Path(__file__).parents[1] / "data" / "flights.parquet"


def _sorted_by(column):
    def reshape(tables):
        whole = pa.concat_tables(tables).sort_by(column)
        step = -(-len(whole) // MIXED.files)
        return (whole.slice(start, step) for start in range(0, len(whole), step))

    return reshape


def _with_nulls(tables):
    rng = np.random.default_rng(3)
    for table in tables:
        holes = rng.random((table.num_columns, len(table))) < 0.01
        columns = zip(table.column_names, table.columns, holes, strict=True)
        yield pa.table({n: pa.compute.if_else(mask, None, values) for n, values, mask in columns})


def _as_csv(folder):
    target = Path(folder + "-csv")
    if not target.exists():
        target.mkdir()
        for file in Path(folder).glob("*.parquet"):
            pyarrow.csv.write_csv(pq.read_table(file), target / f"{file.stem}.csv")
    return str(target)


def _inputs(bench):
    def stored(name, reshape=None, formula=None, **changes):
        workload = bench.sized(replace(MIXED, name=f"mixed-{name}", **changes))
        return workload.stored(bench.data, reshape=reshape), workload, formula or workload.formula

    plain = stored("plain")
    return {
        "16 files": plain,
        "5,000 small files": stored("small", files=5000),
        "one file, one row group": stored("single", files=1, group_rows=MIXED.rows),
        "sorted by the response": stored("by-y", _sorted_by("y")),
        "sorted by a factor": stored("by-g1", _sorted_by("g1")),
        "1% nulls in each column": stored("nulls", _with_nulls),
        "CSV": (_as_csv(plain[0]), *plain[1:]),
        "splines": (*plain[:2], "y ~ bs(x0, df=6) + cr(x1, df=5) + poly(x2, 3) + g0 + g1"),
        "30 by 40 levels, crossed": stored("crossed", formula="y ~ x0 + g0 * g1", factors=(30, 40)),
        "2,000 coefficients": stored("2000", factors=(490, 1500)),
    }


def run(bench):
    results = {"start-up": _start_up(bench), "shapes": []}
    inputs = _inputs(bench)
    bench.spark.range(1).count()
    fit(*inputs["16 files"][:2], engine="spark")  # Starts the workers.
    for name, (folder, workload, formula) in inputs.items():
        row = {"input": name}
        for engine in ("local", "spark"):
            job = functools.partial(fit, folder, workload, formula=formula, engine=engine)
            row[engine], result = bench.best(job)
        results["shapes"].append({**row, "rounds": len(result.rounds)})
    results["prediction"] = _prediction(bench)
    for title, rows in results.items():
        show(title, rows)
    return results


def _start_up(bench):
    small = replace(MIXED, rows=1000, files=1, factors=(8,), numeric=5)
    frame = next(small.tables(0)).to_pandas()
    theirs = functools.partial(smf.glm, small.formula, frame, family=sm.families.Binomial())
    timings = {
        "1,000 rows, shardfit": bench.best(lambda: fit(frame, small), repeats=50)[0],
        "1,000 rows, statsmodels": bench.best(lambda: theirs().fit().bse, repeats=50)[0],
    }
    with tempfile.TemporaryDirectory() as out:
        model = ["--formula", "late ~ carrier + hour + log(distance)", "--family", "binomial"]
        command = ["fit", str(FLIGHTS), *model, "--out", out, "--overwrite"]
        for name, words in {
            "shardfit --help": ["--help"],
            "shardfit fit, flights, with its report": command,
            "the same on Spark local[*]": [*command, "--master", "local[*]"],
        }.items():
            whole = [sys.executable, "-m", "shardfit", *words]
            launch = functools.partial(subprocess.run, whole, capture_output=True, check=True)
            timings[name] = bench.best(launch)[0]
    return [{"case": name, "seconds": seconds} for name, seconds in timings.items()]


def _prediction(bench):
    """Each sums its predicted probabilities, so that all rows are really scored."""
    from pyspark.ml.functions import vector_to_array
    from pyspark.sql.functions import sum as total

    spark, workload = bench.spark, bench.sized(replace(MIXED, name="mixed-plain"))
    folder = workload.stored(bench.data)
    ours = fit(folder, workload, engine="local")
    theirs, features = peers.mllib_logistic_model(spark, folder, workload)
    risk = vector_to_array("probability")[1]
    cases = {
        "shardfit, Spark": lambda: (
            ours.predict(spark.read.parquet(folder)).agg(total("prediction")).first()[0]
        ),
        "MLlib transform": lambda: theirs.transform(features).agg(total(risk)).first()[0],
        "shardfit, in-process": lambda: pa.compute.sum(
            ours.predict(pq.read_table(folder))["prediction"]
        ).as_py(),
    }
    runs = {name: bench.best(case) for name, case in cases.items()}
    return [{"case": name, "seconds": s, "sum": round(value)} for name, (s, value) in runs.items()]
