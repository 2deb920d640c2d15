"""Reading a classic session's physical plan, in which Spark has resolved and typed everything.

This is not a public interface of Spark, so all that is unexpected leaves the plan to Spark.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from shardfit.data.query.computation import Computation, UnprovedError, joined
from shardfit.data.query.selection import Selection
from shardfit.engines.spark.plans.plan import (
    ParquetPlan,
    arrow_type,
    literal,
    operation,
    unproved,
)

Node = dict[str, Any]  # As JSON. A tree is a list of them, each before its children.
Known = dict[int, Callable[[], Computation]]  # By the id that Spark gives each column.

_SOURCES = "org.apache.spark.sql.execution.datasources."
_INDEXES = {_SOURCES + "InMemoryFileIndex", _SOURCES + "CatalogFileIndex"}
_INDEXES |= {
    f"org.apache.spark.sql.execution.streaming.{p}MetadataLogFileIndex" for p in ("", "runtime.")
}
# These add table formats, and no rules of access.
_FORMAT_PLUGINS = ("io.delta.", "org.apache.spark.sql.delta.", "org.apache.iceberg.")
_FILE = re.compile(r"path=(.*); isDirectory=false; length=(\d+);.*modification_time=(\d+)", re.S)
_NOW = re.compile(r"expressions\.(Cur|Now|LocalTimestamp)")
_STEPS = {
    "LocalTableScan": "rows from the driver's memory",
    "RDDScan": "rows from an RDD or from the driver's memory",
    "ShuffleExchange": "a repartition",
    "InMemoryTableScan": "a cache that may differ from its files",
    "BatchScan": "a source other than plain Parquet files",
    "RowDataSourceScan": "a source other than plain Parquet files",
}


def classic_plan(frame: DataFrame, columns: Sequence[str]) -> ParquetPlan:
    # Spark then leaves out whatever only the other columns need. It ignores their case.
    used = {name.casefold() for name in columns}
    names = [name for name in frame.columns if name.casefold() in used]
    if others := [name for name in frame.columns if name.casefold() not in used]:
        frame = frame.drop(*others)
    steps = [_physical(frame)]
    while (name := steps[-1].nodeName()) in ("Project", "Filter"):
        steps.append(steps[-1].child())
    scan = steps.pop()
    if scan.getClass().getName() != "org.apache.spark.sql.execution.FileSourceScanExec":
        name = scan.getClass().getSimpleName().removesuffix("Exec")
        raise unproved(_STEPS.get(name, f"the step {name}"))
    _require_plain_parquet(frame, scan)

    outputs, conditions = _printed(scan.output()), []
    fields = json.loads(scan.schema().json())["fields"]
    known: Known = {_id(text): _stored(field) for text, field in zip(outputs, fields, strict=True)}
    for step in reversed(steps):
        if step.nodeName() == "Filter":
            conditions.append(_computed(step.condition(), known))
            continue
        given, outputs, inputs = set(outputs), _printed(step.projectList()), dict(known)
        for at, text in enumerate(outputs):
            if text not in given:
                known[_id(text)] = _given(_computed(step.projectList().apply(at), inputs))
        outputs = _printed(step.output())
    by_name = dict(zip(names, outputs, strict=True))
    selection = Selection(
        {name: known[_id(by_name[name])]() for name in columns},
        joined("And", conditions) if conditions else None,
    )
    return _listed(scan, selection)


def _physical(frame: DataFrame) -> Any:
    query, state = frame._jdf.queryExecution(), frame.sparkSession._jsparkSession.sessionState()
    plan = query.sparkPlan()
    if (leaf := plan.collectLeaves().head()).getClass().getSimpleName() != "InMemoryTableScanExec":
        return plan
    if frame.sparkSession.version < "4":  # Its cache does not say what it was made from.
        return plan
    # Spark also lends a cache to a later read of the same path, which may have found more files.
    java, cached = frame.sparkSession._jvm, leaf.relation().cacheBuilder().logicalPlan()
    if (index := _file_index(java, cached)) is None or index != _file_index(java, query.analyzed()):
        return plan
    # A cache holds what its files do, so plan without it. That uses this thread's settings.
    settings = getattr(java, "org.apache.spark.sql.internal.SQLConf").get()
    if not settings.equals(state.conf()) or _NOW.search(query.analyzed().toJSON()):
        return plan
    return state.planner().plan(state.optimizer().execute(query.analyzed().clone())).next()


def _file_index(java: Any, plan: Any) -> int | None:
    """Tells apart the listings that readers have made. A catalog's may change at any time."""
    leaf = plan.collectLeaves().head()
    if leaf.nodeName() != "LogicalRelation" or leaf.catalogTable().isDefined():
        return None
    return int(java.System.identityHashCode(leaf.relation().location()))


def _require_plain_parquet(frame: DataFrame, scan: Any) -> None:
    relation, setting = scan.relation(), frame.sparkSession.conf.get
    if (
        relation.fileFormat().getClass().getName() != _SOURCES + "parquet.ParquetFileFormat"
        or relation.location().getClass().getName() not in _INDEXES
    ):
        raise unproved(_STEPS["BatchScan"])
    filters = _items(scan.partitionFilters())
    if any(re.search("Subquery|DynamicPruning", each.toJSON()) for each in filters):
        raise unproved("a subquery")
    plugins = [setting(f"spark.sql.{name}", "") for name in ("extensions", "catalog.spark_catalog")]
    names = (name.strip() for name in ",".join(filter(None, plugins)).split(","))
    may_govern = "DATABRICKS_RUNTIME_VERSION" in os.environ or any(
        name not in ("", "builtin") and not name.startswith(_FORMAT_PLUGINS) for name in names
    )
    if may_govern and re.search(
        r'"catalogTable":|"isTempView":false', frame._jdf.queryExecution().analyzed().toJSON()
    ):
        raise UnprovedError(
            "The table's catalog may filter rows or mask columns, so Spark reads it. "
            "`shardfit.prepare` does that once for many fits."
        )


