"""What alerting tells Prometheus: see docs/monitoring.md."""

from collections import Counter as Tally
from itertools import product
from typing import get_args

from gpulens_alerts.notification import LOW_DISK
from gpulens_alerts.state import Outcome, State
from gpulens_core.findings import KINDS, SEVERITIES
from gpulens_core.monitoring import Counter, Gauge

DELIVERIES = Counter("gpulens_alert_deliveries_total", "Tries and their outcomes.", "receiver", "outcome")
LEADER = Gauge("gpulens_alerts_leader", "1 if this process does the alerting, 0 if it stands by or cannot.")
_OPEN = Gauge("gpulens_open_findings", "Findings that are open.", "kind", "severity", "simulated")
_WAITING = Gauge("gpulens_alert_outbox_messages", "Messages that wait for a receiver.", "receiver")
_OLDEST = Gauge("gpulens_alert_outbox_oldest_seconds", "How long the oldest of them has waited.", "receiver")


def start_counting(receivers: list[str]) -> None:
    for labels in product(receivers, get_args(Outcome)):
        DELIVERIES.add(0, *labels)


def report_findings(state: State) -> None:
    counts: dict[tuple[str, ...], float] = dict.fromkeys(product(KINDS, SEVERITIES, ["false"]), 0)
    standing = (tracked.finding for tracked in state.findings.values() if not tracked.ended)
    findings = (each for each in standing if each.kind != LOW_DISK)
    counts.update(Tally((each.kind, each.severity, str(each.simulated).lower()) for each in findings))
    _OPEN.replace(counts)


def report_outbox(state: State, now: float) -> None:
    ages: dict[str, list[float]] = {name: [] for name in state.channels}
    for delivery in state.outbox.values():
        ages.setdefault(delivery.receiver, []).append(now - delivery.notification.created.timestamp())
    _WAITING.replace({(name,): len(each) for name, each in ages.items()})
    _OLDEST.replace({(name,): max(each, default=0) for name, each in ages.items()})


def stand_by() -> None:
    """Only the leader reports, so that a sum over processes is right."""
    for gauge in (_OPEN, _WAITING, _OLDEST):
        gauge.replace({})
