"""The physics of faults that span nodes, grow slowly or have no flag, and the truth that is kept of them."""

import functools
from datetime import timedelta

import polars as pl
import pytest

from gpulens_core.metrics.clock_reasons import ClockReason
from gpulens_producers.simulator import Fault, Scenario, Simulator
from gpulens_producers.simulator.causes import CAUSES
from support.simulated import table_of

KIND_OF = {cause.name: cause.kind for cause in CAUSES}
# The nodes of each, where that is not the cause's default.
NODES = {"cooling": 8, "disk": 2, "cpu_hog": 2, "cpu_quota": 2, "host_leak": 2}
SLOWING = (
    *("cooling", "disk", "cpu_hog", "cpu_quota", "rack_brake", "shared_nfs", "shared_lustre", "infiniband"),
    *("ethernet", "bad_link", "slow_kernels", "late_rank", "slow_node", "locked_clock", "memory_clock"),
)
STOPPING = ("deadlock", "stuck_rank", "abandoned", "never_started")
OTHERS = ("host_leak", "pcie_link", "pcie_replays", "excess_power")
BEFORE, DURING = pl.col("t") < 298, pl.col("t").is_between(400, 698)


def play(faults, seconds, spare_nodes=0, **options):
    gpus = 8 * (Scenario.nodes_needed(faults) + spare_nodes)
    simulator = Simulator(Scenario(gpus=gpus, faults=tuple(faults), **options))
    messages = list(simulator.messages(seconds))
    return simulator.truth, table_of(messages, "gpu_samples"), table_of(messages, "host_samples")


@functools.cache
def cluster(strength):
    names = (*SLOWING, *STOPPING, *OTHERS)
    faults = [Fault(KIND_OF[name], name, 300, 400, strength, NODES.get(name)) for name in names]
    return play(faults, 750, spare_nodes=4, interval_s=5)


class Case:
    def __init__(self, cause, strength=1.0):
        truths, self.all_gpus, self.hosts = cluster(strength)
        (self.truth,) = (truth for truth in truths if truth.cause == cause)
        truth = self.truth
        self.gpus = self.all_gpus.filter(pl.col("run_id").is_in(truth.run_ids))
        struck = pl.col("node").is_in(truth.nodes) & pl.col("gpu").is_in(truth.gpus)
        self.struck, self.peers = self.gpus.filter(struck), self.gpus.filter(~struck)
        self.host = self.hosts.filter(pl.col("node").is_in(truth.nodes))
        self.peer_hosts = self.hosts.filter(pl.col("node").is_in(set(truth.job_nodes) - set(truth.nodes)))
        self.culprit_nodes = set(self.all_gpus.filter(pl.col("job") == (truth.culprit or ""))["node"])


def during(frame, column):
    """A median, which passes over checkpoints and evaluations."""
    return frame.filter(DURING)[column].median()


def change(frame, column):
    return during(frame, column) / frame.filter(BEFORE)[column].median()


def test_a_throttled_gpu_makes_63_others_wait():
    case = Case("cooling")
    assert (len(case.truth.gpu_uuids), len(case.truth.nodes), len(case.truth.job_nodes)) == (1, 1, 8)
    assert case.peers.select("node", "gpu").n_unique() == 63
    assert during(case.peers, "utilization_pct") == 100
    assert change(case.peers, "tensor_active_pct") < 0.7
    assert case.truth.driver_flagged
    hot = (pl.col("clock_reasons").cast(int) & int(ClockReason.SW_THERMAL_SLOWDOWN)) > 0
    lag_s = (case.truth.harm_start - case.truth.start).total_seconds()
    assert 0 < lag_s == pytest.approx(case.struck.filter(hot)["t"].min() - 300, abs=1)


@pytest.mark.parametrize("cause", SLOWING)
def test_the_true_loss_grows_with_strength_and_is_the_work_that_is_missing(cause):
    mild, severe = Case(cause, 0.0), Case(cause)
    assert 0 < mild.truth.lost_gpu_seconds < severe.truth.lost_gpu_seconds
    # NVLink's traffic is in proportion to the steps done.
    work = severe.gpus.filter(pl.col("nvlink_tx_bytes_per_s") > 0)
    harmed = work.filter(pl.col("t").is_between(300, 699))
    usual = work.filter(BEFORE)["nvlink_tx_bytes_per_s"].median()
    missing_s = 5 * (1 - harmed["nvlink_tx_bytes_per_s"] / usual).sum()
    assert severe.truth.lost_gpu_seconds == pytest.approx(missing_s, rel=0.2)


