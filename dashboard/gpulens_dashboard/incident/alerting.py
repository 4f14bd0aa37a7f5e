"""What alerting has done about a finding, and what a viewer may ask of it."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpulens_alerts import asking, status
from gpulens_alerts.folder import Folder
from gpulens_alerts.status import Json
from gpulens_core.errors import UserError
from gpulens_core.findings import Finding
from gpulens_core.settings.alerts import Match
from gpulens_dashboard.view import View

READ_ONLY = "This dashboard is read-only for you. Use `gpulens alerts ack` or `gpulens alerts silence`."


def standing(view: View, finding: Finding) -> Json:
    folder = Folder(view.store)
    with folder.using():
        return status.standing(folder, finding["id"], finding["start"].timestamp(), view.now.timestamp())


def in_words(view: View, finding: Finding, found: Json) -> str:
    alert, quiet = found["alert"], found["quiet"]
    if finding["imported"]:
        return "It was found in a log, so no one is told of it."
    if found["process"] is None:
        return "Alerting has never run on this store, so no one was told."
    if alert and (taken := alert["acknowledged"]):
        note = f": {taken['note']}" if taken["note"] else "."
        return f"Acknowledged by {taken['by']} at {view.clock(taken['at'])}{note}"
    if alert:
        return (
            f"Alert {alert['key']} is {'silenced' if alert['silenced'] else 'firing'}, and not acknowledged."
        )
    if quiet:
        return f"No one has been told: {status.why_quiet(quiet)}."
    if finding["end"] is None:
        return "Alerting has not read it yet."
    return "It is over." if found["deliveries"] else "It is over, and the delivery log has no word of it."


def acknowledge(view: View, finding: Finding, note: str) -> None:
    with _writing(view) as folder:
        asking.acknowledge(
            folder, finding["id"], note.strip() or None, view.now.timestamp(), view.viewer.name
        )


def silence(view: View, finding: Finding, length: str, reason: str) -> None:
    with _writing(view) as folder:
        if not reason.strip():
            raise UserError("Give a reason, so that others know when the silence can go.")
        asking.silence(
            folder, [finding["id"]], Match(), length, reason, view.now.timestamp(), view.viewer.name
        )


def unsilence(view: View, silence_id: str) -> None:
    with _writing(view) as folder:
        asking.unsilence(folder, silence_id, view.now.timestamp(), view.viewer.name)


@contextmanager
def _writing(view: View) -> Iterator[Folder]:
    """Every change passes here, whatever the browser was or was not shown."""
    if not view.viewer.may_write:
        raise UserError(READ_ONLY)
    folder = Folder(view.store)
    with folder.using():
        yield folder
