"""What a run's profile leads with, and what it advises."""

import pytest

from gpulens_core.findings import clock
from gpulens_core.job_profile import main_finding, profile
from gpulens_core.tables import SCHEMAS
from support.results import at, finding

RUN = dict.fromkeys(SCHEMAS["jobs"]) | {"run_id": "r", "start": at(0), "gpu_time_s": 10_000.0}
FINDINGS = {
    "leak": {"kind": "gpu_memory_pressure", "severity": "critical"},
    "hot": {"lost_gpu_seconds": 2000.0, "end": at(900)},
    "warm": {"lost_gpu_seconds": 5.0},
    "blip": {"lost_gpu_seconds": 5.0, "end": at(700)},
    "odd": {"kind": "anomaly", "severity": "info"},
    "oom": {"kind": "host_memory_pressure", "lost_gpu_seconds": 10.0, "end": at(3000)},
}


@pytest.mark.parametrize(
    ("run", "names", "main"),
    [
        ({}, ["hot", "warm", "leak"], "leak"),
        ({}, ["warm", "hot"], "hot"),
        ({}, ["blip", "warm"], "warm"),
        ({}, ["blip", "odd"], None),
        ({"lost_gpu_seconds": 1.0}, ["hot"], None),  # other runs bore its cost
        ({"state": "out_of_memory", "end": at(3010)}, ["hot", "leak", "oom"], "oom"),
        ({"state": "failed", "end": at(9000)}, ["hot", "oom"], "hot"),
        ({"state": "completed", "end": at(3010)}, ["leak", "oom"], None),
    ],
)
def test_the_main_finding_is_the_fatal_the_urgent_or_the_costliest(run, names, main):
    run = RUN | {"lost_gpu_seconds": 2020.0} | run
    found = main_finding(run, [finding(name, **FINDINGS[name]) for name in names])
    assert (found and found["id"]) == main


def test_a_fatal_finding_leads_with_the_end_and_its_own_next_step():
    run = RUN | {"state": "out_of_memory", "end": at(3010), "bottleneck": "cpu"}
    lines = profile(run, clock, finding("oom", **FINDINGS["oom"]))
    assert list(lines.values())[:2] == ["Summary of oom. The run ended as out_of_memory.", "Check the fans."]
    assert lines["Bottleneck"] == "cpu: its GPUs waited for CPUs."


@pytest.mark.parametrize(
    ("name", "run", "ending"),
    [
        ("gpu", {}, "seldom waited for storage, CPUs, memory or the network."),
        ("gpu", {"lost_gpu_seconds": 1600.0}, "but its findings cost 16% of their time."),
        ("cpu", {"cpus": 8.0, "cpu_used_cores": 7.5}, "Ask for more, or move preprocessing off the CPU."),
        ("cpu", {"cpus": 98.0, "cpu_used_cores": 28.0}, "see what else ran on its nodes."),
        ("cpu", {"lost_gpu_seconds": 1600.0}, "waited for CPUs."),
        ("memory", {"host_memory_peak_bytes": 30, "memory_requested_bytes": 100}, "ran on its nodes."),
        (
            "memory",
            {"host_memory_peak_bytes": 30, "memory_requested_bytes": 100, "node_count": 3},
            "loaders.",
        ),
    ],
)
def test_the_bottlenecks_words_agree_with_the_rest_of_the_row(name, run, ending):
    assert profile(RUN | run | {"bottleneck": name}, clock)["Bottleneck"].endswith(ending)


def test_only_a_running_jobs_loss_is_dated():
    run = RUN | {"lost_gpu_seconds": 7200.0, "findings": ["f"], "run_s": 660.0}
    assert profile(run, clock)["Lost"] == "2.0 GPU-hours, to 1 finding, as of 2026-03-01 12:11:00"
    assert profile(run | {"end": at(660)}, clock)["Lost"] == "2.0 GPU-hours, to 1 finding"
