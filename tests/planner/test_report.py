"""Reports over small made-up stores."""

import random

import polars as pl
import pytest

from gpulens_core.store.layout import Store
from gpulens_planner.report.period import ALWAYS, Period
from gpulens_planner.report.reading import read_report
from gpulens_planner.report.totals import PARTS, Prices, by_group, overall
from support.job_history import GIB, HOUR, jobs_of, node, run, waiting, watched
from support.results import at, commit, features, finding, table

DAY = 24 * HOUR


def hours(first, last):
    return Period(at(first * HOUR), at(last * HOUR))


@pytest.fixture
def store(tmp_path):
    return Store.create(str(tmp_path / "store"))


def by_user(store, jobs, period=ALWAYS, prices=(None, None)):
    groups = by_group(read_report(store, period, jobs_of(*jobs)).accounts, "user", Prices(*prices))
    return {row["user"]: row for row in groups.to_dicts()}


def parts(row):
    return pytest.approx([row[f"{part}_gpu_h"] for part in PARTS], abs=1e-6)


def causes(row):
    return pytest.approx({each["kind"]: each["gpu_h"] for each in row["lost_by_cause"]})


def loss(name, kind, first_h, last_h, gpu_h, **fields):
    end = last_h and at(last_h * HOUR)
    return finding(
        name, kind=kind, start=at(first_h * HOUR), end=end, lost_gpu_seconds=gpu_h * HOUR, **fields
    )


def test_time_is_used_lost_idle_or_unmeasured(store):
    jobs = [
        watched(0, 10 * HOUR, utilization_pct=60, gpu_time_s=8 * HOUR, findings=["hot", "slow"]),
        run(0, 2 * HOUR, user="bob", gpus=4),
        run(0, user="cpu only", gpus=0),
        watched(0, 7 * HOUR, user="slice", gpu_model="NVIDIA A100-SXM4-80GB MIG 2g.20gb", utilization_pct=50),
        run(0, 10 * HOUR, user="suspended", gpu_allocated_s=HOUR),
        watched(0, user=None, utilization_pct=None),
    ]
    found = [loss("hot", "thermal_throttling", 0, 4, 1), loss("slow", "io_contention", 4, 8, 2)]
    commit(store, findings=table("findings", found))
    rows = by_user(store, jobs, prices=(2, 0.5))
    assert {user: parts(row) for user, row in rows.items()} == {
        "ada": [10, 3.8, 3, 1.2, 2],
        "bob": [8, 0, 0, 0, 8],
        "slice": [2, 1, 0, 1, 0],
        "suspended": [1, 0, 0, 0, 1],
        None: [1, 0, 0, 0, 1],
    }
    assert causes(rows["ada"]) == {"thermal_throttling": 1, "io_contention": 2}
    figures = ("energy_kwh", "gpu_cost", "lost_cost", "energy_cost")
    assert [rows["ada"][name] for name in figures] == [5, 20, 6, 2.5]
    assert [rows["bob"][name] for name in figures] == [None, 16, 0, None]


def test_a_run_that_was_imported_under_another_cluster_name_counts_once(store):
    jobs = [
        run(0, run_id="seen", cluster="slurm's name", imported=True, revision=2),
        watched(0, run_id="seen"),
        run(0, run_id="twice", user="bob", cluster="a", imported=True, revision=2) | {"end": None},
        run(0, 2 * HOUR, run_id="twice", user="bob", imported=True),
        *(watched(0, run_id="alike", user="eve", cluster=name) for name in "ab"),
    ]
    found = {
        user: (row["allocated_gpu_h"], row["unmeasured_gpu_h"]) for user, row in by_user(store, jobs).items()
    }
    assert found == {"ada": (1, 0), "bob": (2, 2), "eve": (2, 0)}


