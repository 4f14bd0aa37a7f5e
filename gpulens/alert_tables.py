"""What `gpulens alerts` prints for people. It is given what `--json` prints."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import typer

from gpulens.display import print_table, print_wrapped
from gpulens_alerts.status import Json, matching, outcome_of, why_quiet
from gpulens_core.findings import clock

_MOST_ROWS = 20


def print_status(status: Json) -> None:
    print_process(status["process"])
    if not status["alerts"]:
        print_wrapped("No alert is firing.")
    _section(
        "Firing", ("ALERT", "SEVERITY", "SINCE (UTC)", "TO", "STATE", "WHAT"), map(_alert, status["alerts"])
    )
    _section(
        "Open, but not told", ("FINDING", "SEVERITY", "KIND", "WHERE", "WHY"), map(_quiet, status["quiet"])
    )
    _section("Silences", ("SILENCE", "UNTIL (UTC)", "FOR", "BY", "REASON"), map(_silence, status["silences"]))
    receivers = map(_receiver, status["receivers"])
    _section("Receivers", ("RECEIVER", "LAST DELIVERY (UTC)", "WAITING", "TROUBLE"), receivers)
    _section("Could not be delivered", _LOG_HEADER, map(_entry, reversed(status["failed"])))


def print_process(process: Json | None) -> None:
    if process is None:
        print_wrapped("Alerting has never run on this store. Start it with `gpulens alerts --webhook URL`.")
    elif process["running"]:
        print_wrapped(f"Alerting is running, as process {process['pid']} on {process['host']}.")
    else:
        print_wrapped(f"Alerting is NOT running. It last ran at {clock(process['seen'])} UTC.")


def print_log(entries: Sequence[Json]) -> None:
    if entries:
        print_table(_LOG_HEADER, map(_entry, entries))
    else:
        print_wrapped("No such deliveries are in the log.")


def _section(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    if rows := list(rows):
        typer.echo(f"\n{title}")
        print_table(header, rows[:_MOST_ROWS])
        if len(rows) > _MOST_ROWS:
            print_wrapped(f"And {len(rows) - _MOST_ROWS:,} more, which --json lists.")


def _alert(alert: Json) -> list[str]:
    acknowledged = alert["acknowledged"] and f"acknowledged by {alert['acknowledged']['by']}"
    state = ", ".join(filter(None, (acknowledged, alert["silenced"] and "silenced"))) or "firing"
    receivers = ", ".join(alert["receivers"]) or "-"
    return [alert["key"], alert["severity"], clock(alert["start"]), receivers, state, alert["title"]]


def _quiet(finding: Json) -> list[str]:
    return [finding["id"], finding["severity"], finding["kind"], finding["place"], why_quiet(finding)]


def _silence(silence: Json) -> list[str]:
    return [silence["id"], clock(silence["until"]), matching(silence), silence["by"], silence["reason"]]


def _receiver(receiver: Json) -> list[str]:
    since = f" since {_time(receiver['waiting_since'])}" if receiver["waiting"] else ""
    trouble = receiver["error"] if receiver["configured"] else "no longer in the settings"
    return [
        receiver["name"],
        _time(receiver["last_delivered"]),
        f"{receiver['waiting']:,}{since}",
        trouble or "-",
    ]


_LOG_HEADER = ("TIME (UTC)", "RECEIVER", "ALERT", "MESSAGE", "OUTCOME", "WHAT")


def _entry(entry: Json) -> list[str]:
    message = f"test, {entry['status']}" if entry["reason"] == "test" else entry["reason"]
    return [clock(entry["at"]), entry["receiver"], entry["key"], message, outcome_of(entry), entry["title"]]


def _time(moment: datetime | None) -> str:
    return clock(moment) if moment else "-"
