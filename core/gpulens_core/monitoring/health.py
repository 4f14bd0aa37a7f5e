"""Whether this process's loops still turn. A loop that waits out a broker or a disk is turning."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False)
class Loop:
    name: str
    stuck_s: float
    turned_s: float

    def beat(self) -> None:
        self.turned_s = time.monotonic()

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self.turned_s

    @property
    def is_stuck(self) -> bool:
        return self.silent_s > self.stuck_s


_loops: list[Loop] = []
of_children: dict[int, list[Loop]] = {}  # processes share the monotonic clock


@contextmanager
def watched(name: str, stuck_s: float) -> Iterator[Callable[[], None]]:
    """Gives what to call at each turn. The health check fails once that has not happened for `stuck_s`."""
    loop = Loop(name, stuck_s, time.monotonic())
    _loops.append(loop)
    try:
        yield loop.beat
    finally:
        _loops.remove(loop)


def loops() -> list[Loop]:
    return [loop for each in (_loops, *of_children.values()) for loop in each]
