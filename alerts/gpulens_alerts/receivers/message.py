"""What a person reads, whichever service brings it. Each part is one line of bounded length."""

from typing import NamedTuple

from gpulens_alerts.notification import LOW_DISK, Finding, Notification
from gpulens_core.findings import clock, cost, counted, some_of
from gpulens_core.text import duration, printable

_MOST_OTHERS = 4
_LINE_CHARS, _SENTENCE_CHARS = 300, 1000
_BREAK = "\N{ZERO WIDTH SPACE}"
_ANGLES = "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
_DEFUSED = str.maketrans(dict(zip("<>", _ANGLES, strict=True)) | {"@": f"@{_BREAK}"})


class Message(NamedTuple):
    headline: str
    lead: list[str]  # the summary and the note
    facts: dict[str, str]
    action: str | None
    others: list[str]  # the group's other findings, under a heading
    references: list[str]  # the alert's key, and commands in place of links that are missing
    links: dict[str, str]  # from the settings, not from users

    def body(self) -> str:
        facts = self.facts | ({"Next": self.action} if self.action else {})
        parts = (
            self.lead,
            [f"{label}: {text}" for label, text in facts.items()],
            self.others,
            self.references,
        )
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def chat_body(self) -> str:
        """For a service that will pass it on as we know not what."""
        links = "\n".join(f"{label}: {url}" for label, url in self.links.items())
        return "\n".join(filter(None, (defused(self.body()), links)))


def compose(alert: Notification) -> Message:
    headline = _line(f"{_state(alert)}: {alert.title}")
    note = [_line(alert.note, _SENTENCE_CHARS)] if alert.note else []
    if not alert.findings:
        return Message(headline, note, {}, None, [], [], {"Dashboard": alert.url} if alert.url else {})
    worst, firing = alert.findings[0], alert.status == "firing"
    summary = _line(worst.summary if firing else f"It was: {worst.summary}", _SENTENCE_CHARS)
    links = {"Incident": alert.url or worst.url, "Runbook": worst.runbook_url if firing else None}
    return Message(
        headline,
        [summary, *note],
        {label: _line(text) for label, text in _facts(alert, worst).items() if text},
        _line(worst.action, _SENTENCE_CHARS) if firing else None,
        _others(alert) if firing else [],
        [_handle(alert), *map(_line, _commands(alert, worst) if firing else [])],
        {label: url for label, url in links.items() if url},
    )


def defused(text: str) -> str:
    """It looks much the same, but makes no mention, tag or disguised link in any chat's markup."""
    return text.translate(_DEFUSED).replace("](", f"]{_BREAK}(")


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _line(text: str, most: int = _LINE_CHARS) -> str:
    return cut(printable(text[: most + 1]), most)


def _state(alert: Notification) -> str:
    severity = alert.severity.upper()
    if alert.status == "resolved":
        return "RESOLVED"
    return {
        "escalated": f"NOW {severity}",
        "updated": f"{severity}, updated",
        "repeat": f"STILL {severity}",
        "acknowledged": "ACKNOWLEDGED",
        "test": "TEST",
        "heartbeat": "HEARTBEAT",
    }.get(alert.reason, severity)


def _handle(alert: Notification) -> str:
    if alert.status == "firing" and alert.reason not in ("acknowledged", "test"):
        return f"Acknowledge: gpulens alerts ack {alert.key}"
    return f"Alert: {alert.key}"


def _commands(alert: Notification, worst: Finding) -> list[str]:
    if worst.kind == LOW_DISK:
        return []
    incident = [] if worst.url or alert.reason == "test" else [f"Incident: gpulens findings {worst.id}"]
    runbook = f"Runbook: gpulens findings --runbook {worst.kind} ({worst.runbook})"
    return incident if worst.runbook_url else [*incident, runbook]


def _facts(alert: Notification, worst: Finding) -> dict[str, str | None]:
    spread = alert.finding_count > 1 and alert.node_count > 1
    place = f"{counted(alert.node_count, 'node')}, worst {worst.place}" if spread else worst.place
    cluster = f"cluster {alert.cluster}"
    firing = alert.status == "firing"
    lasted = duration(max(((alert.end or alert.created) - alert.start).total_seconds(), 0))
    return {
        "Where": place if place == cluster else f"{place} ({cluster})",
        "Job": _job(worst),
        "Since" if firing else "Began": f"{clock(alert.start)} UTC ({'' if firing else 'lasted '}{lasted})",
        "Cost so far" if firing else "Cost": cost(alert.lost_gpu_seconds),
    }


def _job(finding: Finding) -> str:
    """Each name is cut on its own, so that a long one cannot push the owner out."""
    others = [job for job in finding.jobs if job != finding.job]
    parts = (
        finding.job and cut(finding.job, 100),
        finding.user and f"user {cut(finding.user, 64)}",
        finding.namespace and f"namespace {cut(finding.namespace, 64)}",
    )
    rest = some_of([cut(job, 40) for job in others], "other jobs" if finding.job else "jobs")
    return "; also ".join(filter(None, (", ".join(filter(None, parts)), rest)))


def _others(alert: Notification) -> list[str]:
    shown, count = alert.findings[1 : 1 + _MOST_OTHERS], alert.finding_count - 1
    if not shown:
        return []
    heading = f"{counted(count, 'more finding')}{', the worst of them' if count > len(shown) else ''}:"
    return [heading, *(_line(f"• {each.summary}") for each in shown)]
