"""One event for each OOM kill: from the kernel log, else a cgroup's counter, else the node's."""

from collections import deque
from collections.abc import Sequence

from gpulens_core.records import Event, EventKind, Subject

SOURCE = "memory"


class OomLedger:
    """The node's counter sees every kill but no victim, so it reports only those that no one else does.

    A kill waits `wait_us` for a better witness, which may be read earlier or later than the counter.
    """

    def __init__(self, wait_us: int) -> None:
        self._wait_us = wait_us
        self._count: int | None = None
        self._unexplained: deque[int] = deque()  # when the counter rose
        self._explained: deque[int] = deque()  # when a witness told of a kill that it has yet to count
        self._ended: dict[Subject, int] = {}  # when each job was first seen to have ended

    def note(self, now_us: int, count: float | None, witnessed: int, ended_jobs: Sequence[Subject]) -> None:
        if count is not None:
            self._unexplained += [now_us] * (int(count) - self._count if self._count is not None else 0)
            self._count = int(count)
        self._explained += [now_us] * witnessed
        while self._explained and self._unexplained:
            self._explained.popleft()
            self._unexplained.popleft()
        while self._explained and now_us - self._explained[0] > self._wait_us:
            self._explained.popleft()
        self._ended = {job: self._ended.get(job, now_us) for job in ended_jobs}

    def due(self, now_us: int) -> list[Event]:
        events = []
        while self._unexplained and abs(now_us - self._unexplained[0]) >= self._wait_us:
            events.append(self._event(self._unexplained.popleft()))
        return events

    def drain(self) -> list[Event]:
        return [self._event(self._unexplained.popleft()) for _ in range(len(self._unexplained))]

    def _event(self, ts_us: int) -> Event:
        detail = "The node counted an OOM kill"
        # A job's cgroup, and its counter, can vanish with the victim.
        ended = [job for job, ended_us in self._ended.items() if abs(ended_us - ts_us) < self._wait_us]
        if len(ended) == 1:
            return Event(
                ts_us, EventKind.OOM_KILL, ended[0], SOURCE, detail=f"{detail} just as this job ended"
            )
        return Event(ts_us, EventKind.OOM_KILL, source=SOURCE, detail=detail)
