"""The report over time, held against the report of each of its steps."""

import random
from datetime import UTC

import pytest

from gpulens_core.store.layout import Store
from gpulens_planner.report.period import ALWAYS, Period
from gpulens_planner.report.reading import read_report
from gpulens_planner.report.totals import PARTS, Prices, overall
from gpulens_planner.report.trend import steps_of, trend
from support.job_history import HOUR, jobs_of, run, watched
from support.results import at, commit, features, finding, table

FIGURES = [*(f"{part}_gpu_h" for part in PARTS), "energy_kwh"]


@pytest.fixture
def store(tmp_path):
    return Store.create(str(tmp_path / "store"))


def over_time(store, jobs):
    period, accounts, _ = read_report(store, ALWAYS, jobs, for_trend=True)
    rows = trend(accounts, steps_of(period, UTC, hourly=accounts.stretches["hourly"].any()))
    return rows.filter(rows["allocated_gpu_h"] > 1e-6)


def totals(store, jobs, period=ALWAYS):
    return overall(read_report(store, period, jobs).accounts, "user", Prices()).select(FIGURES).row(0)


def minutes(first, last, wait_pct, watts):
    columns = {"sampled_s": 60, "wait_pct": wait_pct, "energy_used_j": 60 * watts}
    return features(range(60 * first, 60 * last, 60), run_id="r", **columns)


@pytest.mark.parametrize("ending", [{}, {"end": None, "state": "running"}])
def test_each_step_is_its_own_report_so_an_outage_is_a_gap(store, ending):
    """The agent comes after 20 minutes, and is gone again from the 50th to the 70th."""
    commit(store, features=minutes(20, 50, 80, 200))
    hot = finding("hot", start=at(80 * 60), end=at(90 * 60), lost_gpu_seconds=300)
    commit(store, features=minutes(70, 100, 0, 600), findings=table("findings", [hot]))
    profile = {"gpu_time_s": HOUR, "utilization_pct": 60, "energy_j": 400 * HOUR, "findings": ["hot"]}
    jobs = jobs_of(watched(0, 100 * 60, run_id="r", **profile | ending))
    rows = over_time(store, jobs)
    assert (rows.height, rows["energy_kwh"].null_count()) == (20, 8)
    for step in (0, 4, 10, 16, 19):
        since, until, *figures = rows.row(step)
        assert figures == pytest.approx(totals(store, jobs, Period(since, until)), abs=1e-6)


def test_what_is_read_by_the_hour_is_shown_by_the_hour(store):
    hour = {"cluster": "lab", "run_id": "r", "sampled_s": HOUR, "utilization_sampled_s": HOUR}
    rolled_up = [
        hour | {"ts": at(number * HOUR), "utilization_pct": busy, "energy_used_j": joules}
        for number, busy, joules in ((0, 10, 0.36e6), (2, 90, 1.8e6))
    ]
    commit(store, gpu_hourly=table("gpu_hourly", rolled_up))
    job = watched(0, 3 * HOUR, run_id="r", gpu_time_s=2 * HOUR, utilization_pct=50, energy_j=2.16e6)
    assert over_time(store, jobs_of(job)).select(FIGURES).rows() == [
        pytest.approx(row)
        for row in ((1, 0.1, 0, 0.9, 0, 0.1), (1, 0, 0, 0, 1, None), (1, 0.9, 0, 0.1, 0, 0.5))
    ]


def test_a_run_whose_samples_are_mostly_gone_is_spread_evenly(store):
    commit(store, features=minutes(110, 120, 0, 700))
    rows = over_time(store, jobs_of(watched(0, 2 * HOUR, run_id="r")))
    assert rows["used_gpu_h"].to_list() == pytest.approx([0.9 / 12] * 24)


def test_steps_add_up_to_the_totals_even_where_samples_and_findings_disagree(store):
    chance = random.Random(5)
    jobs, found = [run(0, 9 * HOUR)], []
    for number in range(30):
        start, length = chance.randrange(0, 6 * HOUR, 60), chance.choice([600, 2 * HOUR, 3 * HOUR])
        seconds = [second for second in range(start, start + length, 300) if chance.random() < 0.7] or [start]
        waits = [chance.choice([None, 0.0, 50.0, 100.0]) for _ in seconds]
        name, joules = f"job{number}", chance.choice([None, 9e4])
        commit(
            store,
            features=features(seconds, run_id=name, sampled_s=300, wait_pct=waits, energy_used_j=joules),
        )
        opened, kind = start + chance.randrange(length), chance.choice(["hang", "io_contention"])
        cost_s = chance.uniform(0, length)
        found.append(
            finding(name, kind=kind, start=at(opened), end=at(opened + 900), lost_gpu_seconds=cost_s)
        )
        measured = {"gpu_time_s": 300 * sum(wait is not None for wait in waits), "findings": [name]}
        jobs.append(watched(start, length, run_id=name, **measured | chance.choice([{}, {"end": None}])))
    commit(store, findings=table("findings", found))
    rows = over_time(store, jobs_of(*jobs)).select(FIGURES)
    assert rows.sum().row(0) == pytest.approx(totals(store, jobs_of(*jobs)))
    for allocated, *parts, _ in rows.rows():
        assert min(parts) >= 0
        assert sum(parts) == pytest.approx(allocated)
