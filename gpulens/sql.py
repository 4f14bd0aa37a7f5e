"""What `gpulens query` prints. DuckDB turns values into text and JSON, since it knows all its types."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from gpulens_core.errors import UserError
from gpulens_core.store.sql import as_user_errors, distinct, without_ending

_BATCH_ROWS = 2048


def run(connection: duckdb.DuckDBPyConnection, text: str) -> duckdb.DuckDBPyRelation | None:
    """The result of the last statement; None if that gives no rows."""
    text = without_ending(text)
    if not connection.extract_statements(text):
        raise UserError('The query is empty. Try: gpulens query "SHOW TABLES"')
    return connection.sql(text)


@contextmanager
def as_a_command() -> Iterator[None]:
    """DuckDB's errors become the user's, and Ctrl-C ends the process at once, which DuckDB may not."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with as_user_errors():
            yield
    finally:
        signal.signal(signal.SIGINT, handler)


def is_number(kind: DuckDBPyType) -> bool:
    return kind.id.endswith(("int", "integer")) or kind.id in ("float", "double", "decimal")


def text_rows(result: duckdb.DuckDBPyRelation) -> Iterator[list[str]]:
    # Ten digits hide the noise of floating-point sums; --json gives them all.
    casts = [
        "coalesce(printf('%.10g', {0}), 'NULL')" if kind.id == "double" else "coalesce({0}::VARCHAR, 'NULL')"
        for kind in result.types
    ]
    return map(list, _fetch(result, casts))


def json_rows(result: duckdb.DuckDBPyRelation) -> Iterator[dict[str, Any]]:
    """NaN and infinite numbers, which JSON lacks, become null."""
    names, kinds = distinct(result.columns), result.types
    decode = json.JSONDecoder(parse_float=Decimal, parse_constant=lambda _: None).decode
    for row in _fetch(result, ["coalesce(to_json({0})::VARCHAR, 'null')"] * len(names)):
        yield {name: _rfc3339(decode(text), kind) for name, text, kind in zip(names, row, kinds, strict=True)}


def _fetch(result: duckdb.DuckDBPyRelation, casts: list[str]) -> Iterator[tuple[str, ...]]:
    texts = result.project(", ".join(cast.format(f"#{n}") for n, cast in enumerate(casts, 1)))
    # Of a relation's readers only this one streams: `iter_rows` first gathers the whole result.
    for batch in texts.to_arrow_reader(_BATCH_ROWS):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _rfc3339(value: Any, kind: Any) -> Any:
    """The value with DuckDB's "2026-03-01 14:00:00+00" respelt, at any depth."""
    if isinstance(value, str) and kind.id.startswith("timestamp"):
        respelt = value.replace(" ", "T", 1)
        return respelt.removesuffix("+00") + "Z" if respelt.endswith("+00") else respelt
    if isinstance(value, list) and kind.id in ("list", "array"):
        return [_rfc3339(item, kind.children[0][1]) for item in value]
    if isinstance(value, dict) and kind.id == "struct":
        fields = dict(kind.children)
        return {
            name: _rfc3339(item, fields[name]) if name in fields else item for name, item in value.items()
        }
    if isinstance(value, dict) and kind.id == "map":
        return {name: _rfc3339(item, kind.children[1][1]) for name, item in value.items()}
    return value
