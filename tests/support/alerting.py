"""Alerting on a clock that the test moves: in memory, over a store, or in a process that can be killed."""

import threading
from collections import defaultdict

import msgspec

from gpulens_alerts import outbox
from gpulens_alerts.controls import Acknowledgement, Orders, Silence
from gpulens_alerts.couriers import Couriers
from gpulens_alerts.follower import News
from gpulens_alerts.policy import Policy
from gpulens_alerts.routing import Router
from gpulens_alerts.service import Service
from gpulens_alerts.state import Channel, State
from gpulens_alerts.tracking import track
from gpulens_core.settings import Settings
from gpulens_core.settings.alerts import Match
from gpulens_core.store.commit import add_tables
from gpulens_core.store.lane import Draft
from gpulens_core.store.layout import Store
from support.results import T0, at, finding, table

EPOCH = T0.timestamp()


def settings_of(receivers=("chat",), **alerts):
    """A receiver is its settings, or only a name if nothing is really sent."""
    listed = [{"name": each} if isinstance(each, str) else each for each in receivers]
    return msgspec.convert({"alerts": {"receivers": listed, **alerts}}, Settings)


def live(name, seconds, **fields):
    """A finding as the pipeline commits it at that time."""
    times = {"start": at(seconds), "detected": at(seconds), "revision": round((EPOCH + seconds) * 1e6)}
    return finding(name, **times | fields)


class Timeline:
    """The policy and the outbox alone. A receiver named "pager" pages, and one named "forgetful" forgets."""

    def __init__(self, receivers=("chat",), **alerts):
        self.settings = settings_of(receivers, **alerts).alerts
        self.policy = Policy(self.settings, Router(self.settings, {"pager"}), {"forgetful": 60})
        self.state = State(channels={name: Channel() for name in receivers})
        self.orders = Orders()
        self.now = 0
        self.failing = {}  # by receiver: an error, or a function from a message to one
        self.tries = defaultdict(list)
        self.sent = defaultdict(list)
        self._rows = {}

    def open(self, name, **fields):
        self._write(live(name, self.now, **fields))

    def revise(self, name, **fields):
        self._write(self._rows[name] | {"revision": round((EPOCH + self.now) * 1e6) + 1} | fields)

    def end(self, *names):
        for name in names:
            self.revise(name, end=at(self.now))

    def job(self, run_id, namespace, end=None):
        self._track(News(jobs=[{"id": f"lab/{run_id}", "namespace": namespace, "end": end}]))

    def silence(self, seconds, findings=(), **match):
        until, match = EPOCH + self.now + seconds, msgspec.convert(match, Match)
        silence = Silence(
            at=0, by="ada", until=until, reason="work", match=match, findings=frozenset(findings)
        )
        self.orders.silences.append(silence)

    def acknowledge(self, message):
        made = Acknowledgement(at=0, by="ada", key=message.key, severity=message.severity, note="on it")
        self.orders.acknowledgements[message.key] = made

    def run(self, seconds, step=1):
        for _ in range(seconds // step):
            self.now += step
            now = EPOCH + self.now
            self.orders.silences = [each for each in self.orders.silences if now < each.until]
            self.policy.review(self.state, self.orders, now)
            outbox.expire(self.state, self.settings, now)
            for receiver in self.state.channels:
                while delivery := outbox.take(self.state, receiver, now):
                    outbox.settle(self.state, delivery, self._try(delivery), now)

    def story(self, receiver="chat"):
        """When each message arrived, why it was sent, and the findings that it carried."""
        return [
            (seconds, message.reason, " ".join(sorted(each.id for each in message.findings)))
            for seconds, message in self.sent[receiver]
        ]

    def leftovers(self):
        """The tables of the state that should empty once everything has ended, and have not."""
        tables = ("findings", "alerts", "told", "heard", "outbox", "pressure", "failed")
        return [name for name in tables if getattr(self.state, name)]

    def messages(self, receiver="chat"):
        return [message for _, message in self.sent[receiver]]

    def _try(self, delivery):
        error = self.failing.get(delivery.receiver)
        error = error(delivery.notification) if callable(error) else error
        self.tries[delivery.receiver].append((self.now, delivery.notification))
        if error is None:
            self.sent[delivery.receiver].append((self.now, delivery.notification))
        return error

    def _write(self, row):
        self._rows[row["id"]] = row
        self._track(News([row]))

    def _track(self, news):
        track(self.state, news, self.settings, EPOCH + self.now)


def publish(store, findings=(), jobs=(), topic="summaries", seconds=0):
    """One commit, as a stage of the pipeline makes it."""
    (lane,) = store.partition_lanes(topic, "test", 1)
    last = lane.last()
    draft = Draft(lane, last.number + 1 if last else 1)
    add_tables(draft, {"findings": table("findings", findings), "jobs": table("jobs", jobs)})
    return draft.commit(round((EPOCH + seconds) * 1e6))


class Inbox:
    """A receiver that keeps what it gets, and raises `error` while there is one."""

    refresh_s = error = None

    def __init__(self):
        self.messages = []

    def send(self, notification):
        if self.error:
            raise self.error
        self.messages.append(notification)

    def story(self):
        return [(each.reason, *(finding.id for finding in each.findings)) for each in self.messages]


class Process:
    """The service over a real store, moved on by hand. Closing it is all that a kill does to it."""

    def __init__(self, store, settings, seconds=0, **receivers):
        self.seconds = seconds
        self.couriers = Couriers(receivers) if receivers else Couriers.of(settings.alerts.all_receivers())
        self.service = _service(settings, store, self.couriers, lambda: EPOCH + self.seconds)

    def look(self, *times, leaving=()):
        """Look at each of those times, and wait for every receiver's answer but those of `leaving`."""
        for self.seconds in times:
            while self.service.look():
                pass
            while self.couriers.busy - {*leaving}:
                self.service.deliver(self.couriers.results(60))
        return self

    def kill(self):
        self.service.close()


def _service(settings, store, couriers, clock):
    policy = Policy(settings.alerts, Router(settings.alerts, couriers.pagers), couriers.refresh_s)
    return Service(settings, store, couriers, policy, clock)


def run_until_killed(root, settings, seconds):
    """`seconds` is a number in shared memory."""
    couriers = Couriers.of(settings.alerts.all_receivers())
    service = _service(settings, Store.open(root), couriers, lambda: EPOCH + seconds.value)
    service.run(threading.Event(), look_s=0.005)
