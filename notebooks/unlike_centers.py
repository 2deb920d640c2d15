# Databricks notebook source
# MAGIC %md
# MAGIC # Unlike centers
# MAGIC Eight sites share one model, but see different patients. Averaging their own fits treats
# MAGIC every site as equally informative; weighting by curvature (`dlsa`) does not.

# COMMAND ----------

import pandas as pd
from pyspark.sql import SparkSession

import shardfit

spark = SparkSession.active()

# A folder that the workers can write to. Change it to a volume of your own.
FOLDER = "/Volumes/main/default/shardfit"

# COMMAND ----------

patients = spark.range(0, 8_000, 1, 2).selectExpr(
    "id % 8 AS site", "(id % 8 - 3.5) / 2 + randn(1) * (1 + id % 8) / 8 AS dose", "rand(2) AS draw"
)
patients = patients.selectExpr("site", "dose", "draw < 1 / (1 + exp(0.5 - dose)) AS cured")

# COMMAND ----------

with shardfit.prepare(patients, scratch=FOLDER) as rows:
    fits = {
        method: shardfit.fit(rows, "cured ~ dose", family="binomial", method=method, centers="site")
        for method in ("exact", "average", "dlsa")
    }

# COMMAND ----------

# MAGIC %md
# MAGIC The true slope is 1. `distance` is how far a fit lies from the exact one, in standard
# MAGIC errors; a fit that lies too far warns.

# COMMAND ----------

comparison = pd.DataFrame(
    {
        "method": method,
        "slope": fit.coefficients["estimate"].iloc[1],
        "distance": fit.stats.distance,
        "bytes_received": fit.rounds["bytes_received"].sum(),
    }
    for method, fit in fits.items()
)
print(comparison)
