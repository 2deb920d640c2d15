"""Time shardfit. With no suite named, runs the headline comparison."""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

import chart
import effects
import features
import groups
import headline
import outcomes
import plans
import remote
import scaling
import scoring
import shapes
import tables
import tools
from timing import Bench
from workloads import WORKLOADS

SUITES = {
    "headline": headline.run,
    "features": features.run,
    "spark-features": lambda bench: features.run(bench, engines=["spark"]),
    "nightly": plans.run_nightly,
    "tariff-plan": plans.run_tariff,
    "shapes": shapes.run,
    "tools": tools.run,
    "remote": remote.run,
    "tables": tables.run,
    "groups": groups.run,
    "scaling": scaling.run,
    "scoring": scoring.run,
    "outcomes": outcomes.run,
    "effects": effects.run,
    "big-panel": effects.run_big,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of rows")
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many runs counts")
    parser.add_argument("--data", default=str(Path(tempfile.gettempdir()) / "shardfit-benchmarks"))
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(unknown)}")

    warnings.filterwarnings("ignore", module="pyspark")
    workloads = [WORKLOADS[name] for name in options.workloads]
    bench = Bench(options.data, options.scale, options.repeats, workloads)
    options.out.mkdir(parents=True, exist_ok=True)
    for suite in options.suites or ["headline"]:
        results = SUITES[suite](bench)
        (options.out / f"{suite}.json").write_text(json.dumps(results, indent=1))
        if suite == "headline":
            chart.draw(results, options.out / "headline.png")


if __name__ == "__main__":
    main()
