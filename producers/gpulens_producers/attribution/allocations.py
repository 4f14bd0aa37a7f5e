"""What a scheduler has handed out on this node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gpulens_core.scheduling import SchedulerJob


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


class LocalScheduler(Protocol):
    name: str

    def allocations(self, now_us: int) -> Mapping[str, Allocation]:
        """The node's allocations now, each under its key. It is called at every sample.

        It may block or raise Unavailable, as a collector may, and limits its own questions to the scheduler.
        """

    def locate(self, cgroup: str) -> tuple[str, str] | None:
        """For a process's cgroup: its allocation's key, and the leading part that holds all of that."""
