"""Real pinned processes and the stand-in driver, through the agent and both stages."""

import os
from contextlib import ExitStack

import pytest

from gpulens_core import wire
from gpulens_core.settings import load_settings
from gpulens_core.transport.base import Record
from support.agents import Listener, eventually, running_agent
from support.fake_nvml import FakeNvml, Process, gpu_uuid
from support.fake_system import FakeSystem
from support.fake_topology import add_socket, plug
from support.gpu_jobs import gpu_job
from support.stages import run_stages

SCATTER_LEVEL = 47


def windows_measured(messages):
    return {
        message.ts // 10**6
        for message in messages
        for block in message.blocks
        if SCATTER_LEVEL in block.fields
    }


def test_only_the_badly_placed_jobs_are_named(tmp_path, monkeypatch):
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        pytest.skip("needs two CPUs")
    nvml, machine = FakeNvml(tmp_path, gpus=6), FakeSystem(tmp_path)
    nvml.apply(monkeypatch)
    sockets = {0: [first], 1: others}
    for node, cpus in sockets.items():
        add_socket(machine, {node: cpus})
    for gpu, node in enumerate([0, 0, 0, 0, 1, 1]):
        plug(machine, gpu, node, sockets[node])
        nvml.bridge(gpu, gpu ^ 1)
        nvml.set(gpu, gpm_20=6000)
    settings = load_settings(
        flags={
            "store": str(tmp_path / "store"),
            "agent.sys_root": machine.system.sys,
            "agent.kmsg_path": machine.system.kmsg,
            "agent.spool_dir": str(tmp_path / "spool"),
            "agent.scheduler": "none",
            "agent.interval_s": 0.2,
            "agent.send_interval_s": 0.5,
            "pipeline.window_s": 1,
            "detectors.misplacement.hold_s": 1,
        },
        environ={},
    )
    heard = Listener()
    with ExitStack() as running:
        jobs = {
            "far.py": ([0], others),
            "near.py": ([5], others),
            "free.py": ([4], None),
            "apart.py": ([1, 2], None),
        }
        for name, (gpus, cpus) in jobs.items():
            job = running.enter_context(gpu_job(tmp_path, name, ranks=len(gpus)))
            for gpu, pid in zip(gpus, job.pids, strict=True):
                nvml.set_processes(gpu, [Process(pid)])
                if cpus:
                    os.sched_setaffinity(pid, cpus)
        running.enter_context(running_agent(settings, heard, spool=False))
        eventually(lambda: len(windows_measured(heard.messages)) >= 6)

    log = [Record(0, at, message.ts, wire.encode(message)) for at, message in enumerate(heard.messages)]
    tables = run_stages(log, settings=settings)
    found = {row["job"]: row for row in tables["findings"].filter(kind="misplacement").to_dicts()}
    assert {job: (row["severity"], row["gpus"]) for job, row in found.items()} == {
        "far.py": ("info", [0]),
        "apart.py": ("warning", [1, 2]),
    }
    assert "NVLink" in found["apart.py"]["summary"]
    assert found["apart.py"]["lost_gpu_seconds"] > 0
    layout = tables["topology"].unique("gpu", keep="last").sort("gpu")
    assert layout.select("numa_node", "nvlink_peers").rows() == [
        (gpu // 4, [gpu_uuid(gpu ^ 1)]) for gpu in range(6)
    ]
