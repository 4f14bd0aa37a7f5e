"""What the agent can read on this node, and whether it could spool: the agent's half of `gpulens doctor`."""

import os
import time
from contextlib import closing
from pathlib import Path

from gpulens_core.records import EventKind
from gpulens_core.settings import Settings
from gpulens_core.text import size
from gpulens_producers.agent.node import Node
from gpulens_producers.agent.scheduler import OK, Status, hung
from gpulens_producers.agent.spool import waiting_files
from gpulens_producers.agent.state import state_folder
from gpulens_producers.collectors.nvml import NvmlCollector

_WAIT_S = 5.0
_DRIVER_HANG_S = 2.0
_DRIVER_START_S = 10.0
_PAUSE_S = 0.3
_TROUBLE = (EventKind.GPU_LOST, EventKind.COLLECTOR_FAILED)


def check_collectors(settings: Settings) -> dict[str, Status]:
    """Run the agent's own collectors. For one that works, `reason` may hold notes on what it read."""
    with closing(NvmlCollector(hang_s=_DRIVER_HANG_S)) as gpus, closing(Node(settings.agent, gpus)) as node:
        deadline_s = time.monotonic() + _DRIVER_START_S
        events = node.observe(time.time_ns() // 1000, _WAIT_S).events
        while True:  # at least once more: rates and hangs show only at a later reading
            time.sleep(_PAUSE_S)
            seen = node.observe(time.time_ns() // 1000, _WAIT_S)
            events += seen.events
            statuses = {runner.collector.name: runner.status or hung(_WAIT_S) for runner in node.runners}
            if statuses[gpus.name] != OK:
                return statuses
            answering = sum(not gpu.subject.parent_uuid for gpu in seen.samples["gpu_samples"])
            troubled = any(event.source == gpus.name and event.kind in _TROUBLE for event in events)
            if answering or troubled or time.monotonic() > deadline_s:
                return statuses | {gpus.name: _gpu_status(answering, gpus.notes(), troubled)}


def _gpu_status(answering: int, notes: list[str], troubled: bool) -> Status:
    lines = "\n".join([f"GPUs that answer: {answering}", *notes])
    if troubled or not answering:
        return Status("failed", lines, "Compare with nvidia-smi, and look for Xids in dmesg.")
    return Status("ok", lines)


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
