"""Runs actions beside alerting, which never waits for a scheduler."""

import logging
import threading
from collections.abc import Callable

from msgspec.structs import replace

from gpulens_alerts.actions.actor import CHECK_S, Actor
from gpulens_alerts.actions.audit import Audit
from gpulens_alerts.actions.deciding import Fault, is_chosen, is_fault
from gpulens_alerts.actions.scheduler import Scheduler, SchedulerError
from gpulens_alerts.actions.wording import sentence
from gpulens_alerts.controls import Orders, whoami
from gpulens_alerts.journal import Overtaken
from gpulens_alerts.state import State
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Store
from gpulens_core.text import printable

log = logging.getLogger(__name__)


class Actions:
    def __init__(
        self, settings: Settings, store: Store, scheduler: Scheduler, clock: Callable[[], float]
    ) -> None:
        self._cluster, self._settings, self._clock = settings.cluster, settings.actions, clock
        self._audit = Audit(store)
        self._actor = Actor(settings, self._audit, scheduler, f"gpulens alerts ({whoami()})", clock)
        self._thread: threading.Thread | None = None
        self._began = clock()
        self._read = 0
        self._outcomes: dict[str, str] = {}  # by finding
        self._broken: str | None = None  # why nothing can be recorded, and so nothing done
        self._broken_at = 0.0
        self._said: str | None = None

    def start_round(self, state: State, orders: Orders) -> None:
        """Unless the last is still under way, or has just failed in a way that the next would too."""
        is_resting = self._broken and 0 <= self._clock() - self._broken_at < CHECK_S
        if is_resting or (self._thread and self._thread.is_alive()):
            return
        faults = [
            Fault(
                each.finding, each.due, next((s.id for s in orders.silences if s.covers(each.finding)), None)
            )
            for each in state.findings.values()
            if is_fault(each.finding, self._cluster)
        ]
        self._thread = threading.Thread(target=self._round, args=(faults,), name="actions", daemon=True)
        self._thread.start()

    def annotate(self, state: State) -> bool:
        """Put on each finding what was done about it, for its receivers to hear. True if that is news."""
        self._read_outcomes()
        is_news = False
        for name, tracked in state.findings.items():
            outcome = self._outcomes.get(name)
            if outcome is None and is_fault(tracked.finding, self._cluster):
                outcome = self._broken if is_chosen(tracked.finding, self._settings) else None
            if outcome and outcome != tracked.acted:
                state.findings[name], is_news = replace(tracked, acted=outcome), True
        return is_news

    def wait(self, timeout_s: float) -> None:
        if self._thread:
            self._thread.join(timeout_s)

    def _read_outcomes(self) -> None:
        """The other thread only ever appends."""
        for record in self._audit.records[self._read :]:
            self._read += 1
            if record.step not in ("acting", "undoing"):
                self._outcomes[record.action.finding] = text = sentence(record)
                if record.at >= self._began:
                    log.warning(text)

    def _round(self, faults: list[Fault]) -> None:
        try:
            if self._actor.act(faults):
                self._said = None
            self._broken = None
        except Overtaken:
            self._actor.hurry()
        except SchedulerError as error:
            self._say(f"Actions cannot ask the scheduler: {error}")
        except (OSError, UserError) as error:
            why = f"{error.strerror}." if isinstance(error, OSError) else error
            self._broken = printable(f"gpulens can take NO action, since it cannot keep its audit: {why}")
            self._broken_at = self._clock()
            self._actor.hurry()
            self._say(self._broken)

    def _say(self, trouble: str) -> None:
        if trouble != self._said:
            log.warning(printable(trouble))
        self._said = trouble
