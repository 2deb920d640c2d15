"""Prints the tables of docs/methods.md. Run it from the repository's root."""

import warnings

import pandas as pd

import shardfit

FORMULA = "late ~ origin + hour + log(distance)"
SPLITS = {"100 random": 100, "365 dates": "date", "12 months": "month"}
SPLITS |= {"16 carriers": "carrier", "3 origins": "origin"}
METHODS = [
    {"method": name} for name in ("exact", "average", "dlsa", "mg_onestep", "gm_onestep")
] + [
    {"method": "gm", "rounds": 1},
    {"method": "gm", "rounds": 5},
    {"method": "csl"},
    {"method": "mg"},
    {"method": "gm"},
]


def cell(flights: pd.DataFrame, centers: str | int, options: dict) -> str:
    try:
        fit = shardfit.fit(flights, FORMULA, family="binomial", centers=centers, **options)
    except shardfit.ConvergenceError:
        return "refused"
    kilobytes = fit.rounds[["bytes_sent", "bytes_received"]].to_numpy().sum() / 1000
    distance = "<0.001" if fit.stats.distance < 1e-3 else f"{fit.stats.distance:.3g}"
    return f"{distance}{'' if fit.stats.converged else '†'} / {len(fit.rounds)} / {kilobytes:,.0f}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", shardfit.ShardfitWarning)
    flights = pd.read_parquet("data/flights.parquet")
    flights["date"] = 100 * flights["month"].astype(int) + flights["day"]
    print("| Method |", " | ".join(SPLITS), "|\n" + "|---" * (len(SPLITS) + 1) + "|")
    for options in METHODS:
        name = f"`{options['method']}`" + f", `rounds={options.get('rounds')}`" * (len(options) > 1)
        cells = [cell(flights, centers, options) for centers in SPLITS.values()]
        print(f"| {name} |", " | ".join(cells), "|")
