"""The work of the one process that leads. It writes down what it will send, and only then sends it."""

import logging
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from gpulens_alerts import follower, metrics, outbox, wording
from gpulens_alerts.actions.background import Actions
from gpulens_alerts.controls import Controls, Orders, Probe
from gpulens_alerts.couriers import Couriers, Result
from gpulens_alerts.filling import Filling
from gpulens_alerts.folder import Folder
from gpulens_alerts.heartbeat import Heartbeat
from gpulens_alerts.journal import Journal, Writer
from gpulens_alerts.lease import BEAT_S
from gpulens_alerts.policy import Policy
from gpulens_alerts.state import Channel, Entry, digest
from gpulens_alerts.tidying import Tidier
from gpulens_alerts.tracking import track
from gpulens_core.findings import counted
from gpulens_core.settings import Settings
from gpulens_core.settings.receivers import ReceiverSettings
from gpulens_core.store.read import reading
from gpulens_core.text import printable

log = logging.getLogger(__name__)

_REST_S_PER_FINDING = 0.001
_LONGEST_REST_S = 10.0


@dataclass(frozen=True)
class Setup:
    settings: Settings
    folder: Folder
    writer: Writer
    policy: Policy
    couriers: Couriers
    actions: Actions | None = None


class Leader:
    """A method that writes may raise Overtaken or OSError, after which the object is of no more use."""

    def __init__(self, setup: Setup, journal: Journal, now: float) -> None:
        self._setup, self._journal, self._state = setup, journal, journal.state
        self._settings = setup.settings.alerts
        self._controls = Controls(setup.folder)
        self._tidier = Tidier(setup.folder, journal, self._controls, self._settings.keep_log_s)
        self._heartbeat = Heartbeat(setup.settings, setup.folder.store, now)
        self._filling = Filling(setup.settings, setup.folder.store)
        self._reported = len(self._state.log)
        self._orders, self._review_at = Orders(), 0.0
        if journal.last is None:
            with reading(setup.folder.store):
                track(self._state, follower.still_open(setup.folder.store), self._settings, now, first=True)
        self._adopt_receivers()
        journal.commit(setup.writer, now, always=True)
        self._warn_of_strays()

    def look(self, now: float, *, hurry: bool = False) -> bool:
        """Take in what is new, and queue what is due. True if more is waiting to be read at once."""
        state = self._state
        news = follower.since(self._setup.folder.store, state.cursors, now)
        track(state, news, self._settings, now)
        if news.findings or hurry:
            self._review_at = 0
        if news.complete:  # until then, what looks open may have ended long ago
            orders = self._controls.orders(now)
            self._filling.check(state, now)
            if actions := self._setup.actions:
                if actions.annotate(state):
                    self._review_at = 0
                if not hurry:
                    actions.start_round(state, orders)
            if orders != self._orders or not 0 < self._review_at - now <= _LONGEST_REST_S:
                self._review(orders, now, hurry)
            self._take_up(orders.probes, now)
            self._heartbeat.beat(state, now)
        outbox.expire(state, self._settings, now)
        return bool(news.cursors) and not news.complete

    def deliver(self, results: list[Result], now: float) -> None:
        state, couriers, journal = self._state, self._setup.couriers, self._journal
        for delivery, error in results:
            outbox.settle(state, delivery, error, now)
        idle = [name for name in couriers.receivers if name not in couriers.busy]
        taken = list(filter(None, [outbox.take(state, name, now) for name in idle]))
        beat_due = journal.last is None or not 0 <= now - journal.last.at < BEAT_S
        journal.commit(self._setup.writer, now, always=beat_due)
        for delivery in taken:
            couriers.start(delivery)
        self._report(now)
        self._tidier.tidy(self._setup.writer, now)
        self._reported = len(state.log)

    def stop(self, now: float) -> None:
        self._journal.commit(self._setup.writer, now, stopped=True)
        if waiting := len(self._state.outbox):
            log.warning("Left %s in the outbox for the next start.", counted(waiting, "message"))

    def _review(self, orders: Orders, now: float, hurry: bool) -> None:
        """With thousands of findings open it is costly, so while nothing changes it is done less often."""
        state = self._state
        self._setup.policy.review(state, orders, now, hurry=hurry)
        metrics.report_findings(state)
        rest_s = min(len(state.findings) * _REST_S_PER_FINDING, _LONGEST_REST_S)
        dues = (tracked.due for tracked in state.findings.values() if tracked.due > now)
        self._orders, self._review_at = orders, min([now + rest_s, *dues])

    def _adopt_receivers(self) -> None:
        """The settings may have been mended since the last start, so what failed is tried at once.

        A receiver with a new address has not heard of what is firing.
        """
        state = self._state
        before, state.channels = state.channels, {}
        moved = set()
        for receiver in self._settings.all_receivers():
            address = _address(receiver)
            channel = before.get(receiver.name, Channel(address))
            if channel.address != address:
                channel = Channel(address)
                moved.add(receiver.name)
            state.channels[receiver.name] = replace(channel, failures=0, retry_at=0)
        for name, told in state.told.items():
            if told.lost or (told.receiver in moved and name in state.heard):
                state.told[name] = replace(told, at=0)

    def _warn_of_strays(self) -> None:
        state = self._state
        waiting = Counter(delivery.receiver for delivery in state.outbox.values())
        firing = Counter(told.receiver for told in state.told.values())
        for name in sorted({*waiting, *firing} - {*state.channels}):
            log.warning(
                'The receiver "%s" is no longer in the settings, but has %s waiting and %s firing. '
                "They wait for a receiver of that name: see `gpulens alerts status`.",
                name,
                counted(waiting[name], "message"),
                counted(firing[name], "alert"),
            )

    def _take_up(self, probes: list[Probe], now: float) -> None:
        state, cluster = self._state, self._setup.settings.cluster
        for probe in (each for each in probes if each.id not in state.tests):
            for receiver in (name for name in probe.receivers if name in state.channels):
                for message in wording.probe(probe.id, probe.by, cluster, self._settings.dashboard_url, now):
                    outbox.add(state, receiver, message, now)
        state.tests = {probe.id: probe.at for probe in probes}

    def _report(self, now: float) -> None:
        for entry in list(self._state.log.values())[self._reported :]:
            metrics.DELIVERIES.add(1, entry.receiver, entry.outcome)
            log.log(logging.WARNING if entry.error else logging.INFO, printable(_line(entry)))
        metrics.report_outbox(self._state, now)


def _address(receiver: ReceiverSettings) -> str:
    """Passwords can be guessed, so the parts of a URL that hold them are left out."""
    return digest((receiver.url or "").partition("?")[0].rpartition("@")[2])[:4]


def _line(entry: Entry) -> str:
    what = f"{entry.title} ({entry.reason}, alert {entry.key})"
    if entry.error is None:
        return f'Delivered to "{entry.receiver}": {what}.'
    sequel = "It will be tried again." if entry.outcome == "retrying" else "It will not be sent."
    return f'Not delivered to "{entry.receiver}": {what}: {entry.error}. {sequel}'
