"""shardfit beside Spark MLlib, glum and scikit-learn, on the four workloads."""

import functools
import re
from pathlib import Path
from statistics import geometric_mean

import peers
import psutil
from floor import floor
from timing import disagreement, fit, numeric_terms, show, warm_up_data

# The least speed-up wanted: as a geometric mean, and on any one workload.
TARGETS = {
    "Spark, scan": (17, 10),
    "Spark, filtered": (12, 8),
    "Spark's reader": (3, 2),
    "in-process": (4.5, 3),
}
METHOD_TARGETS = {"dense": {"gm": 4}, "rare": {"ipw": 8, "subsample": 8}}
_MOST_DISAGREEMENT = 0.1  # Standard errors. MLlib's default stopping rule is the loosest.


def run(bench):
    workloads = [bench.sized(workload) for workload in bench.workloads]
    results = {"in-process": [_in_process(bench, workload) for workload in workloads]}
    floors = [row["floor"] for row in results["in-process"]]
    on_spark = [_on_spark(bench, *each) for each in zip(workloads, floors, strict=True)]
    for route in on_spark[0]:
        results[route] = [row for rows in on_spark for row in rows.get(route, [])]
    for route, rows in results.items():
        show(route, rows)
    results["verdict"] = [_verdict(route, results[route]) for route in TARGETS]
    show("Speed-up against the targets", results["verdict"])
    return results


def _verdict(route, rows):
    ratios, (mean, least) = [row["speed-up"] for row in rows], TARGETS[route]
    return {
        "route": route,
        "geometric mean": geometric_mean(ratios),
        "target": mean,
        "least": min(ratios),
        "least wanted": least,
        "met": geometric_mean(ratios) >= mean and min(ratios) >= least,
    }


def race(bench, workload, contenders):
    """Warm each up on other data, then time it. A peer that is far behind runs only once."""
    folder, results = workload.stored(bench.data), {}
    for name, contender in contenders.items():
        contender(*warm_up_data(bench, workload))
        results[name] = bench.best(functools.partial(contender, folder, workload), repeats=1)
    fastest = min(seconds for seconds, _ in results.values())
    for name, (seconds, _) in list(results.items()):
        if seconds < 1.5 * fastest and bench.repeats > 1:
            again = functools.partial(contenders[name], folder, workload)
            results[name] = min(
                results[name], bench.best(again, bench.repeats - 1), key=lambda r: r[0]
            )
    return results


def ratio_row(workload, ours, rivals):
    seconds, result = ours
    gap = max(
        disagreement(numeric_terms(result, workload), answer) for _, answer in rivals.values()
    )
    if gap > _MOST_DISAGREEMENT:
        raise SystemExit(f"The answers on {workload.name} differ by {gap:.3g} standard errors.")
    return {
        "workload": workload.name,
        **{name: time for name, (time, _) in rivals.items()},
        "shardfit": seconds,
        "speed-up": min(time for time, _ in rivals.values()) / seconds,
        "rounds": len(result.rounds),
        "disagreement": gap,
    }


def _ours(bench, workload, read=str, **options):
    contender = {"shardfit": lambda folder, shape: fit(read(folder), shape, **options)}
    return race(bench, workload, contender)["shardfit"]


def _in_process(bench, workload):
    rivals = race(bench, workload, {"glum": peers.glum, "scikit-learn": peers.scikit_learn})
    row = ratio_row(workload, _ours(bench, workload, engine="local"), rivals)
    return {**row, "floor": floor(bench, workload)}


def only_spark(spark, folder):
    """No direct read computes `hash`. The filter keeps every row."""
    return spark.read.parquet(folder).where("hash(y) != 0")


def _on_spark(bench, workload, least):
    spark = bench.spark
    contenders = {"MLlib GLM": functools.partial(peers.mllib_glm, spark)}
    if workload.family == "binomial":
        contenders["MLlib logistic"] = functools.partial(peers.mllib_logistic, spark)
    rivals = race(bench, workload, contenders)
    columns = ["y", *workload.numeric_names, *workload.factor_names]
    readers = {
        "Spark, scan": spark.read.parquet,
        "Spark, filtered": lambda folder: (
            spark.read.parquet(folder).select(columns).where("y >= 0")
        ),
        "Spark's reader": functools.partial(only_spark, spark),
    }
    rows = {"Spark, other methods": []}
    for route, read in readers.items():
        row = ratio_row(workload, _ours(bench, workload, read), rivals)
        rows[route] = [{**row, "floor": least, "worker MB": worker_megabytes()}]
    for method, target in METHOD_TARGETS.get(workload.name, {}).items():
        seconds, result = _ours(bench, workload, spark.read.parquet, method=method)
        rows["Spark, other methods"].append(
            {
                "workload": workload.name,
                "method": method,
                "shardfit": seconds,
                "speed-up": min(time for time, _ in rivals.values()) / seconds,
                "target": target,
                "distance": result.stats.distance,
                "worker MB": worker_megabytes(),
            }
        )
    return rows


def worker_megabytes():
    """The most that any live Python worker has ever held, mapped files included (Linux)."""
    children = [p.as_dict(["pid", "cmdline"]) for p in psutil.Process().children(recursive=True)]
    workers = [child["pid"] for child in children if "pyspark.daemon" in (child["cmdline"] or ())]
    return max(map(peak_megabytes, workers))


def peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) >> 10
