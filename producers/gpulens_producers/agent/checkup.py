"""What the agent can read on this node, and whether it could spool: the agent's half of `gpulens doctor`."""

import os
import time
from contextlib import closing
from pathlib import Path

from gpulens_core.records import EventKind
from gpulens_core.settings import Settings
from gpulens_core.text import size
from gpulens_producers.agent.node import Node, system_of
from gpulens_producers.agent.scheduler import OK, Status, hung
from gpulens_producers.agent.schedulers import find_scheduler
from gpulens_producers.agent.spool import waiting_files
from gpulens_producers.agent.state import state_folder
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.gpus import open_gpus
from gpulens_producers.slurm.checkup import check_slurm

_WAIT_S = 5.0
_DRIVER_HANG_S = 2.0
_DRIVER_START_S = 10.0
_PAUSE_S = 0.3
_TROUBLE = (EventKind.GPU_LOST, EventKind.COLLECTOR_FAILED)


def check_collectors(settings: Settings) -> dict[str, Status]:
    """Run the agent's own collectors. For one that works, `reason` may hold notes on what it read."""
    gpus = open_gpus(settings.agent, system_of(settings.agent), hang_s=_DRIVER_HANG_S)
    with closing(gpus), closing(Node(settings.agent, gpus)) as node:
        deadline_s = time.monotonic() + _DRIVER_START_S
        seen = node.observe(time.time_ns() // 1000, _WAIT_S)
        events, samples = seen.events, seen.samples["gpu_samples"]
        while True:  # at least once more: rates and hangs show only at a later reading
            time.sleep(_PAUSE_S)
            seen = node.observe(time.time_ns() // 1000, _WAIT_S)
            events += seen.events
            # dcgm-exporter gives its GPUs only once in a while.
            samples = seen.samples["gpu_samples"] or (samples if settings.agent.dcgm_exporter_url else [])
            statuses = {runner.collector.name: runner.status or hung(_WAIT_S) for runner in node.runners}
            if statuses[gpus.name] != OK:
                return statuses
            answering = sum(not gpu.subject.parent_uuid for gpu in samples)
            troubled = any(
                event.source in gpus.name.split("+") and event.kind in _TROUBLE for event in events
            )
            if answering or troubled or time.monotonic() > deadline_s:
                return statuses | {gpus.name: _gpu_status(answering, gpus.notes(), troubled)}


def _gpu_status(answering: int, notes: list[str], troubled: bool) -> Status:
    lines = "\n".join([f"GPUs that answer: {answering}", *notes])
    if troubled or not answering:
        return Status("failed", lines, "Compare with nvidia-smi, and look for Xids in dmesg.")
    return Status("ok", lines)


def check_scheduler(settings: Settings, node: str) -> Status:
    if (scheduler := find_scheduler(settings, node)) is None:
        reason = (
            "none is looked for" if settings.agent.scheduler == "none" else "no Slurm or Kubernetes found"
        )
        return Status(
            "unavailable", f"{reason}: a job is a user's command", "If there is one, set agent.scheduler."
        )
    try:
        if scheduler.name == "slurm":  # its allocations come only after a random delay
            notes = check_slurm(settings.slurm, system_of(settings.agent), node, os.geteuid() == 0)
        else:
            notes = [f"{scheduler.name}: {len(scheduler.allocations(time.time_ns() // 1000))} allocations"]
    except Unavailable as error:
        return Status("failed", f"{scheduler.name}: {error.reason}", error.fix)
    return Status("ok", "\n".join(notes))


def check_spool(settings: Settings) -> Status:
    folder = state_folder(settings)
    if not could_write(folder):
        fix = "Set agent.spool_dir to a folder that the agent can write to. Until then it queues in memory."
        return Status("failed", f"cannot write to {folder}", fix)
    waiting = waiting_files(folder)
    return Status("ok", f"{folder}: {waiting} messages wait, room for {size(settings.agent.spool_max_bytes)}")


def could_write(folder: Path) -> bool:
    """Whether the folder could be made and written to, judged without making it."""
    nearest = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if os.access(path, os.F_OK)
    )
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
