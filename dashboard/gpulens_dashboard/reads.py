"""The reads of one showing of a page, which two threads may share."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, TypeVar

T = TypeVar("T")


class Reads:
    def __init__(self) -> None:
        self._locks: dict[Hashable, Lock] = {}
        self._results: dict[Hashable, Any] = {}

    def once(self, key: Hashable, read: Callable[[], T]) -> T:
        """A second thread waits for the first's result. A read that failed is tried again."""
        with self._locks.setdefault(key, Lock()):
            if key not in self._results:
                self._results[key] = read()
            result: T = self._results[key]
        return result
