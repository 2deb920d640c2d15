"""The flags that say where and how data is read, shared by the commands."""

import argparse
import contextlib
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from shardfit.choices import ENGINES
from shardfit.errors import OptionError


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where it runs")
    group.add_argument("--master", help="run on Spark: local[*], spark://... or sc://...")
    group.add_argument("--engine", help=f"{' or '.join(ENGINES)}; by default Spark only if running")
    group.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar; by default on terminals",
    )


def add_csv_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("CSV files (each is found from the file unless given)")
    group.add_argument("--encoding", help="default utf-8")
    group.add_argument("--separator")
    group.add_argument("--decimal", help="the decimal mark")
    group.add_argument("--skip-rows", type=int, metavar="N", help="lines above the header")
    group.add_argument("--date-order", help="dmy, mdy or ymd")
    group.add_argument("--missing", action="append", help="a missing value's text; repeatable")
    group.add_argument("--text", action="append", metavar="COLUMN", help="never convert this one")


def take(options: dict[str, Any], settings: type) -> Any:
    """Build a dataclass from the options that are its fields; None if none is given."""
    given = {f.name: options.pop(f.name) for f in fields(settings) if f.name in options}
    return settings(**given) if given else None


@contextlib.contextmanager
def spark_if_asked(options: dict[str, Any]) -> Iterator[None]:
    """Start Spark for `--master`, `--engine spark` or spark-submit, and stop what was started."""
    from shardfit.engines.choice import has_active_session, spark_is_running, spark_session

    master, engine = options.pop("master", None), options.get("engine")
    if master and engine == "local":
        raise OptionError("`--master` runs on Spark, but `--engine` is local. Give only one.")
    wanted = master or engine == "spark" or (engine is None and spark_is_running())
    if not wanted or has_active_session():
        yield
        return
    spark = spark_session(master)
    try:
        yield
    finally:
        spark.stop()
