"""Simulation studies that reproduce the papers' figures with the product's own estimators."""

# Each module has a `STUDY`, and is imported only when that study runs.
STUDIES = {
    "fisher": "shardfit.studies.fisher",
    "iterations": "shardfit.studies.iterations",
    "coverage": "shardfit.studies.coverage",
    "rare-events": "shardfit.studies.rare_events",
}
