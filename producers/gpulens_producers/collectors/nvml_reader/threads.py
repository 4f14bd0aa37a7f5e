"""Running jobs that may never return."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

Job = Callable[[], None]

# Threads that run at once cost a switch at every NVML call, so one thread gets this long to do all the jobs.
HEAD_START_S = 0.1


class Threads:
    """A job is never started while its last run is unfinished, so each can strand one thread at most."""

    def __init__(self) -> None:
        self._unfinished: set[Job] = set()

    def run(self, jobs: Iterable[Job], deadline_s: float) -> None:
        """Returns when the jobs are done or at the deadline, on the monotonic clock."""
        waiting = deque(job for job in jobs if job not in self._unfinished)
        self._unfinished.update(waiting)
        first = self._start(waiting)
        first.join(HEAD_START_S)
        for thread in [first, *(self._start(waiting) for _ in range(len(waiting)))]:
            thread.join(max(0.0, deadline_s - time.monotonic()))

    def _start(self, waiting: deque[Job]) -> threading.Thread:
        thread = threading.Thread(target=self._work, args=(waiting,), daemon=True)
        thread.start()
        return thread

    def _work(self, waiting: deque[Job]) -> None:
        while True:
            try:
                job = waiting.popleft()
            except IndexError:
                return
            job()
            self._unfinished.remove(job)
