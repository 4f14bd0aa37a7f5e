"""The ways that the manual reads a store, over a store with revisions and an added column."""

import duckdb
import pandas as pd
import polars as pl
import pytest

from gpulens_core.store.layout import Store
from support.manual import examples
from support.results import at, commit, features, finding, table

FEATURES = "gpulens-store/features/**/*.parquet"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = Store.create("gpulens-store")
    for second, watts in ((0, 100.0), (86_400, 300.0)):
        rows = features(
            [second], power_w=watts, clock_loss_pct=watts / 10, sampled_s=10.0, temperature_max_c=87.0
        )
        commit(store, features=rows)
    commit(store, findings=table("findings", [finding("over"), finding("open", lost_gpu_seconds=1800.0)]))
    commit(store, findings=table("findings", [finding("over", end=at(700), revision=2)]))
    return store


@pytest.fixture
def older_file(store):
    file = store.files("features")[0]
    pl.read_parquet(file).drop("power_w").write_parquet(file)


def test_the_sql(cli):
    assert [cli.json("query", sql) for sql in examples("reading-results.md", "sql")] == [
        [{"kind": "thermal_throttling", "findings": 2, "lost_gpu_hours": 0.5}],
        [{"node": "n1", "gpu": 0, "loss_pct": 20, "peak_c": 87}],
        [{"id": "open", "kind": "thermal_throttling", "node": "n1", "temperature_c": "87.04"}],
    ]


def test_the_python(older_file):
    names = {}
    exec(*examples("reading-results.md", "python"), names)
    power, still_open = names["power"], names["still_open"]
    assert power.sort("ts")["power_w"].to_list() == [None, 300]
    assert still_open["id"].to_list() == ["open"]


@pytest.mark.parametrize(
    "code", examples("data-science.md", "python")[:3], ids=["duckdb", "polars", "pandas"]
)
def test_the_set_ups_read_across_revisions_and_added_columns(older_file, code):
    for name in ("jobs", "events", "cgroup_samples"):
        commit(Store.open("gpulens-store"), **{name: table(name, [{"ts": at(0), "start": at(0)}])})
    names = {}
    exec(code, names)
    read = names.get("read") or names["db"].table
    rows, findings = (
        pl.DataFrame(each.collect() if isinstance(each, pl.LazyFrame) else each)
        for each in map(read, ("features", "findings"))
    )
    assert rows.sort("ts")["power_w"].to_list() == [None, 300]
    assert findings.sort("id").select("id", "end").rows() == [("open", None), ("over", at(700))]


def test_plain_reads_are_enough_for_one_release(store):
    assert pl.scan_parquet(FEATURES).collect()["power_w"].sum() == 400
    assert pd.read_parquet("gpulens-store/features")["power_w"].sum() == 400


def test_plain_reads_fail_across_an_added_column_as_the_page_says(older_file):
    with pytest.raises(pl.exceptions.PolarsError):
        pl.scan_parquet(FEATURES).collect()
    assert "power_w" not in duckdb.sql(f"FROM '{FEATURES}'").columns
    assert "power_w" not in pd.read_parquet("gpulens-store/features")
