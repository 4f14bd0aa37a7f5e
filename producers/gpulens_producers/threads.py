"""Running jobs that may never return."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue

Job = Callable[[], None]

# Threads that run at once cost a switch at every system call, so one gets this long to do all the jobs.
HEAD_START_S = 0.1


class Threads:
    """A job is never started while its last run is unfinished, so each can strand one thread at most."""

    def __init__(self) -> None:
        self._unfinished: set[Job] = set()
        self._idle: _Worker | None = None  # kept, since starting a thread costs as much as several jobs

    def run(self, jobs: Iterable[Job], deadline_s: float) -> None:
        """Returns when the jobs are done or at the deadline, on the monotonic clock."""
        waiting = deque(job for job in jobs if job not in self._unfinished)
        self._unfinished.update(waiting)
        first, self._idle = self._idle or _Worker(self._unfinished), None
        first.give(waiting)
        if first.wait(min(HEAD_START_S, (deadline_s - time.monotonic()) / 4)):
            self._idle = first
            return
        others = [_Worker(self._unfinished) for _ in range(len(waiting))]
        for worker in others:
            worker.give(waiting)
        for worker in (first, *others):
            worker.close()
            worker.wait(deadline_s - time.monotonic())

    def close(self) -> None:
        if self._idle:
            self._idle.close()
            self._idle = None


class _Worker:
    def __init__(self, unfinished: set[Job]) -> None:
        self._unfinished = unfinished
        self._given: SimpleQueue[deque[Job] | None] = SimpleQueue()
        self._done: SimpleQueue[bool] = SimpleQueue()
        threading.Thread(target=self._serve, name="collect", daemon=True).start()

    def give(self, waiting: deque[Job]) -> None:
        self._given.put(waiting)

    def wait(self, timeout_s: float) -> bool:
        """Whether it found no more jobs waiting in that time."""
        with suppress(Empty):
            return self._done.get(timeout=max(timeout_s, 0))
        return False

    def close(self) -> None:
        """It ends once it has done what it was given."""
        self._given.put(None)

    def _serve(self) -> None:
        while (waiting := self._given.get()) is not None:
            while True:
                try:
                    job = waiting.popleft()
                except IndexError:
                    break
                job()
                self._unfinished.remove(job)
            self._done.put(True)
