"""Absorbed effects and a random intercept, against fereg, pyfixest and GPBoost.

Set RIVALS_PYTHON to the Python that has those, if this one does not.
"""

import functools
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from timing import WARM_UP_SEED, disagreement, show

FILES, YEARS = 16, 10
MEMORY_CAP = 4 * 10**9
PATIENCE = 120  # Seconds for one library on one workload.


def panel(rng, rows, moves, family):
    """Workers over ten years, in no order. Each year a share `moves` joins a random firm."""
    workers = rows // YEARS
    firm = rng.integers(max(workers // 23, 2), size=(YEARS, workers), dtype=np.int32)
    for year in range(1, YEARS):
        firm[year] = np.where(rng.random(workers) < moves, firm[year], firm[year - 1])
    effects = [rng.normal(0, 0.4, count) for count in (workers, firm.max() + 1, YEARS)]
    for cells in np.array_split(rng.permutation(YEARS * workers), FILES):
        year, worker = np.divmod(cells, workers)
        keys = {"worker": worker, "firm": firm[year, worker].astype(np.int64), "year": year}
        effect = sum(own[key] for own, key in zip(effects, keys.values(), strict=True))
        x0, x1 = rng.normal(effect), rng.normal(size=len(cells))
        eta = effect + 0.3 * x0 - 0.2 * x1
        y = rng.poisson(np.exp(1 + eta)) if family == "poisson" else rng.normal(eta)
        yield {"y": y, "x0": x0, "x1": x1, **keys}


def grouped(rng, rows, family):
    """Counts in groups of very unequal sizes, 40 rows on average."""
    share, size = 1 / np.arange(50, rows // 40 + 50), rows // FILES
    slopes, effects = rng.normal(size=8) / np.sqrt(8), rng.normal(0, 0.5, len(share))
    for _ in range(FILES):
        x = 0.8 * rng.normal(size=(8, size)) + 0.6 * rng.normal(size=size)
        group = rng.choice(len(share), size=size, p=share / share.sum())
        y = rng.poisson(np.exp(0.5 * slopes @ x - 1 + effects[group]))
        yield {"y": y, **{f"x{j}": x[j] for j in range(8)}, "group": group}


_ABSORBING = "y ~ x0 + x1 | worker + firm + year"
_STAYERS, _MOVERS = (functools.partial(panel, moves=share) for share in (0.02, 1.0))
PANELS = {
    "stayers": (3_000_000, _STAYERS, _ABSORBING, "gaussian"),
    "movers": (3_000_000, _MOVERS, _ABSORBING, "gaussian"),
    "stayers_poisson": (3_000_000, _STAYERS, _ABSORBING, "poisson"),
    "movers_poisson": (3_000_000, _MOVERS, _ABSORBING, "poisson"),
}
_SLOPES = " + ".join(f"x{j}" for j in range(8))
WORKLOADS = {
    **PANELS,
    "grouped": (2_000_000, grouped, f"y ~ {_SLOPES} + (1 | group)", "poisson"),
    "big_panel": (50_000_000, _STAYERS, _ABSORBING, "gaussian"),
}


def stored(bench, name, rows=None, seed=0):
    """A folder of that name with a `_model.json` is used as it is. Otherwise one is written."""
    if rows is None and Path(bench.data, name, "_model.json").exists():
        return Path(bench.data, name)
    usual, make, formula, family = WORKLOADS[name]
    rows = rows or int(usual * bench.scale)
    folder = Path(bench.data, f"{name}-{rows}-{seed}")
    if not (folder / "_model.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for part, columns in enumerate(make(np.random.default_rng(seed), rows, family=family)):
            path = folder / f"part-{part:05}.parquet"
            pq.write_table(pa.table(columns), path, row_group_size=250_000)
        model = {"formula": formula, "family": family, "rows": rows}
        (folder / "_model.json").write_text(json.dumps(model))
    return folder


def timed(bench, library, name, cap=None):
    """In a process of its own. None if the library is absent, fails or takes too long."""
    python = os.environ.get("RIVALS_PYTHON") if "shardfit" not in library else None
    folders = stored(bench, name), stored(bench, name, 40_000, WARM_UP_SEED)
    repeats = 1 if library.startswith(("pyfixest", "GPBoost")) else bench.repeats  # They are slow.
    script = Path(__file__).with_name("effects_rivals.py")
    limit = cap and functools.partial(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap))
    try:
        done = subprocess.run(
            [python or sys.executable, script, library, *folders, str(repeats)],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            preexec_fn=limit,
            check=True,
        )
    except subprocess.SubprocessError as error:
        print(f"{library} on {name}: {str(error.stderr).strip()[-200:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def _compared(bench, name, rivals):
    ours = timed(bench, "shardfit", name)
    row = {"workload": name, "shardfit": ours["seconds"]}
    gaps = []
    for rival, variants in rivals.items():
        if runs := [run for each in variants if (run := timed(bench, each, name))]:
            best = min(runs, key=lambda run: run["seconds"])
            row |= {rival: best["seconds"], f"times {rival}": best["seconds"] / ours["seconds"]}
            gaps.append(disagreement(np.array(ours["answer"]), np.array(best["answer"])))
    return row | {"disagreement": max(gaps, default=None)}


def run(bench):
    rivals = {"fereg": ["fereg"], "pyfixest": ["pyfixest", "pyfixest (LSMR)"]}
    rows = [_compared(bench, name, rivals) for name in PANELS]
    shared = (key for key in list(rows[0])[1:-1] if all(key in row for row in rows))
    means = {key: float(np.exp(np.log([row[key] for row in rows]).mean())) for key in shared}
    rows.append({"workload": "geometric mean", **means})
    show("Absorbed effects, in seconds", rows)
    random = [_compared(bench, "grouped", {"GPBoost": ["GPBoost"]})]
    show("A random intercept, in seconds", random)
    return {"absorbed": rows, "random": random}


def run_big(bench):
    """The cap is on the in-process fit. Spark's peak would be only that of its driver."""
    local = timed(bench, "shardfit", "big_panel", MEMORY_CAP)
    spark = timed(bench, "shardfit on Spark", "big_panel")
    row = {
        "rows": json.loads((stored(bench, "big_panel") / "_model.json").read_text())["rows"],
        "in-process": local and local["seconds"],
        "peak GB": local and local["peak GB"],
        "on Spark": spark and spark["seconds"],
        "ratio": local and spark and spark["seconds"] / local["seconds"],
    }
    show("A large panel under a cap of 4 GB, in seconds", [row])
    return row
