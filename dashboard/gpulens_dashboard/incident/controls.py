"""Who was notified, with the forms to acknowledge and to silence."""

from collections.abc import Callable

import streamlit as st

from gpulens_alerts.status import Json, matching, outcome_of
from gpulens_core.errors import UserError
from gpulens_core.findings import Finding
from gpulens_dashboard import markup, ui
from gpulens_dashboard.incident import alerting
from gpulens_dashboard.view import View

_LENGTHS = {
    "1h": "1 hour",
    "4h": "4 hours",
    "12h": "12 hours",
    "1d": "1 day",
    "7d": "7 days",
    "30d": "30 days",
}
_MESSAGES = {
    "new": "First alert",
    "escalated": "Escalation",
    "updated": "Update",
    "repeat": "Reminder",
    "acknowledged": "Acknowledgement",
    "resolved": "All-clear",
}
_MOST_DELIVERIES = 8


def show_alerting(view: View, finding: Finding) -> None:
    heading = markup.section("Who was notified")
    try:
        found = alerting.standing(view, finding)
    except UserError as error:  # the verdict and its evidence stand without it
        ui.html(heading, markup.trouble(error))
        return
    ui.html(
        heading, f"<p>{markup.text(alerting.in_words(view, finding, found))}</p>", *_deliveries(view, found)
    )
    if not (found["alert"] or found["quiet"]):
        return
    if not found["process"]["running"]:
        stopped = view.clock(found["process"]["seen"])
        ui.html(markup.alarm(f"Alerting last ran at {stopped}. Changes take effect when it runs again."))
    for each in found["silences"]:
        _silence_in_force(view, each)
    if not view.viewer.may_write:
        ui.html(markup.remark(alerting.READ_ONLY))
        return
    # Keyed by the finding, so that words typed for one are never sent for another.
    if found["alert"] and not found["alert"]["acknowledged"]:
        with st.form("acknowledge"):
            note = st.text_input("What you are doing about it (optional)", key=f"note-{finding['id']}")
            if st.form_submit_button("Acknowledge", type="primary", key=f"acknowledge-{finding['id']}"):
                _ask(lambda: alerting.acknowledge(view, finding, note))
    if not found["silences"]:
        with st.form("silence"):
            reason = st.text_input("Reason to silence it", key=f"reason-{finding['id']}")
            with st.container(horizontal=True, vertical_alignment="bottom"):
                length = st.selectbox("For", list(_LENGTHS), 1, _LENGTHS.__getitem__, key="length")
                pressed = st.form_submit_button("Silence", key=f"silence-{finding['id']}")
            if pressed:
                _ask(lambda: alerting.silence(view, finding, length, reason))
    ui.html(markup.aside(f"What you do here is recorded as {view.viewer.name}."))


def _deliveries(view: View, found: Json) -> list[str]:
    entries = found["deliveries"]
    lines = [
        f"<div>{_MESSAGES.get(entry['reason'], 'Message')} to <b>{markup.text(entry['receiver'])}</b>: "
        f"{markup.text(outcome_of(entry))}{markup.aside(view.clock(entry['at']))}</div>"
        for entry in entries[:_MOST_DELIVERIES]
    ]
    if (more := len(entries) - len(lines)) > 0:
        lines.append(markup.remark(f"And {more:,} before: `gpulens alerts log {entries[0]['key']}`"))
    return lines


def _silence_in_force(view: View, silence: Json) -> None:
    words = f"Silenced by {silence['by']} until {view.clock(silence['until'])}: {silence['reason']}"
    ui.html(markup.alarm(words), markup.aside(f"Silence {silence['id']} covers {matching(silence)}."))
    if view.viewer.may_write and st.button("End this silence", key=f"unsilence-{silence['id']}"):
        _ask(lambda: alerting.unsilence(view, silence["id"]))


def _ask(request: Callable[[], None]) -> None:
    try:
        request()
    except UserError as error:
        ui.html(markup.trouble(error))
    else:
        st.rerun()
