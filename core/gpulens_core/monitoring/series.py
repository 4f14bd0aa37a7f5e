"""Counters and gauges, which any thread may change. One is served from when it is first given a value."""

import operator
import threading
from collections.abc import Callable, Mapping

Labels = tuple[str, ...]
Values = dict["Series", dict[Labels, float]]

_lock = threading.Lock()
_values: Values = {}
of_children: dict[int, Values] = {}


class Series:
    """A label's values must come from a small, fixed set: never a job, a node or an error's text."""

    def __init__(
        self,
        name: str,
        meaning: str,
        *label_names: str,
        merge: Callable[[float, float], float] = operator.add,
    ) -> None:
        self.name, self.meaning, self.label_names = name, meaning, label_names
        self.merge = merge  # of two processes' values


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


def snapshot() -> Values:
    merged: dict[str, tuple[Series, dict[Labels, float]]] = {}
    with _lock:
        for process in (_values, *of_children.values()):
            for series, values in process.items():
                _, totals = merged.setdefault(series.name, (series, {}))
                for labels, value in values.items():
                    totals[labels] = series.merge(totals[labels], value) if labels in totals else value
    return dict(merged.values())
