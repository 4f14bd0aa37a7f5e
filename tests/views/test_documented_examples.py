"""The examples of docs/reading-results.md, over a store with revisions and an added column."""

import re
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pytest

from gpulens_core.store.layout import Store
from support.results import at, commit, features, finding, table

PAGE = (Path(__file__).parents[2] / "docs" / "reading-results.md").read_text(encoding="utf-8")
FEATURES = "gpulens-store/features/**/*.parquet"


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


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
    assert [cli.json("query", sql) for sql in examples("sql")] == [
        [{"kind": "thermal_throttling", "findings": 2, "lost_gpu_hours": 0.5}],
        [{"node": "n1", "gpu": 0, "loss_pct": 20, "peak_c": 87}],
        [{"id": "open", "kind": "thermal_throttling", "node": "n1", "temperature_c": "87.04"}],
    ]


@pytest.mark.parametrize("code", examples("python"), ids=["gpulens", "duckdb", "polars", "pandas"])
def test_the_python(older_file, code):
    names = {}
    exec(code, names)
    power, still_open = pl.DataFrame(names["power"]), pl.DataFrame(names["still_open"])
    assert power.sort("ts")["power_w"].to_list() == [None, 300]
    assert still_open["id"].to_list() == ["open"]


def test_plain_reads_are_enough_for_one_release(store):
    assert pl.scan_parquet(FEATURES).collect()["power_w"].sum() == 400
    assert pd.read_parquet("gpulens-store/features")["power_w"].sum() == 400


def test_plain_reads_fail_across_an_added_column_as_the_page_says(older_file):
    with pytest.raises(pl.exceptions.PolarsError):
        pl.scan_parquet(FEATURES).collect()
    assert "power_w" not in duckdb.sql(f"FROM '{FEATURES}'").columns
    assert "power_w" not in pd.read_parquet("gpulens-store/features")
