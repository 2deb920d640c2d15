"""Finding or starting a Spark session, and what it can tell about its cluster."""

import os
import shutil
import sys
from importlib import resources

from pyspark.sql import SparkSession

from shardfit.engines.spark.jobs import SPARK_ERRORS, plain_errors
from shardfit.errors import EngineError

_INSTALL_JAVA = (
    "Spark needs Java 17, which was not found. Install it with `sudo apt-get install "
    "openjdk-17-jre-headless` or `conda install -c conda-forge openjdk=17`, or set JAVA_HOME."
)


def session(master: str | None = None) -> SparkSession:
    """The active session, or a new and quiet one on `master`, which may be an sc:// address."""
    if master is None and (active := SparkSession.getActiveSession()):
        return active
    if master and master.startswith("sc://"):
        return SparkSession.builder.remote(master).getOrCreate()
    builder = SparkSession.builder.appName("shardfit").config("spark.ui.showConsoleProgress", False)
    if "PYSPARK_GATEWAY_PORT" in os.environ or "SPARK_REMOTE" in os.environ:
        # spark-submit has made the choices, but would log every task.
        builder = builder.config("spark.log.level", "ERROR")
    else:
        if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
            raise EngineError(_INSTALL_JAVA)
        with resources.as_file(resources.files(__package__) / "quiet.properties") as quiet:
            option = f"-Dlog4j2.configurationFile={quiet.as_uri()}"
            builder = builder.config("spark.driver.defaultJavaOptions", option)
        if (master or "local").startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            builder = builder.config("spark.driver.memory", "4g").config("spark.ui.enabled", False)
            builder = builder.config("spark.driver.host", "127.0.0.1")
    try:
        return (builder.master(master) if master else builder).getOrCreate()
    except SPARK_ERRORS as error:
        raise EngineError(
            f"Spark did not start ({str(error).splitlines()[0]}). Check that Java is version 17 "
            f"or later and that the master, {master or 'the default'}, is right."
        ) from error


def is_classic(spark: SparkSession) -> bool:
    """Whether there is a `sparkContext`, which Spark Connect does not have."""
    return ".connect." not in type(spark).__module__


def is_one_machine(spark: SparkSession) -> bool:
    return is_classic(spark) and spark.sparkContext.master.split("[")[0] == "local"


def parallelism(spark: SparkSession) -> int:
    if is_classic(spark):
        return spark.sparkContext.defaultParallelism
    with plain_errors():  # A range has one partition for each core.
        return int(spark.range(1 << 16).selectExpr("max(spark_partition_id())").collect()[0][0]) + 1
