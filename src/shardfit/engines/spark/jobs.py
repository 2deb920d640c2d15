"""Running work as a Spark job, and adding up what the tasks reply."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from shardfit.engines.base import merge_into
from shardfit.engines.spark import wire
from shardfit.engines.spark.shipping import shipped
from shardfit.errors import EngineError, ShardfitError

Batches = Iterator[pa.RecordBatch]
Outcome = dict[int, Any] | ShardfitError

SPARK_ERRORS = (PySparkException, Py4JError)
_DRIVER_BYTES = 64 << 20  # Replies that would total more are first added up on the workers.
_FAN_IN = 64


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Replace a Java trace with its cause."""
    try:
        yield
    except SPARK_ERRORS as error:
        trace = str(error)
        if library := re.search(r"No module named '([\w]+)", trace):
            raise EngineError(
                f"A Spark worker's Python has no module `{library[1]}`. Install it on every "
                "worker, or point PYSPARK_PYTHON at an environment that has it."
            ) from None
        causes = re.findall(r"^(?:Caused by: |: )?([\w.]+(?:Error|Exception): .+)$", trace, re.M)
        cause = causes[-1] if causes else trace.strip().partition("\n")[0]
        raise EngineError(f"Spark could not run the job: {cause[:600]}") from error


def map_messages(frame: DataFrame, function: Callable[[Batches], Iterable[Any]]) -> DataFrame:
    """A frame of the (key, value) messages that `function` makes of each task's batches."""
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
    with plain_errors():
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
    cleanup.callback(frame.unpersist)
    return True
