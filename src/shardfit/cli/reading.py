"""The flags that say where and how data is read, shared by the commands."""

import argparse
import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from shardfit.choices import ENGINES
from shardfit.engines.spark.launch import active_session, is_submitted
from shardfit.errors import OptionError


def add_engine_flags(parser: argparse.ArgumentParser, progress: bool = True) -> None:
    group = parser.add_argument_group("where it runs")
    group.add_argument("--master", help="run on Spark: local[*], spark://... or sc://...")
    group.add_argument("--engine", help=f"{' or '.join(ENGINES)}; by default Spark only if running")
    if progress:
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


def drop_overruled_master(from_file: dict[str, Any], flags: dict[str, Any]) -> None:
    """A job file's `master` is only a default: spark-submit and `--engine local` win over it."""
    if is_submitted() or flags.get("engine") == "local":
        from_file.pop("master", None)


@contextlib.contextmanager
def spark_if_asked(options: dict[str, Any]) -> Iterator[None]:
    """Start Spark for `--master`, `--engine spark` or spark-submit, and stop what was started."""
    from shardfit.engines import choice

    master, engine = options.pop("master", None), options.get("engine")
    if master and engine == "local":
        raise OptionError("`--master` runs on Spark, but `--engine` is local. Give only one.")
    if master and is_submitted():
        raise OptionError(
            "`--master` comes too late: the cluster is already chosen. Give it to spark-submit, "
            "before the script's name, or leave it out."
        )
    wanted = master or engine == "spark" or (engine is None and choice.spark_is_running())
    if not wanted or active_session():
        yield
        return
    spark = choice.spark_session(master)
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:  # The platform owns the session.
        yield
        return
    from shardfit.engines.spark.stopping import quietly, unwinding_on_sigterm

    logging.disable()  # py4j and PySpark log a trace for errors that they also raise.
    try:
        with unwinding_on_sigterm():
            yield
    finally:
        quietly(spark.stop)
        logging.disable(logging.NOTSET)
