"""Timing, and what the suites share."""

import functools
import gc
import os
import time
from dataclasses import dataclass, replace

import numpy as np

import shardfit
from shardfit.engines.choice import spark_session

WARM_UP_SEED = 1


@dataclass(frozen=True)
class Bench:
    data: str
    scale: float
    repeats: int
    workloads: list

    @functools.cached_property
    def spark(self):
        # MLlib needs the memory to cache its input. shardfit runs in the same session.
        os.environ["PYSPARK_SUBMIT_ARGS"] = "--driver-memory 8g pyspark-shell"
        return spark_session("local[*]")

    def sized(self, workload):
        return replace(workload, rows=max(workload.files, int(workload.rows * self.scale)))

    def best(self, function, repeats=None):
        """The shortest time of several runs, and that run's result."""
        runs = []
        for _ in range(repeats or self.repeats):
            gc.collect()
            began = time.perf_counter()
            result = function()
            runs.append((time.perf_counter() - began, result))
        return min(runs, key=lambda run: run[0])


def warm_up_data(bench, workload):
    other = replace(workload, rows=max(100_000, workload.rows // 16))
    return other.stored(bench.data, WARM_UP_SEED), other


def fit(data, workload, **options):
    options = {"formula": workload.formula, "family": workload.family, **options}
    return shardfit.fit(data, progress=False, **options)


def numeric_terms(result, workload):
    table = result.coefficients.set_index("term").loc[workload.numeric_names]
    return table["estimate"].to_numpy(), table["std_error"].to_numpy()


def disagreement(ours, theirs):
    """The largest gap between answers: of estimates in standard errors, of errors as a share."""
    gap = np.abs((theirs[0] - ours[0]) / ours[1]).max()
    return float(gap if theirs[1] is None else max(gap, np.abs(theirs[1] / ours[1] - 1).max()))


def show(title, rows):
    """Print rows of like dictionaries as a Markdown table."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[_cell(row.get(name)) for name in columns] for row in rows]
    lines = [columns, ["---"] * len(columns), *cells]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def _cell(value):
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
