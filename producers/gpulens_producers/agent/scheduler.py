"""Runs the collectors so that one that blocks holds up no other."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from gpulens_core.records import MAX_DETAIL_CHARS, Event, EventKind
from gpulens_core.text import printable
from gpulens_producers.agent import metrics
from gpulens_producers.collectors.base import Collector, Reading, Unavailable
from gpulens_producers.threads import Job, Threads

log = logging.getLogger(__name__)

HANG_S = 15.0
RETRY_S = 10.0
# What one paced collector may cost. On a node with hundreds of Lustre targets or loader processes it is run
# less often, down to once in MAX_PACE_S.
_CPU_SHARE = 0.0015
MAX_PACE_S = 5.0


class Status(NamedTuple):
    state: Literal["ok", "unavailable", "failed"]
    reason: str | None = None
    fix: str | None = None


OK = Status("ok")
_EVENT_KINDS = {
    "ok": EventKind.COLLECTOR_RECOVERED,
    "unavailable": EventKind.COLLECTOR_UNAVAILABLE,
    "failed": EventKind.COLLECTOR_FAILED,
}


def hung(waited_s: float) -> Status:
    fix = "Look for a stuck mount, device or process: `ps -eo stat,wchan,cmd | grep ^D`."
    return Status("failed", f"no answer in {waited_s:g} s", fix)


class _Outcome(NamedTuple):
    status: Status
    reading: Reading | None
    ended_s: float
    cpu_s: float


class Runner:
    """One collector and its state. A stuck call is never joined by a second."""

    def __init__(self, collector: Collector, *, paced: bool = False, hang_s: float = HANG_S) -> None:
        self.collector = collector
        self.status: Status | None = None  # None until its first answer
        self._paced = paced
        self._hang_s = hang_s
        self._started_s: float | None = None
        self._due_s = 0.0
        self._cpu_s = 0.0
        self._outcome: _Outcome | None = None

    @property
    def settled(self) -> bool:
        """It has answered, and no call is under way."""
        return self.status is not None and self._started_s is None

    def start(self, now_us: int) -> Job | None:
        """The call for another thread to make, if one is due."""
        now_s = time.monotonic()
        if self._started_s is not None or now_s < self._due_s:
            return None
        self._started_s = now_s
        return partial(self._call, now_us)

    def finish(self) -> tuple[Status | None, Reading | None]:
        """What the call under way has given. The status is None while there is no news."""
        if self._started_s is None:
            return None, None
        if (outcome := self._outcome) is None:
            is_hung = time.monotonic() - self._started_s >= self._hang_s
            return hung(self._hang_s) if is_hung else None, None
        started_s, self._started_s, self._outcome = self._started_s, None, None
        self._due_s = started_s + self._rest_s(outcome)
        if outcome.reading and outcome.ended_s - started_s >= self._hang_s:
            return outcome.status, Reading(events=outcome.reading.events)  # its values are stale
        return outcome.status, outcome.reading

    def _rest_s(self, outcome: _Outcome) -> float:
        if not self._paced:
            return 0.0
        if outcome.status.state == "unavailable":
            return RETRY_S
        # Smoothed, so that a first or an odd call costs no samples.
        self._cpu_s += (outcome.cpu_s - self._cpu_s) / 8
        return min(self._cpu_s / _CPU_SHARE, MAX_PACE_S)

    def _call(self, now_us: int) -> None:
        cpu_s = time.thread_time()
        status, reading = _attempt(self.collector, now_us)
        self._outcome = _Outcome(status, reading, time.monotonic(), time.thread_time() - cpu_s)


def _attempt(collector: Collector, now_us: int) -> tuple[Status, Reading | None]:
    try:
        return OK, collector.collect(now_us)
    except Unavailable as error:
        return Status("unavailable", error.reason, error.fix), None
    except Exception as error:  # whatever a strange file or driver does, the other collectors go on
        fix = "If this lasts, report it with the output of `gpulens doctor`."
        return Status("failed", f"{type(error).__name__}: {error}", fix), None


@dataclass
class Round:
    """The collectors' answers at one moment, and an event for each whose state changed."""

    readings: list[Reading] = field(default_factory=list)
    changes: list[Event] = field(default_factory=list)


def run_round(threads: Threads, runners: Iterable[Runner], now_us: int, wait_s: float) -> Round:
    """Start the collectors and wait for them, but not for one that is still busy from an earlier round.

    An answer that misses its round is part of the next.
    """
    result = Round()
    started = {}
    for runner in runners:
        _take(runner, now_us, result)
        if call := runner.start(now_us):
            started[runner] = call
    threads.run(started.values(), time.monotonic() + wait_s)
    for runner in started:
        _take(runner, now_us, result)
    return result


def _take(runner: Runner, now_us: int, result: Round) -> None:
    status, reading = runner.finish()
    if reading:
        result.readings.append(reading)
    if not status:
        return
    if status != runner.status:
        for state in _EVENT_KINDS:
            metrics.COLLECTOR_STATE.set(state == status.state, runner.collector.name, state)
    before, runner.status = runner.status or OK, status
    if status.state != before.state:
        result.changes.append(_announce(runner.collector.name, status, now_us))


def _announce(name: str, status: Status, now_us: int) -> Event:
    detail = " ".join(filter(None, (status.reason and f"{status.reason.rstrip('.')}.", status.fix)))
    if status.state == "ok":
        log.info("Collector %s is working again.", name)
    else:
        level = logging.WARNING if status.state == "failed" else logging.INFO
        verb = "failed" if status.state == "failed" else "is unavailable"
        log.log(level, "Collector %s %s: %s", name, verb, printable(detail))
    return Event(
        now_us, _EVENT_KINDS[status.state], source=name, detail=printable(detail)[:MAX_DETAIL_CHARS] or None
    )
