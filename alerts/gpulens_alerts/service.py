"""The alerting process: it leads, or stands by while another on the same store does."""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from gpulens_alerts import metrics
from gpulens_alerts.actions.background import Actions
from gpulens_alerts.actions.opening import scheduler_to_act_on
from gpulens_alerts.actions.scheduler import Scheduler
from gpulens_alerts.counting import count_findings
from gpulens_alerts.couriers import Couriers, Result
from gpulens_alerts.folder import Folder
from gpulens_alerts.journal import Journal, Overtaken, Writer
from gpulens_alerts.leader import Leader, Setup
from gpulens_alerts.lease import Lease
from gpulens_alerts.policy import Policy
from gpulens_alerts.routing import Router
from gpulens_core.monitoring import watched
from gpulens_core.settings import Settings
from gpulens_core.store import disk
from gpulens_core.store.layout import Store
from gpulens_core.text import as_text, printable

log = logging.getLogger(__name__)

_LOOK_S = 1.0
_GOODBYE_S = 5.0
_STUCK_S = 120.0

Work = Callable[[threading.Event], None]


def alerting(settings: Settings) -> Callable[[Store], Work]:
    """In three steps: refuse bad settings before there is a store, take in what is open in it, and run."""
    couriers = Couriers.of(settings.alerts.all_receivers())
    policy = Policy(settings.alerts, Router(settings.alerts, couriers.pagers), couriers.refresh_s)
    scheduler = scheduler_to_act_on(settings)

    def start(store: Store) -> Work:
        if not (couriers.receivers or scheduler):
            return partial(count_findings, settings.alerts, store) if settings.monitoring.listen else _rest
        service = Service(settings, store, couriers, policy, scheduler=scheduler)
        service.look()
        return service.run

    return start


def _rest(stop: threading.Event) -> None:
    stop.wait()


class Service:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        couriers: Couriers,
        policy: Policy,
        clock: Callable[[], float] = time.time,
        scheduler: Scheduler | None = None,
    ) -> None:
        writer = Writer(secrets.token_hex(8), as_text(socket.gethostname()), os.getpid())
        self.actions = Actions(settings, store, scheduler, clock) if scheduler else None
        self._setup = Setup(settings, Folder(store), writer, policy, couriers, self.actions)
        self._clock = clock
        self._lease = Lease(self._setup.folder, writer)
        self._journal: Journal | None = None  # while it stands by
        self._leader: Leader | None = None
        self._said: str | None = None
        with self._setup.folder.using():
            self._setup.folder.prepare()
        metrics.start_counting(list(couriers.receivers))

    def run(self, stop: threading.Event, look_s: float = _LOOK_S) -> None:
        couriers, look_s = self._setup.couriers, max(look_s, disk.rest_s(self._setup.folder.root))
        with closing(self), watched("alerts", _STUCK_S) as beat:
            while not stop.is_set():
                beat()
                next_look = time.monotonic() + (0 if self.look() else look_s)
                while couriers.busy and (left_s := next_look - time.monotonic()) > 0:
                    self.deliver(couriers.results(left_s))
                stop.wait(next_look - time.monotonic())
            self._say_goodbye()

    def look(self, *, hurry: bool = False) -> bool:
        """True if there is more to read at once."""
        behind, trouble = False, None
        with self._surviving():
            if leader := self._leader or self._try_to_lead():
                self._lease.take_lock()
                try:
                    behind = leader.look(self._clock(), hurry=hurry)
                except OSError as error:  # it only read, so what is in the outbox can still go
                    trouble = f"No new alert can be raised until the store can be read: {error}."
        self.deliver(self._setup.couriers.results(0))
        if self._leader:
            self._say(trouble)
        metrics.LEADER.set(self._leader is not None and trouble is None)
        return behind

    def deliver(self, results: list[Result]) -> None:
        if self._leader:
            with self._surviving():
                self._leader.deliver(results, self._clock())

    def close(self) -> None:
        self._lease.close()

    def _try_to_lead(self) -> Leader | None:
        metrics.stand_by()
        journal = self._journal = self._journal or Journal(self._setup.folder)
        if self._lease.is_free(journal, self._clock()):
            self._leader, self._journal = Leader(self._setup, journal, self._clock()), None
        elif journal.last:
            writer = journal.last.writer
            self._say(f"Process {writer.pid} on {writer.host} does this store's alerting. Standing by.")
        return self._leader

    def _say_goodbye(self) -> None:
        """Send what is due, for a few seconds. The rest stays in the outbox."""
        couriers, deadline = self._setup.couriers, time.monotonic() + _GOODBYE_S
        if self.actions:
            self.actions.wait(_GOODBYE_S / 2)
        while self._leader and self.look(hurry=True) and time.monotonic() < deadline:
            pass
        while couriers.busy and (left_s := deadline - time.monotonic()) > 0:
            self.deliver(couriers.results(left_s))
        if self._leader:
            with self._surviving():
                self._leader.stop(self._clock())

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """What was not committed is forgotten, and worked out again from the store."""
        try:
            yield
        except Overtaken:
            self._leader = self._journal = None
        except OSError as error:
            self._leader = self._journal = None
            self._say(f"No alert can be sent until the store can be used again: {error.strerror}.")

    def _say(self, trouble: str | None) -> None:
        if trouble != self._said:
            log.warning(printable(trouble or "This process does the alerting now."))
        self._said = trouble
