"""The statistics, as functions over `centers.ask`. Estimators know no engine."""
