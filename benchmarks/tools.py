"""Each kind of model and each tool, through each interface, on a small table and a large one."""

import itertools
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from timing import show
from workloads import Workload

import shardfit
from shardfit import sites

POLICIES = Workload("policies", 2_000_000, 6, (6, 25), "poisson", intercept=-2.0, stream=11)
SMALL = replace(POLICIES, rows=8000, files=2)
_TERMS = POLICIES.formula.removeprefix("y")
_COUNTS = {"formula": f"y{_TERMS} + offset(log(years))", "family": "poisson"}
MODELS = {
    "Poisson with an offset": _COUNTS,
    "the same, with `where`": {**_COUNTS, "where": "years > 0.6"},
    "the same, HC3": {**_COUNTS, "cov_type": "HC3"},
    "the same, CR3 on 50 clusters": {**_COUNTS, "cov_type": "CR3", "cluster": "region"},
    "`ns` and `lump`": {**_COUNTS, "formula": "y ~ ns(x0, df=4) + x1 + lump(g1, 10)"},
    "multinomial": {"formula": f"grade{_TERMS}", "family": "multinomial"},
    "ordinal": {"formula": f"grade{_TERMS}", "family": "ordinal"},
    "Cox": {"formula": f"Surv(days, y > 0){_TERMS}", "family": "cox"},
    "absorbed effect": {"formula": f"y{_TERMS} | postcode", "family": "poisson"},
    "random intercept": {"formula": f"y{_TERMS} + (1 | postcode)", "family": "poisson"},
}
TOOLS = {
    "predict": lambda fit, data: fit.predict(data),
    "residuals": lambda fit, data: fit.residuals(data),
    "influence": lambda fit, data: fit.influence(data),
    "diagnostics": lambda fit, data: fit.diagnostics(data),
    "marginal_effects": lambda fit, data: fit.marginal_effects(data),
    "drop1": lambda fit, data: fit.drop1(data),
    "profile of one term": lambda fit, data: fit.intervals(data=data, method="profile", terms="x0"),
    "rating_table": lambda fit, data: fit.rating_table(data),
    "one_way": lambda fit, data: fit.one_way(data),
    "report": lambda fit, data: fit.report(data),
    "fit_by, 50 groups": lambda _, data: shardfit.fit_by(
        data, "y ~ x0", "region", family="poisson"
    ),
}


def _with_other_columns(tables):
    rng = np.random.default_rng(4)
    for table in tables:
        rows, x = len(table), table["x0"].to_numpy()
        grade = np.digitize((x - x.mean()) / x.std() + rng.logistic(size=rows), [-1, 0, 1])
        extra = {
            "years": rng.uniform(0.2, 1, rows),
            "days": rng.integers(1, 731, rows),
            "grade": grade,
            "region": rng.integers(50, size=rows),
            "postcode": rng.integers(rows // 4, size=rows),
        }
        yield pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **extra})


def _computed(result):
    """Spark computes a frame only when something uses its rows."""
    if hasattr(result, "mapInArrow"):
        result.write.format("noop").mode("overwrite").save()


def _across_sites(folder):
    files = sorted(Path(folder).glob("*.parquet"))
    parts = {"north": files[::2], "south": files[1::2]}
    with tempfile.TemporaryDirectory() as root:
        # Crossed with the other factor, some cells would be too small to disclose.
        study, formula = Path(root, "study"), _COUNTS["formula"].replace(" + g1", "")
        sites.plan(study, formula, sites=list(parts), family="poisson")
        while sites.fit(study) is None:
            for site, own in parts.items():
                sites.answer(study, own, site=site, yes=True, ledger=Path(root, site))


def _jobs(data):
    fit = shardfit.fit(data, progress=False, **_COUNTS)
    for name, options in MODELS.items():
        yield name, lambda options=options: shardfit.fit(data, progress=False, **options)
    for name, tool in TOOLS.items():
        yield name, lambda tool=tool: _computed(tool(fit, data))


def run(bench):
    warnings.simplefilter("ignore", shardfit.ShardfitWarning)
    folders = {
        size: workload.stored(bench.data, reshape=_with_other_columns)
        for size, workload in {"small": SMALL, "large": bench.sized(POLICIES)}.items()
    }
    rows = {}
    # Once a session is running, paths go to Spark, so it starts last.
    for interface in ("pandas", "path", "Spark frame"):
        for size, folder in folders.items():
            if interface == "path":
                study = [("a study at two sites", lambda folder=folder: _across_sites(folder))]
                jobs = itertools.chain(_jobs(folder), study)
            elif interface == "pandas":
                jobs = _jobs(pq.read_table(folder).to_pandas())
            else:
                jobs = _jobs(bench.spark.read.parquet(folder))
            for name, job in jobs:
                rows.setdefault(name, {"case": name})[f"{interface}, {size}"] = bench.best(job)[0]
    show("Models and tools, in seconds", list(rows.values()))
    return list(rows.values())
