"""The pages, and which one an address means."""

from collections.abc import Mapping
from typing import NamedTuple

from gpulens_core.errors import UserError

EVERY_FILTER = ("time", "cluster", "user", "kind", "severity")


class Page(NamedTuple):
    """`module` has a `show(view)`."""

    title: str
    module: str
    filters: tuple[str, ...] = ()
    period: str = "1h"
    refresh_s: int | None = None
    needs_data: bool = True
    own_period: str | None = None  # what it shows when the address gives none, if not `period`


MENU = {
    "fleet": Page("Fleet", "fleet.page", EVERY_FILTER, refresh_s=10),
    "incident": Page("Incidents", "incident.page", EVERY_FILTER, period="24h", refresh_s=30),
    "node": Page("Nodes", "node.page", ("time", "cluster"), refresh_s=30),
    "job": Page("Jobs", "job.page", ("time", "cluster", "user"), period="24h", refresh_s=30),
    "efficiency": Page("Efficiency", "efficiency.page", ("time", "cluster", "user"), period="7d"),
    "explore": Page("Explore", "explore.page", EVERY_FILTER),
    "analyze": Page("Analyze a log", "upload.page", needs_data=False),
    "planning": Page("Planning", "planning.page", needs_data=False),
}
# The parameter by which a list turns into the page of one of its items.
_ITEMS = {
    "incident": ("finding", Page("Incident", "incident.page", refresh_s=30)),
    "node": ("node", Page("Node", "node.page", ("time",), refresh_s=30)),
    "job": ("job", Page("Job", "job.page", ("time",), refresh_s=30, own_period="The whole run")),
}
_RUNBOOK = Page("Runbook", "runbook_page", needs_data=False)


def page_at(query: Mapping[str, str]) -> Page:
    """Alerts link to `?finding=ID` and `?runbook=KIND`, with no `page`."""
    if "runbook" in query:
        return _RUNBOOK
    name = query.get("page") or ("incident" if "finding" in query else "fleet")
    if name not in MENU:
        raise UserError(f"There is no page called {name}.")
    return _ITEMS[name][1] if name in _ITEMS and query.get(_ITEMS[name][0]) else MENU[name]
