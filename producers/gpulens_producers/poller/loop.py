"""Survey, send, wait. It keeps nothing on disk: the first survey after a start tells everything."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, wait

from gpulens_core import wire
from gpulens_core.errors import UserError
from gpulens_core.monitoring import watched
from gpulens_core.scheduling import UNFINISHED, Survey
from gpulens_core.settings import Settings
from gpulens_core.text import printable
from gpulens_core.transport.base import MessagesRefused, Outgoing, Transport, TransportUnavailable
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.poller import metrics
from gpulens_producers.poller.rosters import Rosters

log = logging.getLogger(__name__)

BACKLOG_BYTES = 128 * 2**20
_STUCK_S = 900.0
_LOOK_S = 0.1


class Poller:
    def __init__(self, cluster: str, scheduler: str, transport: Transport) -> None:
        self._rosters = Rosters(cluster, scheduler)
        self._transport, self._key = transport, wire.roster_key(cluster)
        # Each survey's messages. A scheduler soon forgets ended jobs, so these must outlast an outage.
        self._unsent: deque[deque[bytes]] = deque()
        self._troubled: set[str] = set()
        for outcome in ("ok", "failed"):
            metrics.SURVEYS.add(0, outcome)
        metrics.SENT.add(0)
        metrics.SEND_FAILURES.add(0)

    def take(self, answer: Callable[[], Survey], now_us: int) -> None:
        try:
            survey = answer()
        except Exception as error:  # an answer that no one foresaw may be gone by the next time
            metrics.SURVEYS.add(1, "failed")
            self._note("The scheduler", f"gives no answer, so jobs stay as they were: {_explained(error)}")
            return
        self._note("The scheduler", None)
        metrics.SURVEYS.add(1, "ok")
        metrics.LAST_SURVEY.set(now_us / 1e6)
        states = Counter(job.state for job in survey.jobs)
        metrics.JOBS.replace({(state,): states[state] for state in UNFINISHED})
        if rosters := self._rosters.of(survey, now_us, backlog=bool(self._unsent)):
            self._unsent.append(deque(map(wire.encode, rosters)))
        while len(self._unsent) > 1 and sum(sum(map(len, each)) for each in self._unsent) > BACKLOG_BYTES:
            self._drop_oldest("The backlog is full")

    def send(self) -> None:
        """One at a time, since a survey's last message vouches for those before it."""
        while self._unsent:
            messages = self._unsent[0]
            try:
                self._transport.publish("samples", [Outgoing(messages[0], self._key)])
            except TransportUnavailable as error:
                metrics.SEND_FAILURES.add(1)
                self._note("The broker", f"takes nothing, so surveys wait in memory: {error}")
                return
            except MessagesRefused as error:
                metrics.SEND_FAILURES.add(1)
                self._drop_oldest(str(error).rstrip("."))
                continue
            self._note("The broker", None)
            metrics.SENT.add(1)
            messages.popleft()
            if not messages:
                self._unsent.popleft()

    def _drop_oldest(self, reason: str) -> None:
        log.warning("%s, so a survey is dropped. `gpulens jobs import` can fill the gap.", printable(reason))
        self._unsent.popleft()
        self._rosters.start_over()

    def _note(self, who: str, trouble: str | None) -> None:
        """Once for each outage."""
        if trouble and who not in self._troubled:
            self._troubled.add(who)
            log.warning("%s %s", who, printable(trouble))
        elif not trouble and who in self._troubled:
            self._troubled.remove(who)
            log.info("%s is back.", who)


def run_poller(
    settings: Settings,
    scheduler: str,
    survey: Callable[[], Survey],
    transport: Transport,
    stop: threading.Event,
) -> None:
    poller = Poller(settings.cluster, scheduler, transport)
    with watched("poller", _STUCK_S) as turned:
        while True:
            began_s, began_us, answer = time.monotonic(), time.time_ns() // 1000, _asked(survey)
            while not wait([answer], _LOOK_S).done:
                if stop.is_set():
                    return
            poller.take(answer.result, began_us)
            poller.send()
            turned()
            # A scheduler that is slow to answer gets as long a rest.
            took_s = time.monotonic() - began_s
            if stop.wait(max(settings.poller.interval_s - took_s, min(took_s, settings.poller.interval_s))):
                return


def _asked(survey: Callable[[], Survey]) -> Future[Survey]:
    """In a thread that no one waits for, so that a scheduler that hangs cannot hold up a shutdown."""
    answer: Future[Survey] = Future()

    def ask() -> None:
        try:
            answer.set_result(survey())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, name="survey", daemon=True).start()
    return answer


def _explained(error: Exception) -> str:
    if isinstance(error, Unavailable):
        return f"{error.reason.rstrip('.')}. {error.fix or ''}".strip()
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
