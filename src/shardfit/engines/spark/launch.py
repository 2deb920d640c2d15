"""How this program stands to Spark, found without importing pyspark if it is not in use."""

import os
import sys
from typing import Any

# Rows reach shardfit as Arrow, so this warning does not concern it.
PANDAS_WARNING = "PySpark does not yet fully support pandas"


def active_session() -> Any:
    """This thread's Spark session, or else the program's, or None."""
    if "pyspark.sql" not in sys.modules:
        return None
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def is_submitted() -> bool:
    """Whether spark-submit or Databricks started this program, and so chose its cluster."""
    return bool(os.environ.keys() & {"PYSPARK_GATEWAY_PORT", "DATABRICKS_RUNTIME_VERSION"})
