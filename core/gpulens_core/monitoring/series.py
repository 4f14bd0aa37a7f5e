"""Counters and gauges, which any thread may change. One is served from when it is first given a value."""

import threading
from collections.abc import Mapping

Labels = tuple[str, ...]

_lock = threading.Lock()
_values: dict["Series", dict[Labels, float]] = {}


class Series:
    """A label's values must come from a small, fixed set: never a job, a node or an error's text."""

    def __init__(self, name: str, meaning: str, *label_names: str) -> None:
        self.name, self.meaning, self.label_names = name, meaning, label_names


class Counter(Series):
    def add(self, amount: float, *labels: str) -> None:
        """Add 0 at the start, since Prometheus misses the rise of a series that it has never seen."""
        with _lock:
            values = _values.setdefault(self, {})
            values[labels] = values.get(labels, 0) + amount


class Gauge(Series):
    def set(self, value: float, *labels: str) -> None:
        with _lock:
            _values.setdefault(self, {})[labels] = value

    def replace(self, values: Mapping[Labels, float], *within: str) -> None:
        """At once, all values whose labels begin with `within`. Those not given are no longer served."""
        with _lock:
            old = _values.get(self, {}).items()
            _values[self] = {each: value for each, value in old if each[: len(within)] != within} | {**values}


def snapshot() -> dict[Series, dict[Labels, float]]:
    with _lock:
        return {series: dict(values) for series, values in _values.items()}
