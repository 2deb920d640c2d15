"""Turning Spark's traces into errors that name their cause."""

import contextlib
import re
from collections.abc import Iterator

from pyspark.errors import PySparkException

from shardfit import errors
from shardfit.data.location import Location, ReadError
from shardfit.errors import EngineError, ShardfitError

SPARK_ERRORS: tuple[type[Exception], ...] = (PySparkException,)
with contextlib.suppress(ModuleNotFoundError):  # pyspark-client has no JVM, and so no py4j.
    from py4j.protocol import Py4JError

    SPARK_ERRORS += (Py4JError,)

_OWN_ERRORS = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (*vars(errors).values(), ReadError)
    if isinstance(kind, type) and issubclass(kind, ShardfitError)
}

_MISSING_MODULE = re.compile(r"No module named '(\w+)|(\w+) >= [\d.]+ must be installed")
_RAISED_IN_SQL = re.compile(r"shardfit: (`.*?)(?: SQLSTATE: \w+)?$", re.MULTILINE)
_FILE = re.compile(r"(?:error while reading file|read footer for file:) (\S+?)\.\s")
_PYTHON_CAUSE = re.compile(r'^ +File ".*\n(?: .*\n)*([A-Za-z_][\w.]*(?:: .*)?)$', re.MULTILINE)
_JAVA_CAUSE = re.compile(r"^(?:Caused by: |: )?([\w.$]+(?:Error|Exception): .+)$", re.MULTILINE)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except SPARK_ERRORS as error:
        raise _explained(error) from None


@contextlib.contextmanager
def as_os_errors() -> Iterator[None]:
    try:
        yield
    except SPARK_ERRORS as error:
        raise OSError(cause_of(error)) from None


def cause_of(error: Exception) -> str:
    """The line that matters: a worker's Python exception, or else the innermost Java one."""
    trace = str(error).partition("JVM stacktrace:")[0]
    causes = _PYTHON_CAUSE.findall(trace) or _JAVA_CAUSE.findall(trace)
    return str(causes[-1] if causes else trace.strip().partition("\n")[0])[:600]


def _explained(error: Exception) -> ShardfitError:
    if missing := _MISSING_MODULE.search(str(error)):
        return EngineError(
            f"A Spark worker's Python has no module `{missing[1] or missing[2].lower()}`. Install "
            "it on every worker, or point PYSPARK_PYTHON at an environment that has it."
        )
    if raised := _RAISED_IN_SQL.search(str(error)):
        return errors.DataError(raised[1])
    cause = cause_of(error)
    name, _, message = cause.partition(": ")
    if own := _OWN_ERRORS.get(name):
        return own(message)
    if file := _FILE.search(str(error)):
        return EngineError(f"Spark could not read {Location(file[1])}: {cause}")
    return EngineError(f"Spark could not run the job: {cause}")
