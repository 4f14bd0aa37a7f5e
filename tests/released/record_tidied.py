"""Records a tidied store and later messages: `python tests/released/record_tidied.py FOLDER`.

Run it once for each new format version, and never change a recorded folder.
"""

import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.scheduling import NodeCapacity, SchedulerJob
from gpulens_core.settings import Settings
from gpulens_core.settings.housekeeping import HousekeepingSettings
from gpulens_core.store.layout import Store
from gpulens_core.topology import GpuPlace
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.housekeeping.tidying import Tidying
from gpulens_pipeline.worker import run_pipeline
from support.stages import micros, steady

THROTTLED = {"utilization_pct": 100, "temperature_c": 88, "sm_clock_mhz": 1200, "clock_reasons": 0x20}
ASKED = {"scheduler": "slurm", "user": "ada", "gpus": 1, "cpus": 8, "submitted": micros(-30)}
TRAIN = SchedulerJob(**ASKED, run_id="train", job="train", job_id="7", state="running", start=micros(0))
NEXT = SchedulerJob(**ASKED, run_id="next", job="next", job_id="8", state="queued", reason="Resources")
NODE = NodeCapacity(node="n1", schedulable=True, gpus=1, gpus_allocated=1, cpus=16, cpus_allocated=8)
PLACE = GpuPlace(gpu=0, gpu_uuid="GPU-n1", numa_node=0, local_cpus="0-7", pcie_path=("pci0000:00",))


def stretch(start_s, end_s, jobs, node=NODE, place=PLACE):
    first, *rest = (
        each for _, each in steady(start_s, end_s, values=THROTTLED, owner="train", simulated=True)
    )
    roster = wire.Roster("lab", micros(end_s), jobs, [node], simulated=True, complete="slurm")
    return [wire.encode(each) for each in (replace(first, jobs=[TRAIN], topology=[place]), *rest, roster)]


def record(folder):
    """The first two runs are merged in place. The third's swaps are still under way, and a job runs on."""
    store = Store.create(str(folder / "store"))
    for start_s, grace_s in ((0, None), (30, 0), (60, 3600)):
        transport, stop = LocalTransport(), threading.Event()
        transport.publish(
            "samples", [Outgoing(each) for each in stretch(start_s, start_s + 30, [TRAIN, NEXT])]
        )
        stop.set()
        run_pipeline(Settings(), transport, store, stop)
        if grace_s is not None:
            # On a later day, so that the merged files are merged again.
            later = lambda: max(time.time(), micros(0) / 1e6) + 2 * 86_400  # noqa: E731
            assert not Tidying(store, HousekeepingSettings(grace_s=grace_s), later).run().problems
    jobs = [
        replace(TRAIN, state="completed", end=micros(120)),
        replace(NEXT, state="running", start=micros(120)),
    ]
    (folder / "wire").mkdir()
    last = stretch(90, 120, jobs, replace(NODE, cpus_allocated=4), replace(PLACE, numa_node=1))
    for position, data in enumerate(last):
        (folder / "wire" / f"{position}.msg").write_bytes(data)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
