"""The simulator on its own: its messages, and the symptoms that follow from each cause."""

import doctest
import functools
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core import findings, wire
from gpulens_core.errors import UserError
from gpulens_core.metrics import METRICS
from gpulens_core.metrics.clock_reasons import ClockReason
from gpulens_producers.simulator import Fault, Scenario, Simulator, simulator
from gpulens_producers.simulator.causes import CAUSES, KINDS
from support.simulated import table_of

BEFORE, DURING, AFTER = (pl.col("t").is_between(*span) for span in ((0, 295), (600, 895), (1100, 1200)))


class Struck:
    """One node with one fault, from 300 s to 900 s."""

    def __init__(self, cause: str, strength: float = 0.7, interval_s: float = 1.0) -> None:
        kind = next(each.kind for each in CAUSES if each.name == cause)
        fault = Fault(kind, cause, start_s=300, duration_s=600, strength=strength)
        self.simulator = Simulator(Scenario(gpus=8, faults=(fault,), interval_s=interval_s))
        self.messages = list(self.simulator.messages(1200))
        (self.truth,) = self.simulator.truth
        self.events = [event for message in self.messages for event in message.events]
        self.gpus = table_of(self.messages, "gpu_samples")
        self.gpu = self.gpus.filter(gpu=self.truth.gpus[0])
        self.host = table_of(self.messages, "host_samples")
        self.cgroups = table_of(self.messages, "cgroup_samples")
        self.job = self.cgroups.filter(run_id=self.truth.run_id)
        self.end_s = (self.truth.end - self.simulator.scenario.start).total_seconds()


struck = functools.cache(Struck)


def mean(frame: pl.DataFrame, column: str, when: pl.Expr) -> float:
    return frame.filter(when)[column].mean()


def flagged(frame: pl.DataFrame, reason: ClockReason, when: pl.Expr) -> float:
    return ((frame.filter(when)["clock_reasons"].cast(int) & int(reason)) > 0).mean()


def test_the_example_runs():
    assert doctest.testmod(simulator) == (0, 4)


def test_every_kind_of_finding_can_be_injected():
    assert KINDS == findings.KINDS


def test_a_scenario_gives_the_same_messages_however_it_is_played():
    scenario = Scenario(seed=3, gpus=20, faults=(Fault("io_contention", start_s=20),))
    in_parts = Simulator(scenario)
    whole = list(Simulator(scenario).messages(60))
    assert [*in_parts.messages(25), *in_parts.messages(35)] == whole
    assert (
        next(Simulator(replace(scenario, seed=4)).messages(5)).blocks[0].values != whole[0].blocks[0].values
    )


def test_clusters_share_no_gpu_and_no_run():
    first, second = (next(Simulator(Scenario(cluster=name)).messages(5)).blocks[0].subjects for name in "ab")
    for label in ("gpu_uuid", "run_id"):
        assert {getattr(each, label) for each in first}.isdisjoint(getattr(each, label) for each in second)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    seed=st.integers(0, 1000),
    gpus=st.integers(1, 40),
    interval_s=st.sampled_from([0.5, 1, 3, 10, 60]),
    cause=st.sampled_from(CAUSES),
    strength=st.sampled_from([0, 0.5, 1]),
)
def test_messages_are_valid_ordered_marked_and_in_range(seed, gpus, interval_s, cause, strength):
    fault = Fault(cause.kind, cause.name, start_s=60, duration_s=60, strength=strength)
    gpus += 8 * (Scenario.nodes_needed([fault]) - 1)
    playing = Simulator(Scenario(seed, gpus, (fault,), interval_s=interval_s))
    messages = [*playing.messages(180), *playing.closing_messages()]
    sequences = {}
    for message in messages:
        assert wire.decode(wire.encode(message)) == message
        assert message.simulated
        assert message.sequence == sequences.get(message.agent_run, 0) + 1
        sequences[message.agent_run] = message.sequence
    assert sum(message.closing for message in messages) == playing.scenario.nodes
    assert [truth.cause for truth in playing.truth] == [cause.name]
    for table, metrics in METRICS.items():
        rows = table_of(messages, table)
        for metric in (metric for metric in metrics if metric.name in rows):
            values = rows[metric.name].drop_nulls()
            assert values.is_between(*metric.range).all(), metric.name
            assert metric.type is float or (values == values.round()).all(), metric.name