def test_a_shared_finding_is_counted_once_and_cut_to_the_period(store):
    jobs = [
        watched(0, 8 * HOUR, gpus=3, findings=["nfs"]),
        watched(0, 8 * HOUR, user="bob", findings=["nfs"]),
        watched(0, 8 * HOUR, user="old release", run_id="old") | {"run_s": None, "gpu_allocated_s": None},
    ]
    found = [loss("nfs", "io_contention", 2, 6, 8), loss("open", "hang", 4, None, 4, run_id="old")]
    commit(store, findings=table("findings", found))

    def lost(period):
        return {user: row["lost_gpu_h"] for user, row in by_user(store, jobs, period).items()}

    assert lost(ALWAYS) == {"ada": 6, "bob": 2, "old release": 4}
    assert lost(hours(5, 7)) == {"ada": 1.5, "bob": 0.5, "old release": 2}


def test_a_run_across_an_edge_is_read_from_what_samples_are_left(store):
    """It idles for a day, and then works for one."""
    job = watched(-DAY, 2 * DAY, run_id="r", utilization_pct=50, energy_j=400 * 2 * DAY)

    def first_hour():
        (row,) = by_user(store, [job], hours(0, 1)).values()
        return row["used_gpu_h"], row["energy_kwh"]

    assert first_hour() == pytest.approx((0.5, 0.4))
    hour = {"ts": at(0), "cluster": "lab", "run_id": "r", "sampled_s": HOUR, "utilization_sampled_s": HOUR}
    commit(
        store, gpu_hourly=table("gpu_hourly", [hour | {"utilization_pct": 99, "energy_used_j": 690 * HOUR}])
    )
    assert first_hour() == pytest.approx((0.99, 0.69))
    windows = features(
        range(-HOUR, 2 * HOUR, 600), run_id="r", sampled_s=600, wait_pct=0, energy_used_j=700 * 600
    )
    commit(store, features=windows)
    assert first_hour() == pytest.approx((1, 0.7))


def test_a_day_is_read_from_its_windows_or_its_hours_and_never_both(store):
    seconds = range(-2 * DAY, 4 * DAY, HOUR)
    hour = {"cluster": "lab", "run_id": "r", "sampled_s": HOUR, "utilization_sampled_s": HOUR}
    rolled_up = [
        hour | {"ts": at(second), "utilization_pct": 50, "energy_used_j": 3.6e6} for second in seconds
    ]
    windows = features(seconds, run_id="r", sampled_s=HOUR, wait_pct=50, energy_used_j=3.6e6)
    commit(store, features=windows, gpu_hourly=table("gpu_hourly", rolled_up))
    (row,) = by_user(store, [watched(-2 * DAY, 6 * DAY, run_id="r")], hours(-24.5, 72)).values()
    assert (parts(row), row["energy_kwh"]) == ([96.5, 48.25, 0, 48.25, 0], pytest.approx(96.5))


def test_an_unfinished_run_counts_as_far_as_it_is_known_to_have_got(store):
    unfinished = {"end": None, "state": "running"}
    commit(store, features=features(range(0, 2 * HOUR, 600), run_id="r", sampled_s=600, wait_pct=25))
    rows = by_user(store, [watched(0, run_id="r", **unfinished), run(0, user="bob", **unfinished)])
    assert (parts(rows["ada"]), parts(rows["bob"])) == ([2, 1.5, 0, 0.5, 0], [1, 0, 0, 0, 1])


def test_parts_add_up_and_so_do_periods(store):
    chance = random.Random(3)
    kinds = ("hang", "idle_allocation", "straggler", "io_contention")
    starts = [chance.uniform(0, 20) for _ in range(30)]
    found = [
        loss(f"f{n}", chance.choice(kinds), start, chance.choice([None, start + 3]), chance.uniform(0, 12))
        for n, start in enumerate(starts)
    ]
    commit(store, findings=table("findings", found))
    jobs = [
        chance.choice([run, watched, watched])(
            chance.randrange(20 * HOUR),
            chance.choice([0, 60, 5 * HOUR, 9 * HOUR]),
            user=f"u{n}",
            gpus=chance.choice([1, 8]),
            utilization_pct=chance.choice([None, 0, 40, 100]),
            findings=[f"f{number}" for number in chance.sample(range(30), 3)],
        )
        for n in range(80)
    ]
    whole, early, late = (by_user(store, jobs, period) for period in (ALWAYS, hours(0, 11), hours(11, 40)))
    for rows in (whole, early, late):
        for row in rows.values():
            allocated, *rest = (row[f"{part}_gpu_h"] for part in PARTS)
            assert min(rest) >= 0
            assert sum(rest) == pytest.approx(allocated)
            assert sum(each["gpu_h"] for each in row["lost_by_cause"]) == pytest.approx(row["lost_gpu_h"])

    def total(name, *reports):
        return sum(row[name] or 0 for rows in reports for row in rows.values())

    for name in ("allocated_gpu_h", "unmeasured_gpu_h", "energy_kwh"):
        assert total(name, early, late) == pytest.approx(total(name, whole))
    assert total("allocated_gpu_h", whole) == pytest.approx(
        sum(job["gpu_allocated_s"] for job in jobs) / HOUR
    )
    assert 20 < total("lost_gpu_h", whole) <= sum(each["lost_gpu_seconds"] for each in found) / HOUR


