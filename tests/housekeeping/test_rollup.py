import random

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from gpulens_core.store.read import read
from gpulens_pipeline.housekeeping import rollup
from support.results import at, features
from support.tidying import DAY, HOUR, put, tidy

# Written apart from the rollup's own arithmetic.
EXPECTED = """
SELECT date_trunc('hour', ts) AS ts, gpu, run_id, sum(sampled_s) AS sampled_s,
    weighted_avg(power_w, sampled_s) AS power_w, weighted_avg(sm_active_pct, sampled_s) AS sm_active_pct,
    sum(sampled_s) FILTER (power_w IS NOT NULL) AS power_sampled_s,
    sum(energy_used_j) AS energy_used_j, max(memory_used_bytes) AS memory_used_bytes
FROM every WHERE gpu IS NOT NULL GROUP BY ALL
"""


def hours(store, *columns):
    return read(store, "gpu_hourly").sort("ts").select(columns).rows()


@pytest.mark.parametrize("seed", range(2))
def test_the_hours_equal_those_of_all_features_however_late_they_came(store, seed, monkeypatch):
    monkeypatch.setattr(rollup, "_FOLD_BYTES", 1)
    dice, frames = random.Random(seed), []

    def draw(*values):
        return dice.choices(values, k=12)

    for step in range(6):
        rows = features(
            draw(0, 10, 3590, 3600, 7000, -DAY),
            run_id=draw("a", "b", None),
            sampled_s=draw(1.0, 2.5, 10.0),
            power_w=draw(None, 100.0, 333.0),
            energy_used_j=draw(None, None, 70.0),
            memory_used_bytes=draw(None, 5, 2**40),
        ).with_columns(gpu=pl.Series(draw(0, 1, None), dtype=pl.Int32))
        frames.append(rows)
        put(store, stored=step * DAY, features=rows)
        if dice.random() < 0.7:
            tidy(store, at=step * DAY + HOUR, grace_s=dice.choice([0, HOUR]), keep={"features": 1})
    tidy(store, at=20 * DAY)
    tidy(store, at=20 * DAY, keep={"features": 1})
    assert store.files("features") == []
    with duckdb.connect() as connection:
        connection.register("every", pl.concat(frames).to_arrow())
        expected = pl.DataFrame(connection.sql("SET TimeZone = 'UTC';" + EXPECTED).to_arrow_table())
    assert_frame_equal(read(store, "gpu_hourly").select(expected.columns), expected, check_row_order=False)


def test_features_outlive_their_retention_until_they_are_rolled_up(store):
    put(store, features=features([0], sampled_s=10.0))
    tidy(store, at=9 * DAY, grace_s=HOUR)
    put(store, features=features([10], sampled_s=5.0))
    # The rollup's file is still on its way, and cannot be replaced yet.
    tidy(store, at=9 * DAY, grace_s=HOUR, keep={"features": 1})
    assert read(store, "features")["ts"].to_list() == [at(10)]
    for _ in range(2):
        tidy(store, at=9 * DAY, keep={"features": 1})
    assert (store.files("features"), hours(store, "sampled_s")) == ([], [(15,)])


def test_the_rollup_goes_only_after_its_features(store):
    put(store, features=features([0], sampled_s=10.0))
    for _ in range(2):
        report = tidy(store, at=9 * DAY, keep={"gpu_hourly": 1})
    assert (report.lines(), hours(store, "sampled_s")) == ([], [(10,)])
    for _ in range(2):
        tidy(store, at=9 * DAY, keep={"gpu_hourly": 1, "features": 1})
    assert hours(store, "sampled_s") == []


def test_a_damaged_rollup_keeps_its_features_and_is_made_anew_once_deleted(store):
    put(store, features=features([0], sampled_s=10.0))
    tidy(store)
    (damaged,) = store.files("gpu_hourly")
    damaged.write_bytes(b"")
    put(store, features=features([10], sampled_s=5.0))
    assert tidy(store, at=9 * DAY, keep={"features": 1}).damaged == [str(damaged)]
    damaged.unlink()
    tidy(store)
    assert hours(store, "sampled_s") == [(15,)]


def test_features_of_an_older_release_and_a_rollup_of_a_newer_one(store):
    put(store, features=features([0], sampled_s=10.0))
    (file,) = store.files("features")
    pl.read_parquet(file.read_bytes()).drop("sm_active_pct", "namespace").write_parquet(file)
    tidy(store)
    (file,) = store.files("gpu_hourly")
    pl.read_parquet(file.read_bytes()).with_columns(added=7).write_parquet(file)
    put(store, features=features([HOUR], sampled_s=5.0, sm_active_pct=50.0))
    tidy(store)
    rows = pl.read_parquet(store.files("gpu_hourly")[0]).select("sampled_s", "sm_active_pct", "added")
    assert rows.rows() == [(10, None, 7), (5, 50, None)]
