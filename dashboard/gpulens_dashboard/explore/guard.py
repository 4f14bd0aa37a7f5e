"""What a visitor's SQL may do. DuckDB is sealed off from the machine, and the statement is checked too."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from gpulens_core.errors import UserError
from gpulens_core.store.sql import database
from gpulens_core.tables import SCHEMAS

MAX_SQL_CHARS = 10_000
_DUCKDB_MEMORY = "400MiB"  # under the process's limit, which Python and the Parquet reader share

_READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_TABLE_FUNCTIONS = {"generate_series", "json_each", "json_tree", "range", "unnest"}
# These read settings, the environment or the catalogue, write the log, or take SQL that would pass unchecked.
_REFUSED_FUNCTIONS = {
    "current_setting",
    "get_block_size",
    "getenv",
    "getvariable",
    "json_serialize_plan",
    "write_log",
}
_ONLY_SELECT = (
    "Only one SELECT, DESCRIBE or SUMMARIZE runs here, and a PIVOT needs its IN (...). "
    "`gpulens query` takes any SQL."
)

Node = dict[str, Any]


def sealed_database() -> duckdb.DuckDBPyConnection:
    """It can open no file, not even the store's: rows are handed to it."""
    connection = database(
        autoload_known_extensions=False,
        allow_persistent_secrets=False,
        http_proxy="",
        memory_limit=_DUCKDB_MEMORY,
        temp_directory="",
        threads=2,
    )
    connection.execute(
        "SET enable_external_access = false; SET disabled_filesystems = 'LocalFileSystem'; "
        "SET lock_configuration = true"
    )
    return connection


def tables_read(connection: duckdb.DuckDBPyConnection, sql: str) -> list[str]:
    """The store's tables that the SQL names. Raises UserError if it would do anything but read them."""
    nodes = list(_nodes(_parsed(connection, sql)))
    for node in nodes:
        _check(node)
    named = {_name(node) for node in nodes if node.get("type") == "BASE_TABLE"}
    own = {cte["key"].lower() for node in nodes for cte in node.get("cte_map", {}).get("map", [])}
    if own:  # outside its scope, such a name would lead to DuckDB's view
        views = connection.sql("SELECT view_name FROM duckdb_views() WHERE internal").fetchall()
        own = {name for name in own if "." not in name} - {name for (name,) in views}
    if others := named - own - SCHEMAS.keys():
        raise UserError(f"There is no table {min(others)!r} here. The tables are {', '.join(SCHEMAS)}.")
    return [table for table in SCHEMAS if table in named]


def _parsed(connection: duckdb.DuckDBPyConnection, sql: str) -> Node:
    """By DuckDB's own parser, which runs nothing."""
    if len(sql) > MAX_SQL_CHARS:
        raise UserError(f"The query is longer than {MAX_SQL_CHARS:,} characters.")
    ((text,),) = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    try:
        tree: Node = json.loads(text)
    except RecursionError:
        raise UserError("The query is nested too deeply.") from None
    if tree["error"] and tree["error_type"] == "parser":
        raise UserError(f"Parser Error: {tree['error_message']}{_place(sql, tree.get('position'))}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise UserError(_ONLY_SELECT)
    return tree


def _place(sql: str, position: str | None) -> str:
    """DuckDB counts bytes."""
    if position is None:
        return ""
    lines = sql.encode()[: int(position)].decode(errors="ignore").split("\n")
    return f" (line {len(lines)}, column {len(lines[-1]) + 1})"


def _nodes(tree: Node) -> Iterator[Node]:
    waiting: list[Any] = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item


def _check(node: Node) -> None:
    kind, function = str(node.get("type")), node.get("function_name", "").lower()
    # A SELECT may hold a COPY or a DELETE in its WITH.
    if kind.endswith("_NODE") and kind not in _READING_NODES:
        raise UserError(_ONLY_SELECT)
    if kind == "SHOW_REF" and not node.get("query") and _name(node) != '"tables"':
        raise UserError("Of SHOW, only SHOW TABLES runs here. DESCRIBE lists a table's columns.")
    if kind == "TABLE_FUNCTION":
        function = node["function"].get("function_name", "").lower()
        if function in _TABLE_FUNCTIONS:
            return
    if kind == "TABLE_FUNCTION" or function in _REFUSED_FUNCTIONS or function.startswith("pg_"):
        raise UserError(f"{function}() cannot be used here: SQL on this page reads only the store's tables.")


def _name(node: Node) -> str:
    return ".".join(node["qualified_name"].get("path", [])).lower()
