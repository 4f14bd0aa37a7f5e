"""What can go wrong. A cause sets one input of the model; the symptoms follow from the model."""

from dataclasses import dataclass
from typing import Literal

from gpulens_core.errors import UserError
from gpulens_producers.simulator.arrays import Floats

Storage = Literal["disk", "nfs", "lustre"]
Levels = dict[str, Floats]  # by cause, for each GPU; 0 where it is absent


@dataclass(frozen=True)
class Cause:
    kind: str  # of the finding that it should raise
    name: str
    mild: float = 1.0  # its level at strength 0
    severe: float = 1.0  # and at strength 1
    one_gpu: bool = False  # otherwise all of the job's
    workload: str = "pretraining"  # of the job that it strikes
    storage: Storage | None = None  # that the node must read from
    neighbour: str | None = None  # the name of a job that brings it, on the node's last GPU
    xids: tuple[int, ...] = ()  # logged at its onset, when the job dies

    def level(self, strength: float) -> float:
        return float(self.mild * (self.severe / self.mild) ** strength)


# A kind's first cause is its default.
CAUSES = (
    # The cooler's whole resistance, in degrees per watt. A sound one has 0.045 to 0.063.
    Cause("thermal_throttling", "cooling", 0.10, 0.21, one_gpu=True),
    # What the clock is divided by.
    Cause("clock_slowdown", "power_brake", 2, 4),
    # How many times too high the board reads its own power, so that it caps itself while cool.
    Cause("clock_slowdown", "power_sensor", 4, 14, one_gpu=True),
    # For both leaks, the share of the limit that is lost each second.
    Cause("gpu_memory_pressure", "gpu_leak", 1 / 5000, 1 / 600, workload="finetuning"),
    Cause("host_memory_pressure", "host_leak", 1 / 3500, 1 / 400, workload="finetuning"),
    # Other people's requests in the queue, against the number that doubles the latency.
    Cause("io_contention", "disk", 25, 100, workload="vision", storage="disk", neighbour="unpack-dataset"),
    Cause("io_contention", "nfs", 25, 100, workload="vision", storage="nfs"),
    Cause("io_contention", "lustre", 25, 100, workload="vision", storage="lustre"),
    # The CPU that the loader needs, against what its quota gives it.
    Cause("cpu_contention", "cpu_quota", 1.3, 4, workload="vision"),
    # The neighbour's busy threads for each core of the node.
    Cause("cpu_contention", "cpu_hog", 2.5, 8, workload="vision", neighbour="tokenize-corpus"),
    # The other tenant's time on the GPU, against the owner's.
    Cause("gpu_contention", "second_tenant", 0.3, 1, one_gpu=True, workload="finetuning"),
    # The loader's wait for a remote service, which no counter shows, against the time to compute.
    Cause("gpu_starvation", "slow_loader", 2, 7, workload="vision"),
    Cause("hardware_fault", "ecc_error", one_gpu=True, xids=(48, 63)),
    Cause("hardware_fault", "gpu_lost", one_gpu=True, xids=(79,)),
    Cause("application_fault", "illegal_address", one_gpu=True, xids=(31,)),
    Cause("telemetry_gap", "agent_killed"),
)
KINDS = tuple(dict.fromkeys(cause.kind for cause in CAUSES))

XID_TEXTS = {
    31: "MMU Fault: ENGINE GRAPHICS faulted. Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_READ",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer",
    63: "Row Remapper: New row marked for remapping, reset gpu to activate.",
    79: "GPU has fallen off the bus.",
}


def find_cause(kind: str, name: str | None) -> Cause:
    causes = [cause for cause in CAUSES if cause.kind == kind]
    if not causes:
        raise UserError(f"{kind!r} is no kind of fault. Choose from: {', '.join(KINDS)}.")
    for cause in causes:
        if name in (None, cause.name):
            return cause
    names = ", ".join(cause.name for cause in causes)
    raise UserError(f"{name!r} is no cause of {kind}. Choose from: {names}.")
