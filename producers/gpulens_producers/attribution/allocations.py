"""What a scheduler has handed out on this node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gpulens_core.scheduling import SchedulerJob
from gpulens_producers.collectors.base import Unavailable


class Minor(NamedTuple):
    """The GPU behind /dev/nvidiaN, whose NVML index may be another number; or one of its MIG instances."""

    number: int
    gpu_instance: int | None = None


class Instance(NamedTuple):
    """A MIG instance, named by its GPU."""

    parent_uuid: str
    gpu_instance: int


Device = str | Minor | Instance  # text is the UUID of a GPU or of a MIG slice


@dataclass(frozen=True)
class Allocation:
    job: SchedulerJob  # several pods of one workload share theirs
    devices: frozenset[Device]
    cgroup: str | None = None  # holds all its processes on this node, and has this path in every hierarchy


class Stale(Unavailable):
    """The scheduler does not answer, and these are the allocations as far as they are known."""

    def __init__(self, reason: str, fix: str | None, allocations: Mapping[str, Allocation]) -> None:
        super().__init__(reason, fix)
        self.allocations = allocations


class LocalScheduler(Protocol):
    name: str

    def allocations(self, now_us: int) -> Mapping[str, Allocation]:
        """The node's allocations now, each under its key. It is called at every sample.

        It may block or raise Unavailable, as a collector may, and limits its own questions to the scheduler.
        """

    def locate(self, cgroup: str) -> tuple[str, str] | None:
        """For a process's cgroup: its allocation's key, and the leading part that holds all of that.

        A key that `allocations` lacks is one whose answer is pending. It is called from another thread, and
        must not block.
        """
