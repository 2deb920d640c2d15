"""Running work as a Spark job, and adding up what the tasks reply."""

import contextlib
import functools
import gc
import pickle
import sys
import warnings
import zipimport
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from shardfit.data.location import ReadError
from shardfit.data.small_reads import REMOTE_THREADS, delegating, stretches
from shardfit.engines.spark import wire
from shardfit.engines.spark.failures import SPARK_ERRORS, plain_errors
from shardfit.engines.spark.launch import PANDAS_WARNING
from shardfit.engines.spark.platform import platform_of
from shardfit.engines.spark.shipping import shipped
from shardfit.engines.spark.stopping import cancellable, quietly
from shardfit.engines.work import merge_into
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
        except ReadError:  # This one may pass, so Spark should repeat the task.
            raise
        except ShardfitError as error:
            outcome = error
        for _ in batches:  # Spark reuses a Python worker only if it read all its input.
            pass
        _settle_imports(len(sys.modules))
        yield wire.task_number() // _FAN_IN, outcome


@functools.cache
def _settle_imports(imports: int) -> None:
    """Spare later tasks the time that Spark spends on what a worker has imported.

    It sweeps the modules for garbage (30 ms), and older versions read each zip file's index anew
    for every package in it (100 ms). Python makes an importer again when it needs one.
    """
    gc.collect()
    gc.freeze()
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]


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
        while _crowd_the_driver(tasks, reply_bytes):
            tasks = -(-tasks // _FAN_IN)
            replies = map_messages(wire.shuffle(replies, tasks), _Reply(_add_received))
        rows = replies.collect()
    return _add(wire.assemble((row[0], row[3], row[4]) for row in rows))


def _crowd_the_driver(tasks: int, reply_bytes: int) -> bool:
    is_much = tasks > _FAN_IN or tasks * reply_bytes > _DRIVER_BYTES
    return reply_bytes > 0 and tasks > 1 and is_much


def run_numbered(
    spark: SparkSession, task: Callable[[Batches], Outcome], tasks: int, reply_bytes: int = 0
) -> dict[int, Any]:
    """`run_job` over `numbered` rows, without the cost of planning a query where Spark allows."""
    context = platform_of(spark).context
    if context is None or _crowd_the_driver(tasks, reply_bytes):
        return run_job(numbered(spark, tasks), task, tasks, reply_bytes)
    reply = shipped(functools.partial(_pickled_reply, task))
    with plain_errors(), cancellable(spark):
        replies = context.parallelize(range(tasks), tasks).mapPartitions(reply).collect()
    return _add(map(pickle.loads, replies))


def small_reads_in_tasks(spark: SparkSession) -> contextlib.AbstractContextManager[None]:
    return delegating(functools.partial(_map_stretches, spark))


def _map_stretches(
    spark: SparkSession, function: Callable[[Sequence[Any]], list[Any]], items: Sequence[Any]
) -> list[Any]:
    dealt = stretches(items, min(platform_of(spark).cores(), -(-len(items) // REMOTE_THREADS)))

    def task(ids: Batches) -> Outcome:
        return {at: function(dealt[at]) for batch in ids for at in batch["id"].to_pylist()}

    done = run_numbered(spark, task, len(dealt))
    return [result for at in range(len(dealt)) for result in done[at]]


def _pickled_reply(task: Callable[[Batches], Outcome], ids: Iterable[int]) -> Iterator[bytes]:
    """As bytes, which pass through any serializer that the context was given."""
    return map(pickle.dumps, _Reply(task)(iter([pa.RecordBatch.from_pydict({"id": list(ids)})])))


def numbered(spark: SparkSession, tasks: int) -> DataFrame:
    """One row for each task, whose `id` is the task's number."""
    return spark.range(0, tasks, 1, tasks)


def try_caching(frame: DataFrame, cleanup: contextlib.ExitStack) -> bool:
    """Some platforms refuse to cache; the frame is then computed anew for each job."""
    try:
        frame.persist()
    except SPARK_ERRORS:
        return False
    cleanup.callback(quietly, frame.unpersist)
    return True
