"""Which findings a route or a silence means, and which receivers hear of a finding."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from gpulens_alerts.notification import LOW_DISK, Finding
from gpulens_alerts.state import RANK
from gpulens_core.errors import UserError
from gpulens_core.findings import KINDS
from gpulens_core.settings.alerts import AlertSettings, Match, Route

_NODE_LIST = re.compile(r",|\[[0-9]+-[0-9]+")  # as Slurm writes them


def matches(match: Match, finding: Finding, enough: Callable[[Iterable[bool]], bool] = any) -> bool:
    """`enough` says whether `any` of a finding's nodes and jobs must match, or `all`."""
    names = (
        (match.kinds, (finding.kind,)),
        (match.severities, (finding.severity,)),
        (match.clusters, (finding.cluster,)),
        (match.nodes, finding.nodes),
        (match.jobs, finding.jobs),
        (match.users, (finding.user,)),
        (match.namespaces, (finding.namespace,)),
    )
    return match.simulated in (None, finding.simulated) and all(
        values and enough(_is_among(value, patterns) for value in values)
        for patterns, values in names
        if patterns
    )


def _is_among(name: str | None, patterns: Iterable[str]) -> bool:
    # Brackets stay text: "node[01-09]" would look like Slurm's range and mean something else.
    return name is not None and any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)


def check_match(match: Match) -> None:
    """Refuse what would silently match nothing."""
    for pattern in filter(_NODE_LIST.search, match.nodes):
        raise UserError(f"{pattern!r} is a list or a range of nodes. Give each on its own, or use * and ?.")
    for pattern in match.kinds:
        if not any(_is_among(kind, [pattern]) for kind in (*KINDS, LOW_DISK)):
            raise UserError(f"There is no kind of finding {pattern!r}. The kinds are {', '.join(KINDS)}.")


@dataclass(frozen=True)
class Router:
    settings: AlertSettings
    pagers: Collection[str] = ()  # receivers that wake someone

    def __post_init__(self) -> None:
        names = [receiver.name for receiver in self.settings.all_receivers()]
        for name in sorted(self._spoken_for - {*names}):
            raise UserError(
                f"The settings send to `{name}`, but no receiver has that name. "
                f"There are: {', '.join(names) or 'none'}. See docs/alerts.md."
            )
        for route in self.settings.routes:
            check_match(route)
        if self.settings.heartbeat in self.pagers:
            raise UserError("The heartbeat would page. Give `heartbeat` a receiver that is not PagerDuty.")

    @cached_property
    def _spoken_for(self) -> set[str]:
        routed = (name for route in self.settings.routes for name in route.receivers)
        return {*routed, *filter(None, [self.settings.heartbeat])}

    @cached_property
    def _routes(self) -> list[Route]:
        """A receiver that no route names takes everything."""
        rest = (each.name for each in self.settings.all_receivers() if each.name not in self._spoken_for)
        return [Route(receivers=tuple(rest)), *self.settings.routes]

    def receivers(self, finding: Finding) -> frozenset[str]:
        found: set[str] = set()
        for route in self._routes:
            if matches(route, finding):
                found.update(name for name in route.receivers if _takes(route, finding, name in self.pagers))
                if route.last:
                    break
        return frozenset(found)


def _takes(route: Route, finding: Finding, pages: bool) -> bool:
    """Unless a route asks for it, only what is real and critical wakes someone, and `info` goes nowhere."""
    if pages and finding.simulated and not route.simulated:
        return False
    return bool(route.severities) or RANK[finding.severity] >= RANK["critical" if pages else "warning"]