def test_waits_and_fairness_keep_simulated_jobs_apart(store):
    jobs = jobs_of(
        run(0, 3 * HOUR),
        run(HOUR, HOUR, user="bob", submitted=at(0)),
        waiting(HOUR, user="cy", gpus=2),
        waiting(0, user="long ago", imported=True),
        run(0, 9 * HOUR, cluster="sim", simulated=True),
    )
    accounts = read_report(store, ALWAYS, jobs).accounts
    rows = by_group(accounts, "user", Prices()).select("user", "share_pct", "waited_gpu_h", "wait_median_s")
    assert rows.rows() == [("ada", 75, 0, 0), ("bob", 25, 1, HOUR), ("cy", 0, 4, None), ("ada", 100, 0, 0)]
    real, simulated = overall(accounts, "user", Prices()).to_dicts()
    assert (real["allocated_gpu_h"], simulated["allocated_gpu_h"], simulated["share_fairness"]) == (
        4,
        9,
        None,
    )
    assert (real["share_fairness"], real["wait_fairness"]) == pytest.approx((16 / 30, 2.25 / 3.75))


def test_fragmentation_is_weighed_by_time_across_midnight_and_gaps(store):
    midnight = 12 * HOUR
    rows = [
        node(second, name, **fields)
        for second in range(midnight - HOUR - 300, midnight + 2 * HOUR, 600)
        for name, fields in {
            "empty": {},
            "drained": {"schedulable": False},
            "no cpus": {"gpus_allocated": 4, "cpus_allocated": 60},
            "no memory": {"gpus_allocated": 6, "memory_allocated_bytes": 500 * GIB},
            "one left": {"gpus_allocated": 7},
            "no gpus": {"gpus": 0},
        }.items()
    ]
    commit(store, nodes=table("nodes", [*rows, node(midnight - 600, "silent", schedulable=False)]))
    request = {"gpus": 4, "node_count": 2, "cpus": 16, "memory_requested_bytes": 64 * GIB}
    jobs = jobs_of(
        watched(midnight, **request),
        run(midnight + 3 * HOUR, **request | {"gpus": 16, "submitted": at(midnight + 2 * HOUR)}),
    )
    period = Period(at(midnight - HOUR), at(midnight + HOUR))

    def measured(jobs):
        rows = read_report(store, period, jobs).fragmentation.to_dicts()
        return {row["demand"]: {name: value for name, value in row.items() if value} for row in rows}

    assert measured(jobs) == {
        "typical": pytest.approx(
            {"cluster": "lab", "demand": "typical", "jobs": 1, "unit": "gpu_h", "capacity": 84, "free": 50}
            | {"unusable": 34, "unusable_pct": 3400 / 84, "drained": 20, "cpus": 8, "memory": 4}
            | {"too_few_gpus": 2}
        )
    }
    queue = jobs_of(waiting(0, gpu_model="h100"), waiting(0, gpus=8, reason="Dependency"))
    snapshot = measured(pl.concat([jobs, queue]))["waiting"]
    assert [snapshot[name] for name in ("jobs", "capacity", "drained", "model")] == [1, 40, 8, 15]
