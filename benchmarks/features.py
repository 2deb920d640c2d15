"""Every method, family, penalty and kind of standard error, beside the plain exact fit."""

import warnings
from dataclasses import replace

import numpy as np
import pyarrow as pa
from timing import fit, show
from workloads import WORKLOADS

import shardfit

_AMOUNT = {"response": "amount", "link": "log"}
# The options of each case, and the most that it may cost as a multiple of the plain fit.
DENSE = {
    "HC1": ({"cov_type": "HC1"}, 1.5),
    "cluster, 1,000,000": ({"cov_type": "cluster", "cluster": "person"}, 3),
    "cluster, 100": ({"cov_type": "cluster", "cluster": "region"}, None),
    "gm, 1,000 random centers": ({"method": "gm", "centers": 1000}, 4),
    "gm, local errors, 1,000": ({"method": "gm", "centers": 1000, "cov_type": "local"}, None),
    **{f"{m}, 1,000": ({"method": m, "centers": 1000}, None) for m in ("mg_onestep", "gm_onestep")},
    **{f"{m}, files": ({"method": m}, None) for m in ("gm", "mg", "csl", "average", "dlsa")},
    "Firth": ({"penalty": "firth"}, None),
    "lasso": ({"penalty": shardfit.ElasticNet(1e-3, 1.0)}, None),
    "lasso, 3 alphas by 5 folds": ({"penalty": shardfit.ElasticNet([1e-2, 1e-3, 1e-4], 1.0)}, None),
    **{link: ({"link": link}, None) for link in ("probit", "cloglog")},
    "quasibinomial": ({"family": "quasibinomial"}, None),
    "gaussian": ({"family": "gaussian", "response": "amount"}, None),
    **{f: ({"family": f, **_AMOUNT}, None) for f in ("gamma", "inverse_gaussian", "tweedie(1.5)")},
    **{
        family: ({"family": family, "response": "visits"}, None)
        for family in ("poisson", "quasipoisson", "negative_binomial", "pseudo_huber(1.345)")
    },
}
RARE = {
    "subsample": ({"method": "subsample"}, 1),
    **{method: ({"method": method}, None) for method in ("ipw", "us", "rmle")},
}


def _with_other_responses(tables):
    rng = np.random.default_rng(2)
    for table in tables:
        mean = rng.gamma(2, (1 + table["y"].to_numpy()) / 2)
        person = rng.integers(1_000_000, size=len(table))
        extra = {
            "amount": mean,
            "visits": rng.poisson(mean),
            "person": person,
            "region": person % 100,
        }
        yield pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **extra})


def run(bench, engines=("local",)):
    dense = bench.sized(replace(WORKLOADS["dense"], name="dense-extended"))
    rare = bench.sized(WORKLOADS["rare"])
    folders = dense.stored(bench.data, reshape=_with_other_responses), rare.stored(bench.data)
    results = {}
    for engine in engines:
        if engine == "spark":
            bench.spark.range(1).count()
        rows = _cases(bench, dense, folders[0], DENSE, engine)
        results[engine] = rows + _cases(bench, rare, folders[1], RARE, engine)
        show(f"Features, {engine} engine", results[engine])
    return results


def _cases(bench, workload, folder, cases, engine):
    def timed(options):
        options = dict(options, engine=engine)
        formula = options.pop("response", "y") + workload.formula.removeprefix("y")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", shardfit.ShardfitWarning)
            return bench.best(lambda: fit(folder, workload, formula=formula, **options))

    timed({})
    runs = {"exact": (timed({}), None), **{k: (timed(o), most) for k, (o, most) in cases.items()}}
    return [
        {
            "workload": workload.name.partition("-")[0],
            "case": name,
            "seconds": seconds,
            "times exact": seconds / runs["exact"][0][0],
            "target": most,
            "rounds": len(result.rounds),
            "distance": result.stats.distance or None,
        }
        for name, ((seconds, result), most) in runs.items()
    ]
