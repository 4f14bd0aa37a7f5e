"""What is free over time, on one node or under one limit."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpulens_planner.replay.amounts import Amounts, pack

_HALF = 2**95  # the top bit of a packed amount


class Probe(NamedTuple):
    """A test of several resources in one addition. Any of them may be overdrawn, and those that it does not
    watch do not count: each is lifted by its top bit, which stays set unless the resource falls short."""

    lift: Amounts
    watched: Amounts

    @classmethod
    def of(cls, names: Sequence[str], need: Amounts, watched: Iterable[str]) -> "Probe":
        lift = pack(names, dict.fromkeys(names, _HALF)) - need
        return cls(lift, pack(names, dict.fromkeys(watched, _HALF)))

    def passes(self, free: Amounts) -> bool:
        return (free + self.lift) & self.watched == self.watched

    def short(self, names: Sequence[str], free: Amounts) -> list[str]:
        failed = ~(free + self.lift) & self.watched
        return [name for name in names if failed & pack(names, {name: _HALF})]


class Timeline:
    """A step function: `_free[i]` holds from `_times[i]` to the next, and differs from its neighbours."""

    __slots__ = ("_free", "_times")

    def __init__(self, free: Amounts) -> None:
        self._times = [-math.inf, math.inf]
        self._free = [free]

    def just_before(self, time_s: float) -> Amounts:
        return self._free[bisect_left(self._times, time_s) - 1]

    def add(self, start_s: float, end_s: float, change: Amounts) -> None:
        if start_s >= end_s:
            return
        times, free = self._times, self._free
        first = bisect_left(times, start_s)
        if times[first] != start_s:
            times.insert(first, start_s)
            free.insert(first, free[first - 1])
        after = bisect_left(times, end_s, first)
        if times[after] != end_s:
            times.insert(after, end_s)
            free.insert(after, free[after - 1])
        for step in range(first, after):
            free[step] += change
        if after < len(free) and free[after] == free[after - 1]:
            del times[after], free[after]
        if first and free[first] == free[first - 1]:
            del times[first], free[first]

    def earliest(self, probe: Probe, duration_s: float, start_s: float, before_s: float) -> float:
        """The first start from `start_s` at which the probe passes throughout, or infinity if it is not
        before `before_s`."""
        times, free, (lift, watched) = self._times, self._free, probe
        first = bisect_right(times, start_s) - 1
        while start_s < before_s:
            # From the far end, since the last step that is too full rules out every start before it.
            step = bisect_left(times, start_s + duration_s, first + 1) - 1
            while (free[step] + lift) & watched == watched:
                if step == first:
                    return start_s
                step -= 1
            first = step + 1
            start_s = times[first]
        return math.inf