def _printed(expressions: Any) -> list[str]:
    """In one call. The whole plan as JSON would be slower, since long replies stall for 40 ms."""
    texts = expressions.mkString("\0").split("\0") if (count := expressions.size()) else []
    if len(texts) != count:
        raise unproved("a name or a text with a NUL character")
    return texts


def _id(text: str) -> int:
    """Of a column that prints as `name#id`, with an `L` if it is a long."""
    return int(text.rpartition("#")[2].removesuffix("L"))


def _computed(expression: Any, known: Known) -> Computation:
    return _translated(iter(json.loads(expression.toJSON())), lambda: expression, known)


def _given(node: Computation) -> Callable[[], Computation]:
    return lambda: node


def _child(items: Callable[[], Any], at: int) -> Callable[[], Any]:
    """Calls into the JVM are slow, so a Java object is fetched only for what the JSON lacks."""
    return lambda: items().apply(at)


def _stored(node: Node) -> Callable[[], Computation]:
    """A scan also gives columns that nothing uses, of any type."""

    def column() -> Computation:
        if re.search("EXISTS_DEFAULT|metadata_col|__COLLATIONS", json.dumps(node["metadata"])):
            raise unproved(f"the column `{node['name']}`, with a default or a special meaning")
        return Computation("Column", arrow_type(node["type"]), value=node["name"])

    return column


def _translated(nodes: Iterator[Node], fetch: Callable[[], Any], known: Known) -> Computation:
    node = next(nodes)
    function = node["class"].removeprefix("org.apache.spark.sql.catalyst.expressions.")
    if function == "AttributeReference":
        return known[int(node["exprId"]["id"])]()
    if function == "Alias":
        return _translated(nodes, lambda: fetch().child(), known)
    java = fetch()
    places = range(node["num-children"])
    arguments = [_translated(nodes, _child(java.children, at), known) for at in places]
    kind = arrow_type(json.loads(java.dataType().json()))
    if function == "Literal":
        return literal(_python(java.value(), kind), kind)
    if function in ("In", "InSet"):
        return operation("In", kind, arguments[:1], _members(java, arguments))
    if function in ("If", "CaseWhen"):
        default = [] if len(arguments) % 2 else [literal(None, kind)]
        return operation("CaseWhen", kind, arguments + default)
    if function in ("Divide", "Remainder") and java.evalMode().toString() != "ANSI":
        function = "Try" + function
    return operation(function, kind, arguments, node.get("n"))


def _members(java: Any, arguments: list[Computation]) -> pa.Array:
    kind, listed = arguments[0].type, arguments[1:]
    if any(each.function != "Literal" for each in listed):
        raise unproved("a list of columns after IN")
    values = [each.value.as_py() for each in listed]
    if not listed:
        values = [_python(value, kind) for value in _items(java.hset())]
    # In a long list, some versions of Spark tell -0.0 from 0.0.
    if not values or (not listed and pa.types.is_floating(kind) and 0 in values):
        raise unproved("this list after IN")
    return (
        pa.concat_arrays([pa.repeat(each.value, 1) for each in listed])
        if listed
        else pa.array(values, kind)
    )


def _items(collection: Any) -> Iterator[Any]:
    items = collection.iterator()
    while items.hasNext():
        yield items.next()


def _python(value: Any, kind: pa.DataType) -> Any:
    """Of a value as Catalyst holds it: dates are days, and timestamps microseconds."""
    if value is None or not (kind == pa.string() or pa.types.is_decimal(kind)):
        return value
    if "\ufffd" in (text := value.toString()):
        raise unproved("text that is not UTF-8")
    return text if kind == pa.string() else Decimal(text)


def _listed(scan: Any, selection: Selection) -> ParquetPlan:
    """Spark itself prunes the folders and types their values, under any filter and settings."""
    relation = scan.relation()
    keys = json.loads(relation.partitionSchema().json())["fields"]
    types = [relation.partitionSchema().apply(at).dataType() for at in range(len(keys))]
    used = {at: arrow_type(k["type"]) for at, k in enumerate(keys) if k["name"] in selection.inputs}
    listed, values = {}, {}
    for folder in _items(
        relation.location().listFiles(scan.partitionFilters(), scan.dataFilters())
    ):
        own = {at: _python(folder.values().get(at, types[at]), kind) for at, kind in used.items()}
        for text in filter(None, folder.files().mkString("\0").split("\0")):
            if not (status := _FILE.search(text)):
                raise unproved("files that Spark describes in a new way")
            path = re.sub("^file:/+", "/", status[1])
            if path in listed:
                raise unproved("the same file twice")
            listed[path], values[path] = (int(status[2]), int(status[3]) // 1000), own
    files = sorted(listed)
    by_file = {
        keys[at]["name"]: pa.array([values[file][at] for file in files], kind)
        for at, kind in used.items()
    }
    options = {pair._1().lower(): pair._2() for pair in _items(relation.options())}
    return ParquetPlan(files, by_file, selection, options, listed)
