"""Requests, bytes and seconds of fits from an S3 server on loopback that is slow to answer."""

import functools
import os
import time
from dataclasses import replace
from pathlib import Path

import slow_store
from timing import fit, show, warm_up_data
from workloads import WORKLOADS

import shardfit
from shardfit.data.opening import open_source
from shardfit.engines.choice import open_dataset

DENSE = replace(WORKLOADS["dense"], rows=16_000_000)
MANY_FILES = replace(WORKLOADS["dense"], name="dense-many", rows=200_000, files=2000)
_UNCACHED = shardfit.Control(cache_bytes=0)  # As on a cluster, each pass fetches its rows again.
# Before Spark starts, since its workers inherit it.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def run(bench):
    dense = bench.sized(DENSE)
    model = functools.partial(fit, workload=dense, engine="local", control=_UNCACHED)
    cases = {
        "logistic": (dense, model),
        "Gaussian": (dense, functools.partial(model, family="gaussian")),
        "listing and 2,000 footers, in-process": (MANY_FILES, open_source),
        "the same, by Spark's tasks": (MANY_FILES, functools.partial(open_dataset, engine="spark")),
        "fitting those 2,000 files, in-process": (MANY_FILES, model),
    }
    fit(bench.spark.read.parquet(warm_up_data(bench, dense)[0]), dense)  # Starts the workers.
    rows = []
    with slow_store.serving(bench.data) as (query, counts):
        for name, (workload, action) in cases.items():
            folder = Path(workload.stored(bench.data))
            counts[:], began = [0, 0], time.perf_counter()
            action(f"s3://none:none@{folder.parent.name}/{folder.name}{query}")
            seconds, size = time.perf_counter() - began, _size(folder)
            rows.append(
                {
                    "case": name,
                    "seconds": seconds,
                    "requests": counts[0],
                    "MB": counts[1] >> 20,
                    "reads of the data": counts[1] / size,
                }
            )
    show("From a store that takes 30 ms to answer", rows)
    return rows


def _size(folder):
    return sum(file.stat().st_size for file in folder.iterdir())
