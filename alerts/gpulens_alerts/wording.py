"""Makes the notifications: their titles, notes, totals and links."""

import heapq
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlencode

from msgspec.structs import replace

from gpulens_alerts.controls import Acknowledgement
from gpulens_alerts.notification import (
    LOW_DISK,
    MOST_FINDINGS,
    MOST_NAMES,
    Finding,
    Notification,
    Reason,
    Severity,
)
from gpulens_alerts.state import RANK, Alert, total
from gpulens_core.findings import counted, runbook_of
from gpulens_core.text import printable

_TITLE_CHARS = 235  # which leaves room for the mark of a simulation
_MOST_KINDS = 3
_MOST_ACTIONS = 3
_CAPITALS = {"io": "I/O", "cpu": "CPU", "gpu": "GPU"}


class Occasion(NamedTuple):
    reason: Reason
    severity: Severity
    previous_severity: Severity | None = None
    acknowledgement: Acknowledgement | None = None
    held: Sequence[Finding] = ()
    forgotten: int = 0  # ended findings that are no longer kept
    forgotten_cost: float | None = None
    acted: Sequence[str] = ()  # what was done about the nodes, a sentence for each


def notification(
    alert: Alert, findings: Sequence[Finding], occasion: Occasion, dashboard: str | None, now: float
) -> Notification:
    """While it fires it is about what is still open, but its cost is that of all. The outbox gives its id."""
    resolved = occasion.reason == "resolved"
    current = [each for each in findings if each.end is None] or findings
    shown = tuple(_shown(each, dashboard) for each in heapq.nsmallest(MOST_FINDINGS, current, key=_rank))
    nodes = len({node for each in current for node in each.nodes})
    return Notification(
        id="",
        key=alert.key,
        status="resolved" if resolved else "firing",
        reason=occasion.reason,
        severity=occasion.severity,
        previous_severity=occasion.previous_severity,
        title=_title(alert, current, nodes),
        cluster=alert.cluster,
        kind=alert.kind,
        created=moment(now),
        start=min((each.start for each in findings), default=moment(alert.onsets[0])),
        end=max((each.end for each in findings if each.end), default=moment(now)) if resolved else None,
        findings=shown,
        finding_count=len(current),
        node_count=nodes,
        lost_gpu_seconds=total([occasion.forgotten_cost, *(each.lost_gpu_seconds for each in findings)]),
        simulated=alert.simulated,
        note=_note(occasion, ended=occasion.forgotten + len(findings) - len(current)),
        url=shown[0].url if shown else dashboard,
    )


def probe(key: str, by: str, cluster: str, dashboard: str | None, now: float) -> list[Notification]:
    """A made-up alert and its resolution, with all that a real one has."""
    finding = Finding(
        id="test",
        kind="thermal_throttling",
        severity="warning",
        cluster=cluster,
        start=moment(now),
        summary=f"This is a test from `gpulens alerts test`, run by {by}. Nothing is wrong.",
        action="Nothing. Its resolution follows at once.",
        place="no node",
        runbook=runbook_of("thermal_throttling"),
    )
    finding = replace(_shown(finding, dashboard), url=dashboard)
    firing = _bare(f"test_{key}", "test", "Test of gpulens alerts", cluster, dashboard, now)
    firing = replace(firing, severity="warning", findings=(finding,), finding_count=1)
    ended = (replace(finding, end=moment(now)),)
    return [firing, replace(firing, status="resolved", end=moment(now), findings=ended)]


def heartbeat(cluster: str, dashboard: str | None, now: float) -> Notification:
    return _bare("heartbeat", "heartbeat", "gpulens is running", cluster, dashboard, now)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _bare(key: str, reason: Reason, title: str, cluster: str, url: str | None, now: float) -> Notification:
    return Notification(
        id="",
        key=key,
        status="firing",
        reason=reason,
        severity="info",
        title=title,
        cluster=cluster,
        kind=reason,
        created=moment(now),
        start=moment(now),
        url=url,
    )


def _rank(finding: Finding) -> tuple[int, float, datetime, str]:
    return -RANK[finding.severity], -(finding.lost_gpu_seconds or 0), finding.start, finding.id


def _shown(finding: Finding, dashboard: str | None) -> Finding:
    def link(**query: str) -> str | None:
        if finding.kind == LOW_DISK:
            return None
        return dashboard and f"{dashboard.rstrip('/')}/?{urlencode(query)}"

    return replace(
        finding,
        nodes=finding.nodes[:MOST_NAMES],
        gpus=finding.gpus[:MOST_NAMES],
        jobs=finding.jobs[:MOST_NAMES],
        url=link(finding=finding.id),
        runbook_url=link(runbook=finding.kind),
    )


def _title(alert: Alert, findings: Sequence[Finding], nodes: int) -> str:
    if not findings:
        text = f"Storm in cluster {alert.cluster}"  # its last finding has an alert of its own now
    elif len(findings) == 1:
        text = f"{_name(findings[0].kind)} on {findings[0].place}"
    else:
        where = findings[0].nodes[0] if nodes == 1 and findings[0].nodes else counted(nodes, "node")
        if len({each.kind for each in findings}) == 1:
            text = f"{_name(findings[0].kind)} on {where} ({counted(len(findings), 'finding')})"
        else:
            text = f"{counted(len(findings), 'finding')} on {where}: {_tally(findings)}"
    text = f"Over before it could be told: {text}" if alert.missed else text
    text = f"Storm: {text}" if alert.storm and len(findings) > 1 else text
    text = printable(text)
    text = text if len(text) <= _TITLE_CHARS else f"{text[: _TITLE_CHARS - 1]}…"
    return f"{text} (simulated)" if alert.simulated else text


def _name(kind: str) -> str:
    first, *rest = kind.split("_")
    return " ".join([_CAPITALS.get(first, first.capitalize()), *rest])


def _tally(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.kind for finding in findings).most_common()
    named = [f"{count:,} {kind}" for kind, count in counts[:_MOST_KINDS]]
    others = sum(count for _, count in counts[_MOST_KINDS:])
    return ", ".join(named + ([counted(others, "other")] if others else []))


def _note(occasion: Occasion, ended: int) -> str | None:
    firing = occasion.reason != "resolved"
    acknowledged = occasion.acknowledgement if firing else None
    more = max(len(occasion.acted) - _MOST_ACTIONS, 0)
    sentences = (
        *occasion.acted[:_MOST_ACTIONS],
        more and f"For {more:,} more, see: gpulens actions",
        acknowledged and f"Acknowledged by {': '.join(filter(None, (acknowledged.by, acknowledged.note)))}",
        ended and f"Already ended: {counted(ended, 'finding')}",
        firing and occasion.held and f"It also explains: {_tally(occasion.held)}",
    )
    return printable(" ".join(f"{str(each).rstrip('.')}." for each in sentences if each)) or None
