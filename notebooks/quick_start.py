# Databricks notebook source
# MAGIC %md
# MAGIC # Quick start
# MAGIC Fit a logistic regression, read its table, predict and save. Attach the shardfit wheel to
# MAGIC the cluster or environment first, without the `[spark]` extra.

# COMMAND ----------

from pyspark.sql import SparkSession

import shardfit

spark = SparkSession.active()

# A folder that the workers can write to. Change it to a volume of your own.
FOLDER = "/Volumes/main/default/shardfit"

# COMMAND ----------

# MAGIC %md
# MAGIC Simulated visits, with log odds of readmission -2 + 0.02 age + 0.5 smoker. For your own
# MAGIC data, use `spark.table("catalog.schema.table")`.

# COMMAND ----------

visits = spark.range(0, 20_000, 1, 2).selectExpr(
    "20 + 60 * rand(1) AS age", "if(rand(2) < 0.3, 'yes', 'no') AS smoker", "rand(3) AS draw"
)
visits = visits.selectExpr(
    "age", "smoker", "draw < 1 / (1 + exp(2 - 0.02 * age - if(smoker = 'yes', 0.5, 0))) AS again"
)

# COMMAND ----------

# MAGIC %md `prepare` takes the rows out of Spark once, and both fits share them.

# COMMAND ----------

with shardfit.prepare(visits, scratch=FOLDER) as rows:
    fit = shardfit.fit(rows, "again ~ age + smoker", family="binomial")
    smaller = shardfit.fit(rows, "again ~ age", family="binomial")

print(f"AIC with smoking {fit.stats.aic:,.0f}, without {smaller.stats.aic:,.0f}")
fit.summary()

# COMMAND ----------

fit.save(f"{FOLDER}/readmission", overwrite=True)
shardfit.load(f"{FOLDER}/readmission").predict(visits).show(5)