def test_flags_and_psi_can_be_left_out():
    messages = list(Simulator(Scenario(clock_flags=False, psi=False)).messages(10))
    assert "clock_reasons" not in table_of(messages, "gpu_samples")
    for table in ("host_samples", "cgroup_samples"):
        assert table_of(messages, table).select(pl.col("^.*pressure.*$").count()).row(0).count(0) >= 3


def test_jobs_start_save_and_end():
    messages = list(Simulator(Scenario(gpus=8)).messages(3 * 3600))
    gpu = table_of(messages, "gpu_samples").filter(gpu=0)
    assert gpu["run_id"].drop_nulls().n_unique() >= 3
    assert gpu.filter(pl.col("job").is_null())["utilization_pct"].max() == 0
    run = gpu.filter(run_id=gpu["run_id"].drop_nulls().unique(maintain_order=True)[1])
    assert run["memory_used_bytes"][0] < 2**30 < 45 * 2**30 < run["memory_used_bytes"][100]
    assert run["memory_used_bytes"].max() > 60 * 2**30
    assert 0 < (run["utilization_pct"][100:] == 0).mean() < 0.05


def test_energy_is_the_integral_of_power():
    gpu = struck("cooling").gpu
    assert gpu["energy_j"][-1] - gpu["energy_j"][0] == pytest.approx(gpu["power_w"][1:].sum())


def test_a_healthy_cluster_has_a_busy_disk_that_slows_no_one():
    messages = list(Simulator(Scenario(seed=1, gpus=48)).messages(300))
    disks = table_of(messages, "host_samples").group_by("node").agg(pl.col("disk_busy_pct").median())
    node, busy_pct = disks.sort("disk_busy_pct").row(-1)
    assert busy_pct > 70
    assert table_of(messages, "gpu_samples").filter(node=node)["utilization_pct"].median() == 100


@pytest.mark.parametrize("interval_s", [1, 10, 60])
def test_poor_cooling_pins_the_temperature_and_costs_clock_and_power(interval_s):
    gpu = struck("cooling", interval_s=interval_s).gpu.filter(pl.col("utilization_pct") > 0)
    assert mean(gpu, "temperature_c", DURING) == pytest.approx(87, abs=1.5)
    assert mean(gpu, "sm_clock_mhz", DURING) < 0.8 * mean(gpu, "sm_clock_mhz", BEFORE)
    assert mean(gpu, "power_w", DURING) < 0.6 * mean(gpu, "power_w", BEFORE)
    assert flagged(gpu, ClockReason.SW_THERMAL_SLOWDOWN, DURING) > 0.9
    assert flagged(gpu, ClockReason.SW_THERMAL_SLOWDOWN, BEFORE | AFTER) == 0


def test_a_slow_gpu_s_peers_look_busy_and_do_less():
    case = struck("cooling")
    peers = case.gpus.filter(pl.col("gpu") != case.truth.gpus[0])
    working = case.gpu.filter(DURING, pl.col("utilization_pct") > 0).select("t")  # the job also pauses
    peers = pl.concat([peers.filter(BEFORE), peers.join(working, on="t")])
    assert mean(peers, "utilization_pct", DURING) > 90
    assert mean(peers, "sm_active_pct", DURING) < 0.8 * mean(peers, "sm_active_pct", BEFORE)


@pytest.mark.parametrize(
    ("cause", "column"),
    [(name, "sm_clock_mhz") for name in ("cooling", "power_brake", "power_sensor")]
    + [
        (name, "utilization_pct") for name in ("disk", "nfs", "lustre", "cpu_quota", "cpu_hog", "slow_loader")
    ],
)
def test_harm_grows_with_strength_and_ends_with_its_cause(cause, column):
    mild, severe = struck(cause, 0.1).gpu, struck(cause).gpu
    assert mean(severe, column, DURING) < mean(mild, column, DURING) < 0.95 * mean(mild, column, BEFORE)
    assert mean(severe, column, AFTER) > 1.2 * mean(severe, column, DURING)


def test_a_power_brake_is_flagged_and_a_bad_sensor_looks_like_the_power_cap():
    assert flagged(struck("power_brake").gpus, ClockReason.HW_POWER_BRAKE_SLOWDOWN, DURING) == 1
    gpu = struck("power_sensor").gpu.filter(DURING)
    assert gpu["power_w"].median() > 680
    assert gpu["temperature_c"].median() < 45


