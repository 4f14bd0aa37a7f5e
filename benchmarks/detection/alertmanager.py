"""Groups alerts as Alertmanager does by default. A group is one alarm, however often it is repeated."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .prometheus import Prometheus
from .rules import Rule
from .scoring import Alarm, Sign
from .signals import SIGNALS

GROUP_WAIT_S, GROUP_INTERVAL_S = 30, 300


class Alert(NamedTuple):
    node: str
    gpu_uuid: str | None
    run_id: str | None
    fired_s: int
    resolved_s: int
    rule: Rule


def alarms_of(rules: Iterable[Rule], prometheus: Prometheus) -> list[Alarm]:
    return grouped(Alert(*row, rule) for rule in rules for row in prometheus.alerts(rule).iter_rows())


def grouped(alerts: Iterable[Alert]) -> list[Alarm]:
    groups = defaultdict(list)
    for alert in sorted(alerts, key=lambda a: (a.fired_s, a.node, a.gpu_uuid or "", a.resolved_s)):
        where = {"node": alert.node, "job": alert.run_id or alert.node, "cluster": ""}[alert.rule.group_by]
        groups[alert.rule.family, where].append(alert)
    return [_alarm(told) for group in groups.values() for told in _episodes(group)]


def _episodes(alerts: list[Alert]) -> Iterator[list[Alert]]:
    """A group is flushed after its wait and then at each interval, until a flush finds nothing firing."""
    members: list[Alert] = []
    first_flush_s = last_flush_s = 0
    for alert in alerts:
        if members and alert.fired_s > last_flush_s:
            if last_flush_s > first_flush_s:  # otherwise all had resolved before anyone was told
                yield members
            members = []
        if not members:
            first_flush_s = last_flush_s = alert.fired_s + GROUP_WAIT_S
        members.append(alert)
        if alert.resolved_s > last_flush_s:
            last_flush_s += -((last_flush_s - alert.resolved_s) // GROUP_INTERVAL_S) * GROUP_INTERVAL_S
    if last_flush_s > first_flush_s:
        yield members


def _alarm(alerts: list[Alert]) -> Alarm:
    signals = [SIGNALS[name] for name in dict.fromkeys(alert.rule.signal for alert in alerts)]
    return Alarm(
        kinds=tuple(dict.fromkeys(kind for signal in signals for kind in signal.kinds)),
        signs=tuple(Sign(a.fired_s, (a.node,), (a.gpu_uuid,) if a.gpu_uuid else ()) for a in alerts),
        pages=any(signal.pages for signal in signals),
        text=alerts[0].rule.family,
    )
