"""What can go wrong. A cause sets one input of the model; the symptoms follow from the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpulens_core.errors import UserError
from gpulens_producers.simulator.arrays import Floats

Storage = Literal["disk", "nfs", "lustre"]
Fabric = Literal["infiniband", "ethernet"]
Levels = dict[str, Floats]  # by cause, for each GPU; 0 where it is absent

_HOUR_S, _DAY_S = 3600.0, 86_400.0


@dataclass(frozen=True)
class Cause:
    kind: str  # of the finding that it should raise
    name: str
    mild: float = 1.0  # its level at strength 0
    severe: float = 1.0  # and at strength 1
    # One GPU of a job, one node of it, all of it, or several nodes with their jobs.
    strikes: Literal["gpu", "node", "job", "shared"] = "node"
    workload: str = "pretraining"  # of the jobs that it strikes
    nodes: int = 1  # unless the fault says otherwise
    job_nodes: int = 1  # the fewest that a struck job can span
    storage: Storage | None = None  # that the nodes must read from
    fabric: Fabric | None = None  # that must join them
    neighbour: str | None = None  # the name of a job that brings it
    neighbour_nodes: int = 0  # that job's own; with none, it has the struck node's last GPU
    xids: tuple[int, ...] = ()  # logged at its onset, when the job dies
    flagged: bool = False  # among the driver's clock-event reasons
    slows: bool = True  # whether the model can say what throughput it costs
    growth: Callable[[float], float] | None = None  # what its level is multiplied by, at an age in seconds
    lasts_s: float = 900.0  # long enough to show itself

    def level(self, strength: float) -> float:
        return float(self.mild * (self.severe / self.mild) ** strength)


# A kind's first cause is its default.
# fmt: off
CAUSES = (
    # The cooler's whole resistance, in degrees per watt. A sound one has 0.045 to 0.063.
    Cause("thermal_throttling", "cooling", 0.10, 0.21, "gpu", flagged=True),
    # What the clock is divided by.
    Cause("clock_slowdown", "power_brake", 2, 4, flagged=True),
    Cause("clock_slowdown", "rack_brake", 2, 4, "shared", nodes=4, flagged=True),
    # How many times too high the board reads its own power, so that it caps itself while cool.
    Cause("clock_slowdown", "power_sensor", 4, 14, "gpu"),
    # For both leaks, the share of the limit that is lost each second.
    Cause("gpu_memory_pressure", "gpu_leak", 1 / 5000, 1 / 600, "job", "finetuning", slows=False),
    Cause("host_memory_pressure", "host_leak", 1 / 3500, 1 / 400, "node", "finetuning"),
    # Other people's requests in the queue, against the number that doubles the latency.
    Cause("io_contention", "disk", 25, 100, "node", "vision", storage="disk", neighbour="unpack-dataset"),
    Cause("io_contention", "nfs", 25, 100, "node", "vision", storage="nfs"),
    Cause("io_contention", "lustre", 25, 100, "node", "vision", storage="lustre"),
    Cause("io_contention", "shared_nfs", 25, 100, "shared", "vision", nodes=4, storage="nfs",
          neighbour="convert-dataset", neighbour_nodes=1),
    Cause("io_contention", "shared_lustre", 25, 100, "shared", "vision", nodes=4, storage="lustre",
          neighbour="shuffle-shards", neighbour_nodes=1),
    # The CPU that the loader needs, against what its quota gives it.
    Cause("cpu_contention", "cpu_quota", 1.3, 4, "node", "vision"),
    # The neighbour's busy threads for each core of the node.
    Cause("cpu_contention", "cpu_hog", 2.5, 8, "node", "vision", neighbour="tokenize-corpus"),
    # What the bandwidth between nodes is divided by.
    Cause("network_contention", "infiniband", 5, 16, "shared", nodes=4, job_nodes=2, fabric="infiniband",
          neighbour="moe-all-to-all", neighbour_nodes=2),
    Cause("network_contention", "ethernet", 5, 16, "shared", nodes=4, job_nodes=2, fabric="ethernet",
          neighbour="replicate-bucket", neighbour_nodes=2),
    Cause("network_contention", "bad_link", 5, 16, "node", nodes=4, job_nodes=2),
    # The other tenant's time on the GPU, against the owner's.
    Cause("gpu_contention", "second_tenant", 0.3, 1, "gpu", "finetuning"),
    # The loader's wait for a remote service, which no counter shows, against the time to compute.
    Cause("gpu_starvation", "slow_loader", 2, 7, "job", "vision"),
    # The time that kernels take, or that the rank needs for a step, against what it was.
    Cause("straggler", "slow_kernels", 1.15, 2, "gpu", nodes=2),
    Cause("straggler", "late_rank", 1.15, 2, "gpu", nodes=2),
    Cause("straggler", "slow_node", 1.15, 2, "node", nodes=4, job_nodes=2),
    # What the highest clock is divided by: 1,530 to 1,095 MHz, where the power cap leaves about 1,800.
    Cause("straggler", "locked_clock", 1.3, 1.8, "gpu", nodes=2),
    # The watts that a waiting collective adds. The more it draws, the more it looks like work.
    Cause("hang", "deadlock", 45, 5, "job", nodes=2),
    Cause("hang", "stuck_rank", 45, 5, "job", nodes=2),
    # The seconds between stray kernels, such as a notebook's cell or a keep-alive.
    Cause("idle_allocation", "abandoned", 600, 60_000, "job", "finetuning", lasts_s=_HOUR_S),
    Cause("idle_allocation", "never_started", strikes="job", workload="finetuning", lasts_s=_HOUR_S),
    Cause("hardware_fault", "ecc_error", strikes="gpu", xids=(48, 63), slows=False),
    Cause("hardware_fault", "gpu_lost", strikes="gpu", xids=(79,), slows=False),
    # The heat sink's resistance that is added each day, in degrees per watt.
    Cause("hardware_fault", "cooling_decay", 0.003, 0.010, "gpu", "finetuning", slows=False,
          growth=lambda age_s: age_s / _DAY_S, lasts_s=3 * _DAY_S),
    # Corrected errors a second under load, an hour after the onset. An hour later it is four times that.
    Cause("hardware_fault", "corrected_errors", 0.05, 4647, "gpu", slows=False,
          growth=lambda age_s: min(age_s / _HOUR_S, 2) ** 2, lasts_s=_HOUR_S),
    # What the link's bandwidth is divided by: from Gen5 x8 to Gen3 x4.
    Cause("hardware_fault", "pcie_link", 2, 16, "gpu", "vision"),
    Cause("application_fault", "illegal_address", strikes="gpu", xids=(31,), slows=False),
    Cause("telemetry_gap", "agent_killed", slows=False),
    # What the memory clock is divided by.
    Cause("anomaly", "memory_clock", 1.3, 3, "job", "finetuning"),
    # Replays a second under load.
    Cause("anomaly", "pcie_replays", 5, 2000, "job", "vision"),
    # The power that the same work takes, against what it took: a voltage that is set too high.
    Cause("anomaly", "excess_power", 1.25, 1.7, "job", "pipeline"),
    # The share of the job's CPUs that are on another socket than its GPUs, in percent.
    Cause("misplacement", "far_cpus", 100, 100, "job", slows=False),
)
# fmt: on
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