@pytest.mark.parametrize("cause", ["slow_kernels", "slow_node", "locked_clock"])
def test_a_slow_gpu_works_throughout_while_its_peers_spin(cause):
    case = Case(cause)
    assert len(case.truth.gpu_uuids) == (8 if cause == "slow_node" else 1)
    assert during(case.peers, "utilization_pct") == during(case.struck, "utilization_pct") == 100
    assert change(case.peers, "sm_active_pct") < 0.7 < 0.95 < change(case.struck, "sm_active_pct")
    assert during(case.struck, "sm_clock_mhz") == (1095 if cause == "locked_clock" else 1980)
    assert not case.truth.driver_flagged


@pytest.mark.parametrize("cause", ["late_rank", "disk", "cpu_hog", "cpu_quota"])
def test_a_rank_that_its_host_holds_up_idles_while_the_others_spin(cause):
    case = Case(cause)
    assert case.struck.filter(DURING)["utilization_pct"].mean() < 60
    assert during(case.peers, "utilization_pct") == 100
    assert change(case.peers, "power_w") < 0.75
    if cause == "late_rank":
        assert during(case.host, "blocked_task_count") <= 2
        assert change(case.host, "running_task_count") <= 1


@pytest.mark.parametrize("cause", ["deadlock", "stuck_rank"])
def test_a_hung_job_looks_busy_at_low_flat_power_until_it_is_cancelled(cause):
    case = Case(cause)
    ranks = case.gpus.filter(DURING).group_by("node", "gpu")
    ranks = ranks.agg(pl.col("utilization_pct").mean(), pl.col("power_w").max(), flat=pl.col("power_w").std())
    idle = ranks.filter(pl.col("utilization_pct") < 100).select("node", "gpu", "utilization_pct").rows()
    assert idle == ([(case.truth.node, *case.truth.gpus, 0)] if cause == "stuck_rank" else [])
    assert ranks["power_w"].max() < 135
    assert ranks["flat"].max() < 1
    moved = case.gpus.filter(DURING).select("memory_busy_pct", "nvlink_tx_bytes_per_s").max()
    assert moved.row(0) == (0, 0)
    assert case.gpus["t"].max() < 700
    assert case.truth.lost_gpu_seconds == 16 * 400


@pytest.mark.parametrize(("cause", "processes"), [("abandoned", 1), ("never_started", 0)])
def test_an_idle_allocation_holds_its_gpus_and_does_nothing(cause, processes):
    case = Case(cause, 0.0)
    assert case.gpus.filter(DURING)["utilization_pct"].mean() < 1
    assert during(case.gpus, "process_count") == processes
    assert (during(case.gpus, "memory_used_bytes") > 2**30) == bool(processes)
    assert case.truth.lost_gpu_seconds == 8 * 400


@pytest.mark.parametrize(
    ("cause", "sent", "sign"),
    [
        ("infiniband", "ib_tx_bytes_per_s", "ib_wait_ticks_per_s"),
        ("ethernet", "network_tx_bytes_per_s", "tcp_retransmits_per_s"),
    ],
)
def test_a_congested_fabric_slows_several_jobs_and_its_culprit_sends_the_most(cause, sent, sign):
    case = Case(cause)
    assert (len(case.truth.nodes), len(case.truth.run_ids), len(case.culprit_nodes)) == (4, 2, 2)
    assert during(case.gpus, "utilization_pct") == 100
    assert change(case.host, sent) < 0.5
    assert case.host.filter(BEFORE)[sign].median() > 0
    assert change(case.host, sign) > 10
    assert during(case.hosts.filter(pl.col("node").is_in(case.culprit_nodes)), sent) > 5 * during(
        case.host, sent
    )


def test_a_bad_link_logs_errors_on_its_own_node_and_slows_the_whole_job():
    case = Case("bad_link")
    errors = pl.coalesce("ib_errors_per_s", "network_drops_per_s")
    own, others = (
        during(hosts.with_columns(errors=errors), "errors") for hosts in (case.host, case.peer_hosts)
    )
    assert own > 5 * max(others, 1)
    assert change(case.peers, "tensor_active_pct") < 0.5


@pytest.mark.parametrize("server", ["nfs", "lustre"])
def test_a_slow_server_is_seen_by_all_that_mount_it_and_harms_those_that_read_much(server):
    case, latency = Case(f"shared_{server}"), f"{server}_latency_s"
    assert len(case.truth.nodes) == 4
    assert len(case.truth.run_ids) > 1
    mounting = case.hosts.drop_nulls(latency).partition_by("node", as_dict=True)
    assert all(change(host, latency) > 30 for host in mounting.values())
    (busiest,) = max(mounting, key=lambda node: during(mounting[node], f"{server}_read_bytes_per_s"))
    assert {busiest} == case.culprit_nodes
    assert case.gpus.filter(DURING)["utilization_pct"].mean() < 50
    at_fault = {node for truth in cluster(1.0)[0] for node in truth.job_nodes}
    bystanders = {node for (node,) in mounting} - at_fault - case.culprit_nodes
    working = case.all_gpus.filter(DURING, pl.col("node").is_in(bystanders), pl.col("power_w") > 200)
    assert working["utilization_pct"].mean() > 95


