"""What the pipeline makes of the placement that the agent measures."""

from functools import cache

import polars as pl
import pytest

from support.fleet import from_second, node, toy_record
from support.many_nodes import findings_by_node
from support.stages import records, run_stages
from support.traces import at, during, findings, t, trace

FAR = {"remote_cpu_pct": 100}
HEAVY = {"pcie_tx_bytes_per_s": 8e9, "pcie_rx_bytes_per_s": 8e9}


def card(seconds=900, **columns):
    usual = {
        "gpu": 0,
        "job": "train",
        "run_id": "r",
        "user": "ana",
        "utilization_pct": 96,
        "power_w": 500 + t % 7,
    }
    link = {"pcie_tx_bytes_per_s": 2e7, "pcie_rx_bytes_per_s": 4e8, "pcie_generation": 4, "pcie_lanes": 16}
    return trace(seconds, 5, **usual | link | columns)


# `findings_by_node` puts a case's name before its run's id, which then tells the scheduler.
RAISED = {
    "slurm-far": ("info", card(**FAR), "--gres-flags=enforce-binding"),
    "k8s-far": ("info", card(**FAR), "topologyManagerPolicy: restricted"),
    "far": ("info", card(**FAR), "numactl --cpunodebind"),
    "far memory": ("info", card(remote_cpu_pct=0, remote_memory_pct=100), "cpuset.mems"),
    "far and waiting": ("info", card(**FAR, utilization_pct=70), "numactl"),
    "far and well fed": ("info", card(**FAR, **HEAVY), "numactl"),
    "far server": ("info", card(**FAR, **HEAVY, utilization_pct=70, job="vllm"), "numactl"),
    "far and stalled": ("info", card(**FAR, **HEAVY, utilization_pct=70), "numactl"),
    "far and harmed": ("warning", card(**FAR, **HEAVY, utilization_pct=70), "numactl"),
    "far for a while": ("info", card(remote_cpu_pct=during(0, 450, 100, 0)), "numactl"),
    "slurm-unlinked": ("warning", [card(gpu=gpu, scatter_level=2, **HEAVY) for gpu in (1, 2)], "Links="),
    "unlinked, light": ("info", card(scatter_level=2, pcie_tx_bytes_per_s=3e8), "CUDA_VISIBLE_DEVICES"),
    "slurm-both": ("warning", card(scatter_level=1, **FAR, **HEAVY), "--gpus-per-socket"),
}
QUIET = {
    "unknown": card(**HEAVY),
    "near": card(remote_cpu_pct=0, remote_memory_pct=0, scatter_level=0, **HEAVY),
    "a shared pool of four sockets": card(remote_cpu_pct=76, **HEAVY, utilization_pct=70),
    "idle": card(**FAR, scatter_level=2, **HEAVY, utilization_pct=0),
    "while it starts": card(remote_cpu_pct=during(0, 200, 100, 0)),
    "short jobs": card(**FAR, run_id=(t // 200).cast(pl.String)),
    "replicas that work apart": card(scatter_level=2),
}


@cache
def found():
    cases = {name: rows for name, (_, rows, _) in RAISED.items()} | QUIET
    tables = {name: {"gpu_samples": rows} for name, rows in cases.items()}
    tables["far and stalled"]["cgroup_samples"] = trace(900, 5, job="train", run_id="r", io_pressure_pct=60)
    return {
        name: [finding for finding in its if finding["kind"] == "misplacement"]
        for name, its in findings_by_node(tables).items()
    }


@pytest.mark.parametrize("name", RAISED)
def test_severity_follows_harm_and_the_fix_fits_the_scheduler(name):
    (finding,), (severity, _, fix) = found()[name], RAISED[name]
    assert (finding["severity"], finding["user"], finding["start"]) == (severity, "ana", at(0))
    assert fix in finding["action"]
    assert ("nothing shows that this slows the job" in finding["summary"]) == (severity == "info")


def test_it_does_not_cry_wolf():
    assert [name for name in QUIET if found()[name]] == []


def test_only_a_missed_nvlink_under_heavy_traffic_has_a_cost():
    costs = {name: its[0]["lost_gpu_seconds"] for name, its in found().items() if its}
    # Two GPUs each send 8 GB/s through a link of 32 GB/s, for 900 s.
    assert costs.pop("slurm-unlinked") == pytest.approx(450, rel=0.02)
    assert set(costs.values()) == {None}


def test_it_gives_every_reason_and_ends_when_the_job_moves():
    summary = found()["slurm-both"][0]["summary"]
    assert "talk across sockets" in summary
    assert "100% of the CPUs" in summary
    assert (found()["far for a while"][0]["end"], found()["far"][0]["end"]) == (at(445), None)


def test_a_job_has_one_finding_over_its_nodes():
    (finding,) = findings(gpu_samples=[card(400, node=name, **FAR) for name in ("n1", "n2")])
    assert finding["nodes"] == ["n1", "n2"]


def test_it_hides_no_anomaly():
    odd = from_second(200, memory_clock_mhz=1600)
    timeline = node("n", 900, lambda *where: FAR | odd(*where))
    raised = run_stages(records([(0, toy_record()), *timeline]))["findings"]
    assert raised.select("kind", "severity").rows() == [("misplacement", "info"), ("anomaly", "warning")]
