"""The pages, and which one an address means."""

from collections.abc import Mapping
from typing import NamedTuple

from gpulens_core.errors import UserError

EVERY_FILTER = ("time", "cluster", "user", "kind", "severity")


class Page(NamedTuple):
    """`module` has `show(view)`, and is imported only when shown. A page gets the bar's `filters` alone."""

    title: str
    module: str
    filters: tuple[str, ...] = ()
    period: str = "1h"
    refresh_s: int | None = None
    needs_data: bool = True
    in_menu: bool = True


PAGES = {
    "fleet": Page("Fleet", "fleet.page", EVERY_FILTER, refresh_s=10),
    "incident": Page("Incident", "incident.page", refresh_s=30, in_menu=False),
    "node": Page("Nodes", "node.page", ("time", "cluster"), refresh_s=30),
    "job": Page("Jobs", "job.page", ("time", "cluster", "user"), refresh_s=30),
    "efficiency": Page("Efficiency", "efficiency.page", ("time", "cluster", "user"), period="7d"),
    "explore": Page("Explore", "explore.page", ("time", "cluster", "user")),
    "analyze": Page("Analyze a log", "upload.page", needs_data=False),
    "planning": Page("Planning", "planning.page", needs_data=False),
    "runbook": Page("Runbook", "runbook_page", needs_data=False, in_menu=False),
}


def page_name(query: Mapping[str, str]) -> str:
    """Alerts link to `?finding=ID` and `?runbook=KIND`, with no `page`."""
    implied = "runbook" if "runbook" in query else "incident" if "finding" in query else "fleet"
    name = query.get("page") or implied
    if name not in PAGES:
        raise UserError(f"There is no page called {name}.")
    return name
