"""A steady leak is announced five minutes before it kills, and what only looks like one is not."""

from datetime import timedelta
from functools import cache

import polars as pl
import pytest

from support.many_nodes import findings_by_node, raised
from support.traces import GIB, at, during, events, findings, noise, t, trace

ONSET_S = 407
JOB = {"job": "train", "run_id": "r"}


def gpu(seconds, used_pct, interval):
    card = {"gpu": 0, "utilization_pct": 95, "memory_total_bytes": 80 * GIB}
    return {"gpu_samples": trace(seconds, interval, memory_used_bytes=used_pct * 0.8 * GIB, **card)}


def cgroup(seconds, used_pct, interval, **more):
    memory = {"memory_limit_bytes": 100 * GIB, "memory_unreclaimable_bytes": used_pct * GIB}
    return {
        "gpu_samples": trace(seconds, interval, gpu=0, utilization_pct=95, **JOB),
        "cgroup_samples": trace(seconds, interval, run_id="r", **memory | more),
    }


def node(seconds, used_pct, interval):
    memory = {"memory_total_bytes": 100 * GIB, "memory_available_bytes": (100 - used_pct) * GIB}
    return {"host_samples": trace(seconds, interval, **memory)}


def unlimited_job(seconds, used_pct, interval):
    return node(seconds, used_pct, interval) | cgroup(
        seconds, used_pct - 9, interval, memory_limit_bytes=None
    )


def leak(life_s, start_pct=50, clock=t):
    return start_pct + (100 - start_pct) * ((clock - ONSET_S) / life_s).clip(0)


# The memory, its use, the sampling interval, and how long the leak takes to kill.
LEAKS = {
    f"{memory.__name__}, {life_s} s, every {interval} s": (memory, leak(life_s), interval, life_s)
    for memory in (gpu, cgroup, node, unlimited_job)
    for interval, life_s in ((1, 360), (10, 360), (30, 420), (1, 600), (10, 1500), (30, 600), (60, 900))
} | {
    "a nearly full card": (gpu, leak(400, 87), 1, 400),
    "below an earlier peak": (gpu, during(100, 130, 96, leak(900)), 1, 900),
    "fast, below an earlier peak": (gpu, during(100, 130, 96, leak(400)), 10, 400),
    "after a start-up that gave back": (cgroup, during(0, 90, t, leak(600, 30)), 1, 600),
    "in blocks": (cgroup, leak(480, clock=t // 30 * 30), 1, 480),
    "noisy": (cgroup, leak(1800) + noise(0.7), 10, 1800),
    "noisy and fast": (cgroup, leak(600) + noise(0.7), 10, 600),
    "from the job's start": (cgroup, 20 + 80 * t / (1500 + ONSET_S), 10, 1500),
}
LOOK_ALIKES = {
    f"{memory.__name__}, {name}, every {interval} s": memory(1800, used_pct, interval)
    for interval in (2, 10, 30, 60)
    for memory in (gpu, cgroup, node)
    for name, used_pct in {
        "settling in a minute": 90 - 40 * (-t / 60).exp(),
        "settling in five": 90 - 40 * (-t / 300).exp(),
        "settling later on": 88 - 30 * (-(t - ONSET_S).clip(0) / 150).exp(),
        "ever rarer steps": 60.0 + 4 * sum((t > s).cast(int) for s in (20, 35, 70, 130, 260, 500)),
        "one step": during(0, ONSET_S, 60.0, 68.0),
        "a buffer that is emptied": 50 + 35 * (t % 100) / 100,
        "noise": 88 + noise(2),
    }.items()
} | {
    "a data set that is cached": cgroup(1800, 10 + (t / 10).clip(0, 60), 1),
    "a job that starts on a node": node(1800, 10 + ((t - ONSET_S) / 3).clip(0, 35), 10),
    "a nearly full job that saves and exits": gpu(900, during(0, 595, 96, during(0, 600, 97.5, 0)), 1),
}


@cache
def found():
    leaks = {
        name: memory(ONSET_S + life_s, used_pct, interval)
        for name, (memory, used_pct, interval, life_s) in LEAKS.items()
    }
    return findings_by_node(leaks | LOOK_ALIKES)


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_announced_five_minutes_ahead(name):
    memory, _, _, life_s = LEAKS[name]
    (finding,) = found()[name]
    assert finding["kind"] == ("gpu_memory_pressure" if memory is gpu else "host_memory_pressure")
    assert finding["severity"] != "info"
    assert at(ONSET_S) < finding["detected"] <= at(ONSET_S + life_s) - timedelta(minutes=5)


def test_look_alikes_raise_nothing():
    assert {name: raised(found()[name]) for name in LOOK_ALIKES if raised(found()[name])} == {}


def test_a_leak_its_stall_and_its_kill_are_one_finding_for_all_of_the_jobs_nodes():
    tables = cgroup(1000, leak(600), 5, memory_pressure_pct=during(930, 1000, 50, 0))
    both = {name: [rows, rows.with_columns(node=pl.lit("n2"))] for name, rows in tables.items()}
    (finding,) = findings(**both, events=events((1000, "oom_kill", JOB)))
    assert (finding["kind"], finding["nodes"]) == ("host_memory_pressure", ["n1", "n2"])
    assert "the kernel killed a process" in finding["summary"]
    assert finding["start"] < at(700)


def test_a_host_leak_says_how_long_is_left():
    (finding,) = findings(**cgroup(ONSET_S + 600, leak(1500), 10))
    assert finding["evidence"]["memory_exhaustion_s"] == pytest.approx(900, rel=0.03)
    assert "grown by 2.0 GiB a minute" in finding["summary"]


def test_a_leak_that_paused_for_a_checkpoint_still_tells_all_of_its_time_but_one_that_sped_up_does_not():
    def growing_s(clock):
        (finding,) = findings(**gpu(ONSET_S + 1800, leak(2400, clock=clock), 10))
        return finding["evidence"]["growing_s"]

    paused = t - (t - ONSET_S - 1300).clip(0, 200)
    sped_up = ONSET_S + (t - ONSET_S) / 10 + 2 * (t - ONSET_S - 1500).clip(0)
    assert growing_s(paused) == pytest.approx(1800, abs=60)
    assert growing_s(sped_up) == pytest.approx(300, abs=60)
