"""Stores that go through Spark, so that they use the cluster's file systems and credentials."""

import contextlib
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from typing import Any

from pyspark.sql import SparkSession

from shardfit.engines.spark.failures import SPARK_ERRORS, cause_of
from shardfit.engines.spark.paths import file_key, files_below, hadoop_path, literal, qualified
from shardfit.engines.spark.session import is_classic
from shardfit.engines.stores import ArrowStore, Store
from shardfit.errors import StorageError

_NO_CONNECTOR = re.compile(r"No FileSystem for scheme|Class [\w.]+ not found")
_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))


def spark_store(spark: SparkSession, folder: str) -> Store:
    try:
        with _as_os_errors():
            return _store(spark, folder)
    except OSError as error:
        if _NO_CONNECTOR.search(str(error)):  # pyarrow may have what Spark's jars lack.
            return ArrowStore(folder)
        raise StorageError(
            f"Spark cannot reach {folder}: {error}. Check the path and the cluster's access to it."
        ) from None


def _store(spark: SparkSession, folder: str) -> Store:
    place = qualified(spark, folder)
    is_relative = ":/" not in place and not os.path.isabs(place)
    classic = is_classic(spark)
    if is_relative and (not classic or spark.conf.get("spark.submit.deployMode", "") == "cluster"):
        raise StorageError(
            f"The relative path {folder} would be in the temporary folder of Spark's driver. Give "
            "an absolute path or a URI; a `file:` URI is on the machine where Python runs."
        )
    if classic:
        return HadoopStore(spark, place) if ":/" in place else ArrowStore(folder)
    store = ConnectStore(spark, place)
    store.exists("manifest.json")  # The only way to learn whether the server knows the scheme.
    return store


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except SPARK_ERRORS as error:
        raise OSError(cause_of(error)) from None


class HadoopStore(Store):
    def __init__(self, spark: SparkSession, folder: str) -> None:
        self.label, self._spark = folder, spark
        self._filesystem, _ = hadoop_path(spark, folder)

    def _path(self, name: str) -> Any:
        assert self._spark._jvm is not None
        return self._spark._jvm.org.apache.hadoop.fs.Path(posixpath.join(self.label, name))

    @_as_os_errors()
    def _files(self, name: str) -> list[str]:
        path = self._path(name)
        if not self._filesystem.exists(path):
            return []
        if self._filesystem.isFile(path):
            return [name]
        entries = self._filesystem.listStatus(path)
        return [f"{name}/{entry.getPath().getName()}" for entry in entries]

    @_as_os_errors()
    def _get(self, name: str) -> bytes:
        assert self._spark._jvm is not None
        with contextlib.closing(self._filesystem.open(self._path(name))) as stream:
            return bytes(self._spark._jvm.org.apache.commons.io.IOUtils.toByteArray(stream))

    @_as_os_errors()
    def _put(self, name: str, content: bytes) -> None:
        draft = self._path(posixpath.join(posixpath.dirname(name), f".{uuid.uuid4().hex}.tmp"))
        try:
            with contextlib.closing(self._filesystem.create(draft)) as stream:
                stream.write(bytearray(content))
            self._remove(name)
            if not self._filesystem.rename(draft, self._path(name)):
                raise OSError(f"{name} could not be put in place")
        finally:
            self._filesystem.delete(draft, False)

    @_as_os_errors()
    def _remove(self, name: str) -> None:
        self._filesystem.delete(self._path(name), True)


class ConnectStore(Store):
    """Spark's writers make only folders, so each file is a folder with one part."""

    def __init__(self, spark: SparkSession, folder: str) -> None:
        self.label, self._spark = folder, spark

    def _path(self, name: str) -> str:
        return posixpath.join(self.label, name)

    @_as_os_errors()
    def _files(self, name: str) -> list[str]:
        try:
            found = files_below(self._spark, literal(self._path(name)))
        except SPARK_ERRORS as error:
            if "PATH_NOT_FOUND" in str(error):
                return []
            raise
        parts = (file_key(uri).rpartition(f"/{name}")[2] for uri in found)
        return [name + part for part in parts]

    @_as_os_errors()
    def _get(self, name: str) -> bytes:
        reader = self._spark.read.format("binaryFile")
        rows = reader.load(literal(self._path(name))).select("content").collect()
        return b"".join(row[0] for row in rows)

    @_as_os_errors()
    def _put(self, name: str, content: bytes) -> None:
        # The text writer copies bytes as they are, and then a line's end: the last character.
        end = len(content.rstrip(_UTF8_CONTINUATIONS)) - 1
        rows = self._spark.createDataFrame([(content[:end],)] if content else [], "value binary")
        writer = rows.selectExpr("cast(value AS string)").coalesce(1).write.mode("overwrite")
        writer.text(self._path(name), compression="none", lineSep=content[end:].decode() or "\n")

    @_as_os_errors()
    def _remove(self, name: str) -> None:
        """There is no way to delete, but writing no partitions leaves an empty folder."""
        if self._files(name):
            nothing = self._spark.range(0).selectExpr("id", "'' AS value")
            writer = nothing.write.mode("overwrite").option("partitionOverwriteMode", "static")
            writer.partitionBy("id").text(self._path(name))
