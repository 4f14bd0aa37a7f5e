"""What to simulate, and what really happened."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from gpulens_core.errors import UserError
from gpulens_producers.simulator.causes import find_cause

GPUS_PER_NODE = 8
MAX_GPUS = 200_000


@dataclass(frozen=True)
class Fault:
    """A fault to inject. Each takes nodes of its own."""

    kind: str
    cause: str | None = None  # None is the kind's first in CAUSES
    start_s: float = 450.0
    duration_s: float | None = 900.0  # None is for ever. A leak also ends when it kills its job.
    strength: float = 0.7  # from 0, mild, to 1, severe
    # That the struck job spans or, for a shared cause, that are struck. None is the cause's default.
    nodes: int | None = None

    def __post_init__(self) -> None:
        cause = find_cause(self.kind, self.cause)
        if self.nodes is not None and self.nodes < cause.job_nodes:
            raise UserError(f"{cause.name} needs {cause.job_nodes} or more nodes, not {self.nodes}.")
        if not 0 <= self.strength <= 1:
            raise UserError(f"A fault's strength is from 0 to 1, not {self.strength}.")
        if not (self.start_s >= 0 and (self.duration_s is None or self.duration_s >= 0)):
            raise UserError("A fault's start and duration cannot be negative.")


@dataclass(frozen=True)
class Submission:
    """A job from a trace. The simulator makes up what the trace does not say."""

    submit_s: float  # negative for one that is already there at the start
    run_s: float
    gpus: int
    time_limit_s: float | None = None
    name: str | None = None
    user: str | None = None
    account: str | None = None


@dataclass(frozen=True)
class Scenario:
    """Equal scenarios give equal messages."""

    seed: int = 0
    gpus: int = 64  # eight to a node; the last node has the rest
    faults: tuple[Fault, ...] = ()
    start: datetime = datetime(2026, 1, 1, tzinfo=UTC)
    cluster: str = "sim"
    interval_s: float = 1.0
    clock_flags: bool = True  # whether GPUs report their clock-event reasons
    psi: bool = True  # whether any node has pressure-stall information
    profiling: bool = True  # whether GPUs report SM, tensor, DRAM, PCIe and NVLink activity
    # Clock skew and impossible values; and in `Simulator.arrivals`, lost, late and repeated messages.
    imperfect: bool = False
    # In order of time. If there are any, they are the only jobs on the nodes that no fault takes.
    submissions: tuple[Submission, ...] = ()

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise UserError("The seed cannot be negative.")
        if not 1 <= self.gpus <= MAX_GPUS:
            raise UserError(f"The simulator takes 1 to {MAX_GPUS:,} GPUs, not {self.gpus:,}.")
        if not 0.01 <= self.interval_s <= 60:
            raise UserError(f"Samples come every 0.01 to 60 s, not every {self.interval_s} s.")
        if self.start.tzinfo is None or not 1971 <= self.start.year < 2190:
            raise UserError("The start needs a time zone, and a year from 1971 to 2189.")
        if (needed := self.nodes_needed(self.faults)) > self.nodes:
            raise UserError(
                f"Each fault takes nodes of its own: these need {needed} nodes "
                f"of {GPUS_PER_NODE} GPUs, and this cluster has {self.nodes}."
            )

    @staticmethod
    def nodes_needed(faults: Iterable[Fault]) -> int:
        """For the struck jobs, and for the jobs that bring shared causes."""
        causes = ((fault, find_cause(fault.kind, fault.cause)) for fault in faults)
        return sum((fault.nodes or cause.nodes) + cause.neighbour_nodes for fault, cause in causes)

    @property
    def nodes(self) -> int:
        return math.ceil(self.gpus / GPUS_PER_NODE)

    @property
    def healthy_gpus(self) -> int:
        """On the nodes that no fault takes. With faults, a last node that is not full is one of theirs."""
        return (self.nodes - self.nodes_needed(self.faults)) * GPUS_PER_NODE if self.faults else self.gpus

    def micros(self, elapsed_s: float) -> int:
        """A moment of the simulation, as a time on the wire."""
        return round(self.start.timestamp() * 1e6) + round(elapsed_s * 1e6)


@dataclass(frozen=True)
class Truth:
    """An injected fault. The times are the cause's: symptoms such as heat come and go a little later."""

    kind: str
    cause: str
    strength: float
    cluster: str
    node: str  # the first of `nodes`, or that of a hang's odd rank
    gpus: tuple[int, ...]  # on that node: those that are struck, or the odd rank
    gpu_uuids: tuple[str, ...]  # all that are at fault or directly struck, on any node
    job: str
    run_id: str
    user: str
    culprit: str | None  # the competing job
    start: datetime
    end: datetime | None  # None while it lasts
    nodes: tuple[str, ...]  # all that are at fault or directly struck
    job_nodes: tuple[str, ...]  # all that the struck jobs span
    run_ids: tuple[str, ...]  # of the struck jobs
    driver_flagged: bool  # by a clock-event reason or an Xid
    # Throughput lost so far, with that of the GPUs that wait. None where the model gives no figure.
    lost_gpu_seconds: float | None = None
    # When the driver first flagged it, throughput first fell or a leak killed. None until then.
    harm_start: datetime | None = None
    oom: datetime | None = None  # when a leak killed the job
