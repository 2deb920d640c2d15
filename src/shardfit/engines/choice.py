"""Choosing the engine for the data. Nothing here imports pyspark unless it is wanted."""

import os
import warnings
from typing import Any

from shardfit.control import Control
from shardfit.data.csv.options import CsvOptions
from shardfit.data.location import Location
from shardfit.data.opening import open_source
from shardfit.data.storage.stores import ArrowStore, Store
from shardfit.data.tables.recognising import is_stored
from shardfit.engines.base import Dataset, Subset
from shardfit.engines.local.engine import LocalDataset
from shardfit.engines.spark.launch import PANDAS_WARNING, active_session, is_submitted
from shardfit.errors import EngineError, OptionError


def is_spark_frame(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.sql") and hasattr(data, "mapInArrow")


def spark_is_running() -> bool:
    return is_submitted() or "SPARK_REMOTE" in os.environ or active_session() is not None


def spark_session(master: str | None = None) -> Any:
    warnings.filterwarnings("ignore", PANDAS_WARNING)
    try:
        from shardfit.engines.spark.session import session
    except ModuleNotFoundError as error:
        raise EngineError(
            f"The Spark engine needs `{error.name}`. Install shardfit with its `[spark]` extra, "
            "or use the local engine."
        ) from None
    return session(master)


def open_dataset(
    data: Any,
    engine: str | None = None,
    csv: CsvOptions | None = None,
    control: Control | None = None,
) -> Dataset:
    data, where = (data.data, data.where) if isinstance(data, Subset) else (data, None)
    dataset = _opened(data, engine, csv, control or Control(), where)
    return dataset if where is None else dataset.keeping(where)


def _opened(
    data: Any, engine: str | None, csv: CsvOptions | None, control: Control, where: str | None
) -> Dataset:
    if is_spark_frame(data) or isinstance(data, Dataset):
        if engine == "local":
            raise OptionError(
                "A Spark DataFrame cannot be fitted by the local engine. Leave `engine` out, or "
                "pass a path or `df.toPandas()`."
            )
        if csv is not None:
            raise OptionError("CSV options were given, but the data is not CSV. Leave them out.")
        if isinstance(data, Dataset):
            return data
        from shardfit.engines.spark.datasets import FrameDataset

        return FrameDataset(data, control)
    if engine == "spark" or (engine is None and is_stored(data) and spark_is_running()):
        spark = spark_session()
        from shardfit.engines.spark.jobs import small_reads_in_tasks
        from shardfit.engines.spark.opening import spark_dataset

        with small_reads_in_tasks(spark):
            return spark_dataset(spark, data, csv, control, where)
    return LocalDataset(open_source(data, csv, where), control)


def open_store(folder: str | os.PathLike[str]) -> Store:
    """Under Spark, the folder is where Spark takes it to be, unless the URI is for pyarrow."""
    place = Location(folder)
    if (place.has_scheme and place.is_local) or place.has_secrets or not spark_is_running():
        return ArrowStore(place)
    spark = spark_session()
    from shardfit.engines.spark.stores import spark_store

    return spark_store(spark, place.text)
