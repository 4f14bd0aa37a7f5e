"""Alerting with actions over a real store, on a clock that the test moves, and a scheduler in memory."""

import json
import threading

import msgspec

from gpulens_alerts.actions import asking
from gpulens_alerts.actions.audit import Audit
from gpulens_alerts.actions.scheduler import NodeState, SchedulerError
from gpulens_alerts.couriers import Couriers
from gpulens_alerts.policy import Policy
from gpulens_alerts.routing import Router
from gpulens_alerts.service import Service
from gpulens_core.settings import Settings
from support.alerting import EPOCH, Inbox, live, publish
from support.results import at


def fault(name, node, seconds=0, evidence=None, **fields):
    usual = {
        "kind": "hardware_fault",
        "severity": "critical",
        "evidence": json.dumps(evidence or {"xid": 79}),
    }
    return live(name, seconds, node=node, **usual | fields)


class Cluster:
    """Nodes n0, n1 and so on. `writes` is what was asked of it, and `error` what it answers to a write."""

    def __init__(self, count=20):
        self.state = {f"n{number}": NodeState(f"n{number}") for number in range(count)}
        self.writes = []
        self.error = self.list_error = None
        self.lists = 0
        self.answering = threading.Event()
        self.answering.set()

    def nodes(self):
        self.lists += 1
        self.answering.wait()
        if self.list_error:
            raise SchedulerError(self.list_error, None)
        return dict(self.state)

    def take_out(self, node, mark):
        self._write("out", node)
        self.drain(node.name, mark)

    def put_back(self, node):
        self._write("back", node)
        self.resume(node.name)

    def unmark(self, node):
        self._write("unmark", node)

    def drain(self, name, reason):
        self.state[name] = NodeState(name, withheld=True, unavailable=True, mark=reason, mark_holds=True)

    def resume(self, name):
        self.state[name] = NodeState(name)

    @property
    def out(self):
        return sorted(name for name, node in self.state.items() if node.withheld)

    def _write(self, what, node):
        if self.error:
            raise SchedulerError(self.error, None)
        self.writes.append((what, node.name))


class Acting:
    def __init__(self, store, cluster, seconds=0, **actions):
        section = {"mode": "on", "scheduler": "slurm"} | actions
        tree = {"cluster": "lab", "alerts": {"receivers": [{"name": "chat"}]}, "actions": section}
        settings = msgspec.convert(tree, Settings)
        self.store, self.cluster, self.seconds, self.inbox = store, cluster, seconds, Inbox()
        self._couriers = Couriers({"chat": self.inbox})
        policy = Policy(settings.alerts, Router(settings.alerts))
        self.service = Service(settings, store, self._couriers, policy, self.clock, cluster)
        self.look()

    def clock(self):
        return EPOCH + self.seconds

    def look(self, after_s=0, *, wait=True):
        self.seconds += after_s
        self.service.look()
        if wait:
            self.service.actions.wait(120)
        while self._couriers.busy:
            self.service.deliver(self._couriers.results(60))
        return self

    def see(self, *findings):
        """Commit them, and look until they are due and told of."""
        publish(self.store, findings, seconds=self.seconds)
        return self.look().look(3).look(3)

    def open(self, name, node, **fields):
        return self.see(fault(name, node, self.seconds, **fields))

    def end(self, name, node):
        return self.see(fault(name, node, self.seconds, end=at(self.seconds)))

    def undo(self, name, cluster="lab"):
        return asking.undo(Audit(self.store), name, "repaired", cluster, lambda _: self.cluster, self.clock)

    def records(self):
        audit = Audit(self.store)
        audit.catch_up()
        return audit.records

    def steps(self, finding=None):
        return [each.step for each in self.records() if finding in (None, each.action.finding)]

    def notes(self):
        return [(each.reason, each.note) for each in self.inbox.messages]

    def close(self):
        self.service.close()
