"""Running work as a Spark job, and adding up what the tasks reply."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from shardfit.engines.base import merge_into
from shardfit.engines.spark import wire
from shardfit.engines.spark.failures import SPARK_ERRORS, plain_errors
from shardfit.engines.spark.launch import PANDAS_WARNING
from shardfit.engines.spark.shipping import shipped
from shardfit.engines.spark.stopping import cancellable, quietly
from shardfit.errors import ShardfitError

Batches = Iterator[pa.RecordBatch]
Outcome = dict[int, Any] | ShardfitError

_DRIVER_BYTES = 64 << 20  # Replies that would total more are first added up on the workers.
_FAN_IN = 64


def map_messages(frame: DataFrame, function: Callable[[Batches], Iterable[Any]]) -> DataFrame:
    """A frame of the (key, value) messages that `function` makes of each task's batches."""
    # PySpark's own check of the libraries' versions warns of things that do not concern us.
    warnings.filterwarnings("ignore", f"{PANDAS_WARNING}|distutils Version classes")
    return frame.mapInArrow(shipped(lambda batches: wire.send(function(batches))), wire.SCHEMA)


@dataclass(frozen=True)
class _Reply:
    """Errors come back as values, so that they reach the user as themselves and are not retried."""

    task: Callable[[Batches], Outcome]

    def __call__(self, batches: Batches) -> Iterator[tuple[int, Outcome]]:
        try:
            outcome = self.task(batches)
        except ShardfitError as error:
            outcome = error
        for _ in batches:  # Spark reuses a Python worker only if it read all its input.
            pass
        yield wire.task_number() // _FAN_IN, outcome


def _add(messages: Iterable[tuple[int, Outcome]]) -> dict[int, Any]:
    total: dict[int, Any] = {}
    for _, outcome in messages:
        if isinstance(outcome, ShardfitError):
            raise outcome
        merge_into(total, outcome)
    return total


def _add_received(batches: Batches) -> dict[int, Any]:
    return _add(wire.receive(batches))


def run_job(
    frame: DataFrame, task: Callable[[Batches], Outcome], tasks: int = 1, reply_bytes: int = 0
) -> dict[int, Any]:
    """Add up the tasks' replies, in a tree if `tasks` of them would crowd the driver."""
    with plain_errors(), cancellable(frame.sparkSession):
        replies = map_messages(frame, _Reply(task))
        while (
            reply_bytes and tasks > 1 and (tasks > _FAN_IN or tasks * reply_bytes > _DRIVER_BYTES)
        ):
            tasks = -(-tasks // _FAN_IN)
            replies = map_messages(wire.shuffle(replies, tasks), _Reply(_add_received))
        rows = replies.collect()
    return _add(wire.assemble((row[0], row[3], row[4]) for row in rows))


def try_caching(frame: DataFrame, cleanup: contextlib.ExitStack) -> bool:
    """Some platforms refuse to cache; the frame is then computed anew for each job."""
    try:
        frame.persist()
    except SPARK_ERRORS:
        return False
    cleanup.callback(quietly, frame.unpersist)
    return True