def test_a_rack_s_brake_comes_on_all_its_nodes_at_once():
    case = Case("rack_brake")
    braked = (pl.col("clock_reasons").cast(int) & int(ClockReason.HW_POWER_BRAKE_SLOWDOWN)) > 0
    onsets = case.all_gpus.filter(braked).group_by("node").agg(pl.col("t").min().round())
    assert set(onsets["node"]) == set(case.truth.nodes)
    assert onsets["t"].is_between(300, 301).all()
    assert len(case.truth.gpu_uuids) == 32


def test_a_leak_harms_before_it_kills_the_whole_job():
    case = Case("host_leak")
    assert (
        case.truth.start + timedelta(seconds=200) < case.truth.harm_start < case.truth.oom == case.truth.end
    )
    ends = case.gpus.group_by("node").agg(pl.col("t").max().floor())["t"]
    assert (len(ends), ends.n_unique()) == (2, 1)


@pytest.mark.parametrize(("strength", "link"), [(0.0, (5, 8)), (1.0, (3, 4))])
def test_a_degraded_link_is_below_its_peers(strength, link):
    case = Case("pcie_link", strength)
    links = (
        gpus.filter(DURING).select("pcie_generation", "pcie_lanes") for gpus in (case.struck, case.peers)
    )
    assert [each.unique().rows() for each in links] == [[link], [(5, 16)]]
    assert (case.truth.lost_gpu_seconds > 0) == (strength == 1)


def test_anomalies_strike_a_whole_job_and_set_no_flag():
    memory, replays, power = map(Case, ("memory_clock", "pcie_replays", "excess_power"))
    assert change(memory.gpus, "memory_clock_mhz") == pytest.approx(1 / 3, rel=0.01)
    assert change(memory.gpus, "tensor_active_pct") < 0.7
    counts = replays.gpus.group_by("gpu").agg(pl.col("pcie_replay_count").diff().median())
    assert counts["pcie_replay_count"].min() > 5 * 1000
    assert change(power.gpus, "power_w") > 1.3
    assert change(power.gpus, "sm_active_pct") == pytest.approx(1, abs=0.1)
    for case in (memory, replays, power):
        assert case.peers.is_empty()
        assert set(case.gpus["clock_reasons"]) <= {0, ClockReason.SW_POWER_CAP}


def test_corrected_errors_come_ever_faster_and_only_under_load():
    (truth,), gpus, _ = play([Fault("hardware_fault", "corrected_errors", 0, 3600, 1)], 3630, interval_s=10)
    gpus = gpus.with_columns(per_s=pl.col("ecc_corrected_count").diff().over("gpu") / 10)
    gpu = gpus.filter(gpu=truth.gpus[0], run_id=truth.run_id)
    assert gpu.filter(pl.col("t").is_between(1700, 1900))["per_s"].max() == pytest.approx(4647 / 4, rel=0.2)
    assert gpu["per_s"].max() == pytest.approx(4647, rel=0.1)
    assert gpu.filter(utilization_pct=0, sm_active_pct=0)["per_s"].max() == 0
    assert gpus.filter(pl.col("gpu") != truth.gpus[0])["per_s"].sum() < 1
    assert gpus.filter(gpu=truth.gpus[0])["ecc_corrected_count"][-1] == 0  # after the reset


def test_a_cooler_decays_across_jobs_without_throttling_in_a_room_with_a_daily_cycle():
    fault = Fault("hardware_fault", "cooling_decay", 0, None, 1)
    (truth,), gpus, _ = play([fault], 30 * 3600, interval_s=60)
    assert (truth.harm_start, truth.lost_gpu_seconds) == (None, None)
    assert gpus["clock_reasons"].max() < ClockReason.SW_THERMAL_SLOWDOWN
    assert gpus["run_id"].n_unique() > 20
    loaded = gpus.filter(pl.col("power_w").is_between(560, 610)).with_columns(hour=pl.col("t") // 3600)
    worn, sound = loaded.filter(gpu=truth.gpus[0]), loaded.filter(pl.col("gpu") != truth.gpus[0])

    def warming(gpus, early, late):
        means = [
            gpus.filter(pl.col("hour").is_between(at, at + 5))["temperature_c"].mean() for at in (early, late)
        ]
        return means[1] - means[0]

    assert warming(worn, 0, 24) - warming(sound, 0, 24) == pytest.approx(0.010 * 585, abs=1.5)
    assert warming(sound, 0, 12) == pytest.approx(3.6, abs=1.5)
