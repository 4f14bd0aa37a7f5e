"""Which open findings people have acknowledged or silenced, for the lists that show them."""

from collections import defaultdict
from datetime import UTC, datetime
from threading import Lock
from typing import NamedTuple

import polars as pl
import streamlit as st

from gpulens_alerts.controls import Controls, Orders, holding
from gpulens_alerts.folder import Folder
from gpulens_alerts.journal import Journal
from gpulens_alerts.state import State, worst
from gpulens_alerts.status import members
from gpulens_core.errors import UserError
from gpulens_dashboard import markup
from gpulens_dashboard.view import View

_KEPT_S = 300  # then it is read anew, in case alerting has been started afresh


class Handled(NamedTuple):
    marks: dict[str, list[str]]  # by finding
    trouble: str = ""  # markup that says why they are unknown


class _Reader:
    """A refresh reads only the files that are new, and the journal only while it can matter."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._controls, self._lock = folder, Controls(folder), Lock()
        self._journal: Journal | None = None

    def marks(self, view: View) -> dict[str, list[str]]:
        with self._lock, self._folder.using():
            orders = self._controls.orders(view.now.timestamp())
            if not (orders.silences or orders.acknowledgements):
                return {}
            journal, self._journal = self._journal, None  # one that has failed must not be used again
            if journal:
                journal.catch_up()
            self._journal = journal or Journal(self._folder)
            return _marks(view, self._journal.state, orders)


def handled(view: View) -> Handled:
    """Call it through `view.once`."""
    try:
        return Handled(_reader(view.settings.store, Folder(view.store)).marks(view))
    except UserError as error:  # the findings stand without it
        return Handled({}, markup.remark(f"What is acknowledged or silenced is unknown. {error}"))


def cards(view: View, findings: pl.DataFrame) -> str:
    marks = view.once(handled).marks
    return "".join(
        markup.card(
            row, view.finding_link(row["id"]), view.zone, () if row["end"] else marks.get(row["id"], ())
        )
        for row in findings.iter_rows(named=True)
    )


@st.cache_resource(ttl=_KEPT_S, max_entries=4, show_spinner=False)
def _reader(root: str, _folder: Folder) -> _Reader:
    return _Reader(_folder)


def _marks(view: View, state: State, orders: Orders) -> dict[str, list[str]]:
    marks = defaultdict(list)
    for key, findings in members(state).items():
        if taken := holding(orders.acknowledgements.get(key), worst(findings)):
            for finding in findings:
                marks[finding.id].append(f"acknowledged by {taken.by}")
    for name, tracked in state.findings.items():
        if ends := [each.until for each in orders.silences if each.covers(tracked.finding)]:
            until = datetime.fromtimestamp(max(ends), UTC)
            marks[name].append(f"silenced until {view.minute(until, view.now)}")
    return dict(marks)