def test_a_flooded_disk_shows_in_latency_psi_and_the_neighbour_s_writes():
    case = struck("disk")
    assert mean(case.host, "disk_latency_s", DURING) > 20 * mean(case.host, "disk_latency_s", BEFORE)
    assert mean(case.job, "io_pressure_pct", DURING) > 50 > 15 > mean(case.job, "io_pressure_pct", BEFORE)
    assert mean(case.cgroups.filter(job=case.truth.culprit), "io_write_bytes_per_s", DURING) > 1e9


@pytest.mark.parametrize("storage", ["nfs", "lustre"])
def test_a_slow_file_server_shows_in_latency_and_blocked_tasks_alone(storage):
    host = struck(storage).host
    assert host["io_pressure_pct"].count() == 0
    assert mean(host, f"{storage}_latency_s", DURING) > 20 * mean(host, f"{storage}_latency_s", BEFORE)
    assert mean(host, "blocked_task_count", DURING) > 10 * mean(host, "blocked_task_count", BEFORE)


def test_a_quota_throttles_the_job_and_a_hog_fills_the_node():
    quota, hog = struck("cpu_quota"), struck("cpu_hog")
    assert mean(quota.job, "cpu_throttled_pct", DURING) > 50 > mean(quota.host, "cpu_busy_pct", DURING)
    assert mean(hog.host, "cpu_busy_pct", DURING) > 99
    assert mean(hog.job, "cpu_throttled_pct", DURING) == 0


def test_a_gpu_leak_ends_its_job_when_memory_is_full():
    case = struck("gpu_leak", 1.0)
    run = case.gpu.filter(run_id=case.truth.run_id)
    assert run["memory_used_bytes"].is_sorted()
    assert run["memory_free_bytes"][-1] < 2**26
    assert run["t"][-1] + 1 == case.end_s < 900


def test_a_host_leak_stalls_and_is_killed_at_its_limit():
    case = struck("host_leak", 1.0)
    last = case.job.row(-1, named=True)
    assert last["memory_unreclaimable_bytes"] == last["memory_limit_bytes"]
    assert last["major_faults_per_s"] > 1000
    assert [(event.kind, event.subject.run_id) for event in case.events] == [("oom_kill", case.truth.run_id)]
    assert case.host.filter(oom_kill_count=1)["t"][0] == case.end_s < 900


def test_a_second_tenant_saturates_one_gpu():
    case = struck("second_tenant")
    shared = case.gpus.filter(other_jobs=case.truth.culprit)
    assert shared.select("gpu", "tenant_count", "utilization_pct").unique().rows() == [
        (case.truth.gpus[0], 2, 100)
    ]
    assert shared.height == 600


@pytest.mark.parametrize(
    ("cause", "logged"),
    [
        ("ecc_error", [("xid", 48), ("xid", 63), ("gpu_reset", None)]),
        ("gpu_lost", [("xid", 79), ("gpu_lost", None), ("gpu_reset", None)]),
        ("illegal_address", [("xid", 31)]),
    ],
)
def test_xids_are_logged_and_kill_the_job(cause, logged):
    case = struck(cause)
    assert [(event.kind, event.code) for event in case.events] == logged
    assert {event.subject.gpu_uuid for event in case.events} == set(case.truth.gpu_uuids)
    assert case.job["t"].max() == 299
    assert case.gpu.filter(DURING).is_empty() == (cause == "gpu_lost")


def test_a_killed_agent_says_nothing_and_returns_as_a_new_run():
    case = struck("agent_killed")
    assert case.host["t"].diff().max() == 601
    assert case.truth.end - case.truth.start == timedelta(seconds=600)
    assert len({message.agent_run for message in case.messages}) == 2
    assert not any(message.closing for message in case.messages)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Fault("fire"), "Choose from: thermal_throttling"),
        (lambda: Fault("io_contention", "tape"), "Choose from: disk, nfs, lustre"),
        (lambda: Fault("io_contention", strength=float("nan")), "strength"),
        (lambda: Fault("io_contention", start_s=-1), "negative"),
        (lambda: Scenario(gpus=8, faults=(Fault("io_contention"),) * 2), "need 2 nodes"),
        (lambda: Scenario(gpus=32, faults=(Fault("io_contention", "shared_nfs"),)), "need 5 nodes"),
        (lambda: Fault("network_contention", nodes=1), "2 or more nodes"),
        (lambda: Scenario(gpus=10**9), "1 to 200,000"),
        (lambda: Scenario(interval_s=0), "0.01 to 60"),
    ],
)
def test_an_impossible_scenario_is_refused(make, message):
    with pytest.raises(UserError, match=message):
        make()
