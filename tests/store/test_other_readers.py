"""The recipes in docs/store.md, run as they are printed."""

import re
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import polars as pl

from gpulens_core.store.commit import Import
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS

MANUAL = (Path(__file__).parents[2] / "docs/store.md").read_text()


def recipe(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def test_each_tool_reads_across_an_added_column(tmp_path, monkeypatch):
    store = Store.create(str(tmp_path))
    for day in (1, 2):
        with Import(store, str(day)) as run:
            run.add({"features": pl.DataFrame({"ts": [datetime(2026, 3, day, tzinfo=UTC)], "added": 7})})
        monkeypatch.setitem(SCHEMAS, "features", pl.Schema({**SCHEMAS["features"], "added": pl.Int64()}))
    results = {"STORE": str(tmp_path)}
    exec(recipe("python"), results)
    for tool in ("duckdb", "polars", "pandas"):
        assert pl.DataFrame(results[f"with_{tool}"]).sort("ts")["added"].to_list() == [None, 7]


def test_one_line_of_sql_gives_the_latest_revisions(tmp_path):
    rows = {"id": ["a", "a", "b"], "revision": [2, 1, 1], "start": datetime(2026, 3, 1, tzinfo=UTC)}
    with Import(Store.create(str(tmp_path)), "log") as run:
        run.add({"findings": pl.DataFrame(rows)})
    latest = duckdb.sql(recipe("sql").replace("STORE", str(tmp_path))).select("id, revision")
    assert sorted(latest.fetchall()) == [("a", 2), ("b", 1)]
