"""Memory, swap and OOM kills, from /proc/meminfo and /proc/vmstat."""

from gpulens_producers.collectors.base import Reading
from gpulens_producers.collectors.counters import Counters
from gpulens_producers.collectors.system import (
    PAGE_BYTES,
    System,
    known,
    named_number,
    read_optional,
    read_required,
)


class MemoryCollector:
    name = "memory"

    def __init__(self, system: System) -> None:
        self._proc = system.proc
        self._counters = Counters(system.clock)

    def collect(self, now_us: int) -> Reading:
        sizes = parse_meminfo(read_required(f"{self._proc}/meminfo"))
        vmstat = read_optional(f"{self._proc}/vmstat")
        counts = {name: named_number(vmstat, name) for name in ("pswpin", "pswpout", "pgmajfault")}
        rise = self._counters.advance({"all": counts})
        return Reading(
            sizes
            | known(
                swap_in_bytes_per_s=rise.per_s("pswpin", unit=PAGE_BYTES),
                swap_out_bytes_per_s=rise.per_s("pswpout", unit=PAGE_BYTES),
                major_faults_per_s=rise.per_s("pgmajfault"),
                oom_kill_count=named_number(vmstat, "oom_kill"),
            )
        )


def parse_meminfo(text: str) -> dict[str, float]:
    swap, swap_free = named_number(text, "SwapTotal:"), named_number(text, "SwapFree:")
    kib = known(
        memory_total_bytes=named_number(text, "MemTotal:"),
        memory_available_bytes=named_number(text, "MemAvailable:"),
        swap_used_bytes=None if swap is None or swap_free is None else swap - swap_free,
    )
    return {name: value * 1024 for name, value in kib.items()}
