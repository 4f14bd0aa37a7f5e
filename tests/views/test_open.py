import subprocess
import sys

import polars as pl
import pytest

import gpulens
from gpulens_core.store.read import files_between, read
from gpulens_core.tables import SCHEMAS
from support.results import at, commit, features, finding, table


@pytest.mark.parametrize("name", SCHEMAS)
def test_an_empty_table_has_its_schema(store, name):
    frame = getattr(gpulens.open(store.root), name)
    assert isinstance(frame, pl.LazyFrame)
    assert frame.collect().schema == SCHEMAS[name]


def test_only_the_latest_revision_shows_even_under_a_filter(store):
    commit(store, findings=table("findings", [finding("a", revision=2, end=at(900)), finding("b")]))
    commit(store, findings=table("findings", [finding("a", revision=1)]))
    findings = gpulens.open(str(store.root)).findings
    assert sorted(findings.select("id", "revision").collect().rows()) == [("a", 2), ("b", 1)]
    assert findings.filter(pl.col("end").is_null()).collect()["id"].to_list() == ["b"]
    assert read(store, "findings", pl.col("end").is_null())["id"].to_list() == ["b"]


def test_each_use_sees_later_commits(store):
    tables = gpulens.open(store.root)
    commit(store, features=features([0]))
    before = tables.features
    commit(store, features=features([10]))
    assert (before.collect().height, tables.features.collect().height) == (1, 2)


def test_files_of_older_and_newer_releases_are_read_together(store, cli):
    for second in (0, 86_400):
        commit(store, features=features([second], power_w=300.0))
    older, newer = store.files("features")
    pl.read_parquet(older.read_bytes()).drop("power_w").write_parquet(older)
    pl.read_parquet(newer.read_bytes()).select(pl.lit(1).alias("added"), pl.all()).write_parquet(newer)

    rows = gpulens.open(store.root).features.collect()
    assert rows.schema == SCHEMAS["features"]
    assert rows["power_w"].to_list() == [None, 300]
    assert cli.json("query", "SELECT power_w FROM features ORDER BY ts") == [
        {"power_w": None},
        {"power_w": 300},
    ]
    assert cli.json("query", "SELECT count(*) AS n FROM features WHERE power_w IS NULL") == [{"n": 1}]


def test_a_commit_whose_writer_died_before_its_moves_is_read(store, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gpulens_core.store.lane.Staging.settle", lambda *_: None)
        commit(store, features=features([0]))
    monkeypatch.setattr("gpulens_core.store.layout._MOVE_WAIT_S", 0)
    assert not list(store.root.glob("features/*/*.parquet"))
    assert gpulens.open(store.root).features.collect().height == 1
    assert cli.json("query", "SELECT count(*) AS n FROM features") == [{"n": 1}]
    assert "Newest data: 2026-03-01 12:00:00" in cli("findings")


def test_other_days_files_are_left_out(store):
    commit(store, features=features([0, 86_400, 2 * 86_400]))
    files = store.files("features")
    assert files_between(files, at(86_400), at(86_401)) == files[1:2]
    assert files_between(files, at(86_400), None) == files[1:]


def test_a_folder_that_is_no_store_is_refused(tmp_path):
    with pytest.raises(gpulens.UserError, match="no gpulens store"):
        gpulens.open(tmp_path)


def test_importing_gpulens_loads_nothing_heavy():
    code = "import sys, gpulens.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "gpulens.commands.query" in loaded.split()
    assert not {"polars", "pyarrow", "numpy", "duckdb", "streamlit"} & set(loaded.split())
