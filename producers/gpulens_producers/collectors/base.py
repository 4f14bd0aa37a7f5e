"""What a collector is."""

from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from gpulens_core.records import Event, Subject
from gpulens_core.topology import GpuPlace


class Unavailable(Exception):
    """There is nothing to read on this node, or no right to read it."""

    def __init__(self, reason: str, fix: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix


class GpuProcess(msgspec.Struct, frozen=True):
    pid: int  # in the host's PID namespace
    memory_bytes: int | None
    busy: bool | None  # ran kernels lately; None where the driver does not say


class GpuReading(msgspec.Struct, frozen=True):
    subject: Subject  # the GPU's identity; the agent adds its owner
    values: dict[str, float]
    processes: list[GpuProcess] | None  # None where they cannot be listed
    minor: int | None = None  # N of /dev/nvidiaN; a MIG slice has its GPU's
    gpu_instance: int | None = None  # of a MIG slice
    labelled_owners: tuple[Subject, ...] = ()  # by dcgm-exporter's word, for when nothing else knows


@dataclass
class Reading:
    """What one collector saw at one moment. Values are keyed by metric name; unknown ones are left out."""

    host: dict[str, float] = field(default_factory=dict)
    gpus: list[GpuReading] = field(default_factory=list)
    cgroups: dict[Subject, dict[str, float]] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    topology: list[GpuPlace] = field(default_factory=list)


class Collector(Protocol):
    name: str

    def collect(self, now_us: int) -> Reading:
        """Read once, or raise Unavailable. It may block: the agent does not wait past a deadline."""
