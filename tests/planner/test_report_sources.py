"""A report is the same however far the rollup has got."""

import random

import polars as pl
import pytest

from gpulens_core.store.layout import Store
from gpulens_planner.report.period import Period
from gpulens_planner.report.reading import read_report
from gpulens_planner.report.totals import PARTS, Prices, overall
from support.job_history import HOUR, jobs_of, watched
from support.results import at, features
from support.tidying import put, tidy

FIGURES = [*(f"{part}_gpu_h" for part in PARTS), "energy_kwh"]
FIRST_S, WINDOW_S, COMMIT_S = 9 * HOUR, 300, 2700  # from three hours before midnight


@pytest.mark.parametrize("seed", range(4))
def test_the_rollup_changes_no_total(tmp_path, seed):
    chance = random.Random(seed)
    plain, tidied = stores = [Store.create(str(tmp_path / name)) for name in ("plain", "tidied")]
    commits = [(gpu, number) for number in range(8) for gpu in (0, 1)]
    commits.append(commits.pop(chance.randrange(8)))  # it comes late
    tidy_after = chance.sample(range(4, len(commits)), 2)
    for turn, (gpu, number) in enumerate(commits):
        seconds = range(FIRST_S + number * COMMIT_S, FIRST_S + (number + 1) * COMMIT_S, WINDOW_S)
        busy = [float(chance.randrange(100)) for _ in seconds]
        rows = features(seconds, gpu=gpu, run_id="r", sampled_s=WINDOW_S, utilization_pct=busy).with_columns(
            wait_pct=100 - pl.col("utilization_pct"), energy_used_j=1000 * pl.col("utilization_pct")
        )
        for store in stores:
            put(store, f"samples-a-{gpu}", features=rows)
        if turn in tidy_after:
            assert tidy(tidied, at=2 * HOUR).problems == []
    assert tidied.files("gpu_hourly")

    jobs = jobs_of(watched(FIRST_S, run_id="r", gpus=2, end=None, state="running"))
    for first_s, last_s in [(0, 24 * HOUR), *([chance.randrange(3 * HOUR), 7 * HOUR - n] for n in (0, 5000))]:
        period = Period(at(FIRST_S + first_s), at(FIRST_S + last_s))
        expected, got = (
            overall(read_report(store, period, jobs).accounts, "user", Prices()).select(FIGURES).row(0)
            for store in (plain, tidied)
        )
        assert got == pytest.approx(expected)
        assert expected[-1] > 0


def test_an_unfinished_run_that_began_within_its_last_hour_counts_to_its_last_sample(tmp_path):
    store, measured = Store.create(str(tmp_path)), {"sampled_s": 60, "utilization_pct": 90, "wait_pct": 10}
    put(store, "samples-a-0", features=features(range(2400, 3480, 60), run_id="r", **measured))
    tidy(store, at=2 * HOUR)
    put(store, "samples-a-1", features=features([3600], "other", **measured))
    jobs = jobs_of(watched(2400, 540, run_id="r", end=None, state="running"))
    total = overall(read_report(store, Period(at(0), at(2 * HOUR)), jobs).accounts, "user", Prices())
    assert total.select("allocated_gpu_h", "used_gpu_h").row(0) == pytest.approx((0.3, 0.27))
