"""Pressure on GPU and host memory."""

import polars as pl
import pytest

from support.traces import GIB, at, during, events, findings, kinds, t, trace


def gpu(seconds, used_gib, interval=1.0, **columns):
    card = {"gpu": 0, "utilization_pct": 95, "memory_total_bytes": 80 * GIB}
    return trace(seconds, interval, memory_used_bytes=used_gib * GIB, **card | columns)


@pytest.mark.parametrize("interval", [1, 10, 30])
def test_a_leak_is_announced_with_the_time_left(interval):
    (finding,) = findings(gpu_samples=gpu(600, 40 + t / 50, interval))
    assert (finding["kind"], finding["severity"], finding["end"]) == ("gpu_memory_pressure", "warning", None)
    assert finding["evidence"]["memory_exhaustion_s"] == pytest.approx(1400, rel=0.03)
    assert finding["start"] < at(240)


@pytest.mark.parametrize("utilization", [8, None])
def test_a_slow_leak_needs_no_sign_of_load(utilization):
    assert kinds(gpu_samples=gpu(600, 40 + t / 50, utilization_pct=utilization)) == [
        ("gpu_memory_pressure", "warning")
    ]


def test_a_fast_leak_on_a_nearly_empty_card_is_found():
    assert kinds(gpu_samples=gpu(180, 0.5 + t * 0.174)) == [("gpu_memory_pressure", "critical")]


@pytest.mark.parametrize("utilization", [20, None])
def test_weights_that_load_slowly_are_no_leak(utilization):
    assert findings(gpu_samples=gpu(900, 1 + (t / 5).clip(0, 66), utilization_pct=utilization)) == []


@pytest.mark.parametrize("epoch_s", [240, 600])
def test_a_leak_that_grows_once_an_epoch_is_found(epoch_s):
    assert kinds(gpu_samples=gpu(8.5 * epoch_s, 40 + t // epoch_s * 3)) == [
        ("gpu_memory_pressure", "warning")
    ]


def test_a_leak_and_the_death_it_ends_in_are_one_incident_of_that_job():
    owner = during(0, 1000, pl.lit("train"), None)
    (finding,) = findings(gpu_samples=gpu(2000, during(0, 1000, 40 + t / 25, 0), job=owner, run_id=owner))
    assert (finding["job"], finding["severity"]) == ("train", "critical")
    assert finding["summary"].startswith("GPU memory ran out")
    assert finding["start"] < at(700) < finding["end"]


@pytest.mark.parametrize("death_s", [303, 309, 310, 311])
def test_a_spike_to_the_limit_and_a_collapse_is_an_out_of_memory_error(death_s):
    used = during(0, death_s - 3, 70, during(0, death_s, 79.5, 0))
    assert kinds(gpu_samples=gpu(400, used)) == [("gpu_memory_pressure", "warning")]


@pytest.mark.parametrize(
    "used_gib",
    [
        pytest.param(during(0, 1500, 79, 0), id="a full pool that ends"),
        pytest.param(78 + t / 100_000, id="a pool that creeps"),
        pytest.param((t * 0.8).clip(0, 72), id="start-up"),
        pytest.param(72 - 30 * (-t / 60).exp(), id="a cache that settles"),
        pytest.param(
            50 + 3 * sum((t > s).cast(int) for s in (20, 35, 70, 130, 260, 500)), id="ever rarer steps"
        ),
        pytest.param(during(110, 125, 79.5, 0), id="a short job that takes the whole card"),
        pytest.param(40 + 30 * (t % 100) / 100, id="sawtooth"),
        pytest.param(20 + t / 1000, id="a leak with a day to go"),
    ],
)
def test_look_alikes_of_a_leak_raise_nothing(used_gib):
    assert findings(gpu_samples=gpu(1800, used_gib)) == []


def job(**columns):
    return {
        "gpu_samples": trace(600, gpu=0, utilization_pct=95, job="train", run_id="r"),
        "cgroup_samples": trace(600, run_id="r", memory_limit_bytes=64 * GIB, **columns),
    }


def test_page_cache_at_the_limit_is_no_pressure():
    assert findings(**job(memory_working_set_bytes=64 * GIB, memory_unreclaimable_bytes=10 * GIB)) == []


def test_a_job_near_its_limit_and_its_oom_kill_are_one_incident():
    tables = job(memory_unreclaimable_bytes=during(100, 300, 63 * GIB, GIB))
    (warned,) = findings(**tables)
    assert "98% of its memory limit" in warned["summary"]
    (killed,) = findings(**tables, events=events((300, "oom_kill", {"job": "train", "run_id": "r"})))
    assert (killed["id"], killed["kind"], killed["job"]) == (warned["id"], "host_memory_pressure", "train")
    assert "the kernel killed a process" in killed["summary"]


def test_a_node_without_gpus_can_stall_on_memory():
    host = trace(300, memory_pressure_pct=during(100, 200, 40, 0))
    assert kinds(host_samples=host) == [("host_memory_pressure", "warning")]
