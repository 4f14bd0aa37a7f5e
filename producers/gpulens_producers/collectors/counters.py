"""Rates from the kernel's ever-rising counters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

# By device, then by name. None is a counter that exists and says nothing, such as a saturated one.
Counts = Mapping[str, Mapping[str, float | None]]

# A counter and the clock are not read at one instant, so a share can come out somewhat over the whole.
_MAX_SHARE = 1.5


@dataclass(frozen=True)
class Increase:
    """How far counters rose in `seconds`. One that fell was reset or wrapped, and its rise is unknown."""

    seconds: float
    devices: Counts

    def total(self, *names: str) -> float | None:
        """The rise of these counters over all devices: unknown if any part is, or if there is no part."""
        rises = [device[name] for device in self.devices.values() for name in names if name in device]
        sound = [rise for rise in rises if rise is not None]
        return sum(sound) if sound and len(sound) == len(rises) else None

    def per_s(self, *names: str, unit: float = 1) -> float | None:
        return ratio(self.total(*names), self.seconds, unit)

    def time_pct(self, name: str, unit_s: float) -> float | None:
        """The share of the time that a counter of time accounts for."""
        return percent(self.total(name), self.seconds / unit_s)

    def of(self, device: str) -> "Increase":
        return Increase(self.seconds, {device: self.devices[device]})


class Counters:
    """Remembers the last reading. A device or counter that is new counts from its second."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._at_s = 0.0
        self._counts: Counts = {}

    def advance(self, counts: Counts) -> Increase:
        now_s = self._clock()
        rises = {
            device: {name: _rise(before[name], value) for name, value in values.items() if name in before}
            for device, values in counts.items()
            if (before := self._counts.get(device))
        }
        increase = Increase(now_s - self._at_s, rises)
        self._at_s, self._counts = now_s, counts
        return increase


def _rise(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None or after < before else after - before


def ratio(part: float | None, whole: float | None, unit: float = 1) -> float | None:
    return None if part is None or not whole else part * unit / whole


def percent(part: float | None, whole: float | None) -> float | None:
    share = ratio(part, whole)
    return None if share is None or share > _MAX_SHARE else 100 * min(share, 1)
