"""GPUs that are held and not used, and GPUs that work only now and then."""

import random
from functools import cache

import polars as pl
import pytest

from support.many_nodes import findings_by_node, raised
from support.traces import GIB, at, during, findings, t, trace

JOB = {"job": "train", "run_id": "r"}


def card(busy, seconds=4000, interval=5, **columns):
    busy = pl.lit(busy) if isinstance(busy, bool) else busy
    usual = {"gpu": 0, "memory_used_bytes": 20 * GIB, "memory_total_bytes": 80 * GIB, "power_limit_w": 700}
    readings = {"utilization_pct": busy * 100, "power_w": 120 + busy * 450 + t % 7}
    return trace(seconds, interval, **usual | readings | columns)


def held_until(seconds):
    owner = during(0, seconds, pl.lit("train"), None)
    return {"job": owner, "run_id": owner, "memory_used_bytes": during(0, seconds, 20 * GIB, 0)}


IDLE = {
    "after a burst": card(t < 300, **JOB),
    "sampled slowly": card(t < 300, interval=60, **JOB),
    "with blips": card((t < 300) | (t % 400 > 390), **JOB),
    "with blips, sampled slowly": card((t < 300) | (t % 900 == 840), interval=60, **JOB),
    "in a log with no job": card(t < 300),
}
NOT_IDLE = {
    "for 25 minutes": card(~t.is_between(300, 1800), **JOB),
    "twice for 25 minutes": card(t.is_between(1500, 1600) | (t > 3100), **JOB),
    "a desktop": card(False, memory_used_bytes=0.6 * GIB),
    "memory held by no compute program": card(False, process_count=0),
    "counters stuck at 0 under load": card(True, utilization_pct=None, engine_active_pct=0, **JOB),
    "a second counter that shows work": card(False, sm_active_pct=20, **JOB),
    "a MIG slice with no activity counter": card(False, parent_uuid="GPU-1", **JOB),
    "a card that is split": card(False, mig_enabled=1),
    "no activity counter": card(False, utilization_pct=None, **JOB),
    "light work": card(False, utilization_pct=4, **JOB),
    "a little work every two minutes": card(t % 120 < 10, **JOB),
    "one short job after another": card(False, job="train", run_id=(t // 1200).cast(pl.String)),
}
OTHERS = {
    "resumes": card(~t.is_between(300, 2500), **JOB),
    "ends": card(t < 300, **held_until(2500)),
    "a server": card(t < 300, job="vllm", run_id="r"),
    "no power": card(t < 300, power_w=None, **JOB),
    "some GPUs": [card(gpu == 0, gpu=gpu, **JOB) for gpu in range(3)],
}


def requests(seed, per_s, seconds=2400):
    chance = random.Random(seed)
    return t.is_in([second for second in range(seconds) if chance.random() < per_s])


def bursty(busy, reads=None, **columns):
    tables = {"gpu_samples": card(busy, **{"seconds": 2400, "interval": 1} | JOB | columns)}
    if reads is not None:
        tables["cgroup_samples"] = trace(
            2400, columns.get("interval", 1), run_id="r", io_read_bytes_per_s=reads
        )
    return tables


POOL = {"memory_used_bytes": 73 * GIB}
STEPS = t % 7 < 1.5
STARVED = {
    "steps": bursty(STEPS),
    "steps in a pool": bursty(STEPS, **POOL),
    "steps in a pool, from page cache": bursty(STEPS, reads=0, **POOL),
    "uneven steps that read": bursty(requests(0, 0.15), reads=5e7, **POOL),
    "steps with long pauses": bursty(STEPS & ~t.is_between(600, 1700)),
    "a loader that slows, sampled slowly": bursty((t < 600) | requests(1, 0.3), reads=5e7, interval=30),
}
NOT_STARVED = {
    f"{name}, {per_s} a second": bursty(requests(seed, per_s), **more)
    for seed, per_s in enumerate((0.05, 0.1, 0.25))
    for name, more in {
        "requests": {},
        "requests to a pool": POOL,
        "cells of a notebook": {"reads": 0},
        "requests, sampled slowly": {"reads": 0, "interval": 10, **POOL},
    }.items()
} | {"checkpoints, sampled slowly": bursty(t % 600 > 120, reads=5e7, interval=30)}


@cache
def found():
    idle = {name: {"gpu_samples": rows} for name, rows in (IDLE | NOT_IDLE | OTHERS).items()}
    late = {"late": bursty((t % 600 > 40) & ((t < 1000) | STEPS))}
    return findings_by_node(idle | STARVED | NOT_STARVED | late)


@pytest.mark.parametrize("name", IDLE)
def test_an_idle_allocation_starts_with_the_idleness_and_costs_all_of_it(name):
    (finding,) = found()[name]
    assert (finding["kind"], finding["severity"], finding["end"]) == ("idle_allocation", "warning", None)
    assert finding["start"] == at(300)
    assert at(2040) <= finding["detected"] <= at(2300)
    assert finding["lost_gpu_seconds"] == pytest.approx(3700, rel=0.07)


def test_look_alikes_of_idleness_are_not_idle():
    assert [name for name in NOT_IDLE if any(f["kind"] == "idle_allocation" for f in found()[name])] == []


@pytest.mark.parametrize("name", ["resumes", "ends"])
def test_idleness_is_over_with_work_or_with_the_job(name):
    (finding,) = found()[name]
    assert at(2500) <= finding["end"] <= at(2570)


@pytest.mark.parametrize(
    ("name", "why"), [("a server", "without requests"), ("no power", "no power reading")]
)
def test_idleness_that_is_meant_or_unconfirmed_is_only_a_note(name, why):
    (finding,) = found()[name]
    assert finding["severity"] == "info"
    assert why in finding["summary"]


def test_gpus_that_idle_beside_working_ones_say_so():
    (finding,) = found()["some GPUs"]
    assert finding["gpus"] == [1, 2]
    assert "while 1 other GPU of the job works" in finding["summary"]


@pytest.mark.parametrize(("busy", "kind"), [(False, "idle_allocation"), (STEPS, "gpu_starvation")])
def test_a_run_has_one_finding_for_all_its_nodes(busy, kind):
    (finding,) = findings(gpu_samples=[card(busy, 2000, 1, node=node, **JOB) for node in ("a", "b")])
    assert (finding["kind"], finding["nodes"]) == (kind, ["a", "b"])


@pytest.mark.parametrize("name", STARVED)
def test_batch_work_that_waits_is_starved(name):
    assert raised(found()[name]) == [("gpu_starvation", "warning")]


def test_requests_and_pauses_are_no_starvation():
    assert [name for name in NOT_STARVED if raised(found()[name])] == []


def test_starvation_starts_with_its_first_bursts_and_not_with_an_earlier_checkpoint():
    (finding,) = found()["late"]
    assert at(1000) <= finding["start"] <= at(1040)
