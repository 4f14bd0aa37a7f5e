"""What is known about a metric."""

from collections.abc import Mapping
from dataclasses import dataclass, field

MIB = 2**20

# Physical ranges. Each upper bound is also far below the "blank" markers of NVML and DCGM.
PERCENT = (0.0, 100.0)
FLAG = (0.0, 1.0)
COUNT = (0.0, 2e9)
RATE = (0.0, 1e12)
BYTES = (0.0, 1e14)
BYTE_RATE = (0.0, 1e13)
LATENCY = (0.0, 86_400.0)

_UNITS = {
    "_bytes_per_s": "bytes/s",
    "_per_s": "1/s",
    "_pct": "%",
    "_bytes": "bytes",
    "_c": "°C",
    "_w": "W",
    "_mhz": "MHz",
    "_j": "J",
    "_s": "s",
    "_cores": "cores",
}


def unit_of(column: str) -> str:
    """The unit that a column's name ends in, or "" for counts, flags and labels."""
    return next((unit for suffix, unit in _UNITS.items() if column.endswith(suffix)), "")


@dataclass(frozen=True)
class Metric:
    """One column of samples. Its `id` is on the wire, so it is never changed or reused."""

    id: int
    name: str
    type: type[int] | type[float]
    range: tuple[float, float]
    doc: str
    nvml: str = ""
    # Other tools' names, each with the factor that turns that tool's default unit into ours.
    smi: Mapping[str, float] = field(default_factory=dict)
    dmon: Mapping[str, float] = field(default_factory=dict)
    dcgm: Mapping[str, float] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        return unit_of(self.name)
