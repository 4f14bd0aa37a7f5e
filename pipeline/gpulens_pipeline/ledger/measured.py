"""A run's usage, added up over time and nodes."""

import zlib
from collections.abc import Iterable
from operator import add
from typing import Self

import msgspec

from gpulens_pipeline.usage import HostUsage, Usage

_SUMS = (
    *("gpu_time_s", "measured_s", "busy_s", "idle_s", "io_stalled_s", "cpu_stalled_s", "memory_stalled_s"),
    *("sm_measured_s", "sm_active_s", "cap_measured_s", "capped_s", "energy_j"),
)
# Labels too, so that the order of the nodes cannot matter.
_PEAKS = (
    *("until_us", "memory_peak_bytes", "memory_total_bytes", "sm_active_peak_pct", "power_peak_w"),
    *("power_limit_w", "gpu_model", "job", "user", "namespace", "simulated"),
)


class OnGpus(msgspec.Struct, array_like=True):
    total: Usage
    seen: dict[str, set[int]] = {}  # by node, as `marks`
    used: dict[str, set[int]] = {}

    @classmethod
    def of(cls, usage: Usage) -> Self:
        whole = cls(msgspec.structs.replace(usage, gpus=[], gpus_used=None))
        whole._note_gpus(usage)
        return whole

    def add(self, usage: Usage) -> None:
        total = self.total
        changes = {"start_us": min(total.start_us, usage.start_us)}
        for names, combine in ((_SUMS, add), (_PEAKS, max)):
            for name in names:
                if (new := getattr(usage, name)) is not None:
                    old = getattr(total, name)
                    changes[name] = new if old is None else combine(old, new)
        self.total = msgspec.structs.replace(total, **changes)
        self._note_gpus(usage)

    def _note_gpus(self, usage: Usage) -> None:
        self.seen.setdefault(usage.node, set()).update(marks(usage.gpus))
        if usage.gpus_used is not None:  # an earlier release did not say
            self.used.setdefault(usage.node, set()).update(marks(usage.gpus_used))


def marks(gpus: Iterable[str]) -> set[int]:
    """They tell a node's GPUs apart. UUIDs would be most of the saved state."""
    return set(map(zlib.crc32, map(str.encode, gpus)))


def host_sum(one: HostUsage | None, other: HostUsage) -> HostUsage:
    """Of one run on one node."""
    if one is None:
        return other
    peaks = [peak for peak in (one.memory_peak_bytes, other.memory_peak_bytes) if peak is not None]
    return msgspec.structs.replace(
        one,
        first_us=min(one.first_us, other.first_us),
        last_us=max(one.last_us, other.last_us),
        samples=one.samples + other.samples,
        memory_peak_bytes=max(peaks, default=None),
        sums=list(map(add, one.sums, other.sums)),
        counts=list(map(add, one.counts, other.counts)),
    )
