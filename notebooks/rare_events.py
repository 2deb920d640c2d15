# Databricks notebook source
# MAGIC %md
# MAGIC # Rare events
# MAGIC When few rows are events, they carry nearly all the information. `subsample` keeps them
# MAGIC all, with a few non-events for each, and corrects for the sampling.

# COMMAND ----------

import pandas as pd
from pyspark.sql import SparkSession

import shardfit

spark = SparkSession.active()

# A folder that the workers can write to. Change it to a volume of your own.
FOLDER = "/Volumes/main/default/shardfit"

# COMMAND ----------

payments = spark.range(0, 100_000, 1, 2).selectExpr("randn(1) AS size", "rand(2) AS draw")
payments = payments.selectExpr("size", "draw < 1 / (1 + exp(6 - size)) AS fraud")

# COMMAND ----------

with shardfit.prepare(payments, scratch=FOLDER) as rows:
    fit = shardfit.fit(rows, "fraud ~ size", family="binomial")
    sampled = shardfit.fit(rows, "fraud ~ size", family="binomial", method=shardfit.Subsample(20))

# COMMAND ----------

# MAGIC %md The true coefficients are -6 and 1. Compare the standard errors.

# COMMAND ----------

tables = {"exact": fit.coefficients, "subsample": sampled.coefficients}
print(pd.concat(tables)[["term", "estimate", "std_error"]])
