"""Time and peak memory as the rows grow tenfold, each fit in a process of its own (Linux)."""

import json
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from timing import Bench, fit, show
from workloads import WORKLOADS

import shardfit

_CAP = 1024 << 20
_CACHE = 64 << 20


def run(bench):
    rows = []
    for engine, capped in (("local", False), ("local", True), ("spark", False)):
        for count in (1_600_000, 16_000_000)[capped:]:
            workload = bench.sized(replace(WORKLOADS["dense"], rows=count, files=count // 400_000))
            folder = workload.stored(bench.data)
            child = [sys.executable, __file__, folder, engine, str(int(capped)), str(bench.repeats)]
            output = subprocess.run(child, stdout=subprocess.PIPE, check=True).stdout
            size = sum(file.stat().st_size for file in Path(folder).iterdir()) >> 20
            label = f"{engine}, capped at {_CAP >> 20} MB" if capped else engine
            rows.append({"engine": label, "rows": f"{workload.rows:,}", "data MB": size})
            rows[-1].update(json.loads(output))
    show(f"Scaling, with a cache budget of {_CACHE >> 20} MB", rows)
    return rows


def _measure(folder, engine, capped, repeats):
    from headline import peak_megabytes, worker_megabytes

    if capped:
        resource.setrlimit(resource.RLIMIT_DATA, (_CAP, _CAP))
    bench, control = Bench(folder, 1, repeats + 1, []), shardfit.Control(cache_bytes=_CACHE)
    if engine == "spark":
        bench.spark.range(1).count()
    seconds, _ = bench.best(lambda: fit(folder, WORKLOADS["dense"], engine=engine, control=control))
    peak = peak_megabytes("self")  # `getrusage` would count the parent process too.
    worker = {"worker MB": worker_megabytes()} if engine == "spark" else {}
    return {"seconds": seconds, "driver MB": peak, **worker}


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))))
