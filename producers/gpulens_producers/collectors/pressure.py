"""Pressure-stall information, from /proc/pressure."""

import re

from gpulens_producers.collectors.base import Reading, Unavailable
from gpulens_producers.collectors.counters import Counters
from gpulens_producers.collectors.system import System, known, read_optional

RESOURCES = ("cpu", "memory", "io")

# some avg10=2.67 avg60=2.93 avg300=0.97 total=15390976
_TOTAL = re.compile(r"(some|full) .*total=(\d+)")


class PressureCollector:
    name = "pressure"

    def __init__(self, system: System) -> None:
        self._folder = f"{system.proc}/pressure"
        self._counters = Counters(system.clock)

    def collect(self, now_us: int) -> Reading:
        stalls = {
            f"{resource}_{extent}": total_us
            for resource in RESOURCES
            # A kernel that has them switched off shows the files, and fails to read them.
            for extent, total_us in parse_pressure(read_optional(f"{self._folder}/{resource}")).items()
        }
        if not stalls:
            raise Unavailable(
                "the kernel gives no pressure-stall information",
                "Boot Linux 4.20 or later with psi=1. Until then, stalls are estimated from other figures.",
            )
        rise = self._counters.advance({"all": stalls})
        return Reading(
            known(
                cpu_pressure_pct=rise.time_pct("cpu_some", 1e-6),
                memory_pressure_pct=rise.time_pct("memory_some", 1e-6),
                memory_pressure_full_pct=rise.time_pct("memory_full", 1e-6),
                io_pressure_pct=rise.time_pct("io_some", 1e-6),
                io_pressure_full_pct=rise.time_pct("io_full", 1e-6),
            )
        )


def parse_pressure(text: str) -> dict[str, int]:
    """Microseconds in which "some" and all ("full") tasks stalled. The averages beside them lag."""
    return {extent: int(total) for extent, total in _TOTAL.findall(text)}
