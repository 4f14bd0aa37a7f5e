"""What the commands and the dashboard show, as plain values that are also the commands' JSON."""

import heapq
from collections import defaultdict
from typing import Any

import msgspec

from gpulens_alerts import history
from gpulens_alerts.controls import Acknowledgement, Controls, Orders, Silence, holding
from gpulens_alerts.folder import Folder
from gpulens_alerts.journal import Journal
from gpulens_alerts.lease import TAKEOVER_S
from gpulens_alerts.notification import Finding
from gpulens_alerts.state import RANK, Channel, Entry, State, worst
from gpulens_alerts.wording import Occasion, moment, notification
from gpulens_core.findings import some_of

Json = dict[str, Any]

_CLOCKS_APART_S = 86_400  # a finding is dated by its node's clock, and the log by alerting's


def overview(folder: Folder, now: float) -> Json:
    journal, orders = Journal(folder), Controls(folder).orders(now)
    state = journal.state
    return {
        "process": _process(journal, now),
        "alerts": _alerts(state, orders, now),
        "quiet": _quiet(state),
        "silences": [silence_json(each) for each in orders.silences],
        "receivers": _receivers(state),
        "failed": [entry_json(each) for each in state.failed.values()],
    }


def standing(folder: Folder, finding_id: str, since: float, now: float) -> Json:
    """What alerting has done about one finding, which began at `since`. Deliveries are newest first."""
    journal, orders = Journal(folder), Controls(folder).orders(now)
    state = journal.state
    tracked = state.findings.get(finding_id)
    # A message names only the worst of its alert's findings.
    key = tracked and tracked.alert
    log = history.entries(folder, state, since - _CLOCKS_APART_S)
    told = [entry for entry in log if finding_id in entry.findings or entry.key == key]
    covering = [each for each in orders.silences if tracked and each.covers(tracked.finding)]
    return {
        "process": _process(journal, now),
        "alert": next((each for each in _alerts(state, orders, now) if finding_id in each["findings"]), None),
        "quiet": next((each for each in _quiet(state) if each["id"] == finding_id), None),
        "silences": [silence_json(each) for each in covering],
        "deliveries": [entry_json(each) for each in sorted(told, key=lambda entry: entry.at)[::-1]],
    }


def matching(silence: Json) -> str:
    return "; ".join(
        f"{label} {some_of(list(names), 'of them')}" for label, names in silence["match"].items()
    )


def why_quiet(finding: Json) -> str:
    return (
        (finding["silenced_by"] and f"silence {finding['silenced_by']}")
        or (finding["held_by"] and f"explained by {finding['held_by']}")
        or ("about to be told" if finding["routed"] else "no receiver takes it")
    )


def outcome_of(entry: Json) -> str:
    tries = f" (try {entry['tries']})" if entry["tries"] > 1 else ""
    return f"{entry['outcome']}{tries}" + (f": {entry['error']}" if entry["error"] else "")


def is_running(folder: Folder, now: float) -> bool:
    process = _process(Journal(folder), now)
    return bool(process and process["running"])


def _process(journal: Journal, now: float) -> Json | None:
    if (last := journal.last) is None:
        return None
    running = not last.stopped and now - last.at < TAKEOVER_S
    return {"running": running, "host": last.writer.host, "pid": last.writer.pid, "seen": moment(last.at)}


def deliveries(
    folder: Folder, name: str | None, receiver: str | None, undelivered: bool, most: int
) -> list[Json]:
    """The last `most` entries, oldest first. `name` is that of an alert, a finding or a message."""
    wanted = (
        (entry.at, number, entry)
        for number, entry in enumerate(history.entries(folder, Journal(folder).state))
        if name in (None, entry.key, entry.id, *entry.findings)
        and receiver in (None, entry.receiver)
        and not (undelivered and entry.outcome == "delivered")
    )
    return [entry_json(entry) for *_, entry in reversed(heapq.nlargest(most, wanted))]


def entry_json(entry: Entry) -> Json:
    return msgspec.structs.asdict(entry) | {"at": moment(entry.at)}


def silence_json(silence: Silence) -> Json:
    match = msgspec.to_builtins(silence.match) | (
        {"findings": sorted(silence.findings)} if silence.findings else {}
    )
    times = {"at": moment(silence.at), "until": moment(silence.until)}
    return {"id": silence.id, "match": match, "reason": silence.reason, "by": silence.by} | times


def acknowledgement_json(acknowledgement: Acknowledgement) -> Json:
    return {"by": acknowledgement.by, "at": moment(acknowledgement.at), "note": acknowledgement.note}


def members(state: State) -> dict[str, list[Finding]]:
    """The open findings of each alert."""
    found = defaultdict(list)
    for tracked in state.findings.values():
        if tracked.alert and not tracked.ended:
            found[tracked.alert].append(tracked.finding)
    return dict(found)


def _alerts(state: State, orders: Orders, now: float) -> list[Json]:
    alerts = []
    for key, findings in members(state).items():
        message = notification(state.alerts[key], findings, Occasion("new", worst(findings)), None, now)
        ack = holding(orders.acknowledgements.get(key), message.severity)
        alerts.append(
            {name: getattr(message, name) for name in ("key", "severity", "title", "cluster", "start")}
            | {
                "findings": [finding.id for finding in findings],
                "receivers": sorted(told.receiver for told in state.told.values() if told.key == key),
                "silenced": all(
                    any(each.covers(finding) for each in orders.silences) for finding in findings
                ),
                "acknowledged": acknowledgement_json(ack) if ack else None,
            }
        )
    return sorted(alerts, key=lambda alert: (-RANK[alert["severity"]], alert["start"]))


def _quiet(state: State) -> list[Json]:
    """Open findings that nobody has been told of."""
    return [
        {name: getattr(tracked.finding, name) for name in ("id", "kind", "severity", "place")}
        | {name: getattr(tracked, name) for name in ("routed", "silenced_by", "held_by")}
        for tracked in sorted(state.findings.values(), key=lambda each: -RANK[each.finding.severity])
        if not (tracked.alert or tracked.ended)
    ]


def _receivers(state: State) -> list[Json]:
    waiting = defaultdict(list)
    for delivery in state.outbox.values():
        waiting[delivery.receiver].append(delivery.notification.created)
    names = {*state.channels, *waiting, *(told.receiver for told in state.told.values())}
    return [
        {
            "name": name,
            "configured": name in state.channels,
            "waiting": len(waiting[name]),
            "waiting_since": min(waiting[name], default=None),
            "last_delivered": moment(channel.delivered) if channel.delivered else None,
            "error": channel.error,
        }
        for name, channel in ((name, state.channels.get(name, Channel())) for name in sorted(names))
    ]
