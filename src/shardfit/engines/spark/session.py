"""Finding or starting a Spark session, and what it can tell about its cluster."""

import os
import shutil
import sys
import threading
from collections.abc import Iterable
from importlib import resources

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from shardfit.engines.spark.failures import SPARK_ERRORS, cause_of, plain_errors
from shardfit.engines.spark.launch import PANDAS_WARNING, active_session
from shardfit.errors import EngineError

_INSTALL_JAVA = (
    "Spark needs Java 17, which was not found. Install it with `sudo apt-get install "
    "openjdk-17-jre-headless` or `conda install -c conda-forge openjdk=17`, or set JAVA_HOME."
)
_NOISE = (
    b"WARNING: Using incubator modules",
    b"Setting default log level",
    b"To adjust logging",
    b"\tat ",  # A Java trace's frames; its message stays.
    b"spark: Exception in statusUpdate",  # Cancelled tasks that report during shutdown.
)


def session(master: str | None = None) -> SparkSession:
    """The active session, or a new and quiet one on `master`, which may be an sc:// address."""
    if master is None and (active := active_session()):
        return active
    builder = SparkSession.builder
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return builder.getOrCreate()
    try:
        if master and master.startswith("sc://"):
            return builder.remote(master).getOrCreate()
        if master is None and "SPARK_REMOTE" in os.environ:
            return builder.getOrCreate()
        settings = _settings(master)
        with resources.as_file(resources.files(__package__) / "quiet.properties") as quiet:
            _start_java(settings, quiet.as_uri())
            return builder.config(map=dict(settings)).getOrCreate()
    except SPARK_ERRORS as error:
        raise EngineError(
            f"Spark did not start ({cause_of(error)}). Check that Java is version 17 or later "
            f"and that the master, {master or 'the default'}, is right."
        ) from None


def _settings(master: str | None) -> dict[str, str]:
    settings = {
        "spark.ui.showConsoleProgress": "false",
        "spark.executorEnv.PYTHONWARNINGS": f"ignore:{PANDAS_WARNING}",
    }
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has made the other choices.
        return settings
    settings["spark.app.name"] = "shardfit"
    if master:
        settings["spark.master"] = master
    if (master or "local").startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        settings |= {"spark.driver.memory": "4g", "spark.ui.enabled": "false"}
        settings["spark.driver.host"] = "127.0.0.1"
    return settings


def _start_java(settings: dict[str, str], quiet: str) -> None:
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        SparkContext._ensure_initialized()
        _replace_default_logging(quiet)
    elif SparkContext._gateway is None:
        if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
            raise EngineError(_INSTALL_JAVA)
        conf = SparkConf(loadDefaults=False).setAll(list(settings.items()))
        conf.set("spark.driver.defaultJavaOptions", f"-Dlog4j2.configurationFile={quiet}")
        # The JVM writes its first lines before any logging settings apply.
        relay, pipe = os.pipe()
        threading.Thread(target=_relay, args=(os.fdopen(relay, "rb"),), daemon=True).start()
        with os.fdopen(pipe, "wb") as stderr:
            gateway = launch_gateway(conf, {"stderr": stderr})
        SparkContext._ensure_initialized(gateway=gateway)


def _relay(lines: Iterable[bytes]) -> None:
    for line in lines:
        if not line.startswith(_NOISE):
            os.write(2, line)


def _replace_default_logging(quiet: str) -> None:
    """Spark's default is to log every task. Settings that a cluster has made are kept."""
    java = SparkContext._jvm
    assert java is not None
    # Spark would otherwise load its default later, over ours. The flag makes it do so silently.
    java.org.apache.spark.SparkConf().initializeLogIfNecessary(False, True)
    log4j = java.org.apache.logging.log4j
    source = log4j.LogManager.getContext(False).getConfiguration().getConfigurationSource()
    if "org/apache/spark/log4j2" in (source.getLocation() or "org/apache/spark/log4j2"):
        log4j.core.config.Configurator.reconfigure(java.java.net.URI(quiet))


def is_classic(spark: SparkSession) -> bool:
    """Whether there is a `sparkContext`, which Spark Connect does not have."""
    return ".connect." not in type(spark).__module__


def is_one_machine(spark: SparkSession) -> bool:
    return is_classic(spark) and str(spark.sparkContext.master).split("[")[0] == "local"


def parallelism(spark: SparkSession) -> int:
    if is_classic(spark):
        return spark.sparkContext.defaultParallelism
    with plain_errors():  # A range has one partition for each core.
        partitions = spark.range(1 << 16).selectExpr("spark_partition_id() AS id")
        return int(partitions.selectExpr("max(id)").collect()[0][0]) + 1
