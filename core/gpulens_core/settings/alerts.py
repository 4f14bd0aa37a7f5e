"""The [alerts] section: see docs/alerts.md."""

import re
from collections import Counter
from typing import Annotated, Literal

import msgspec

from gpulens_core.settings.model import Positive, Section
from gpulens_core.settings.receivers import ReceiverName, ReceiverSettings

Wait = Annotated[float, msgspec.Meta(ge=0, le=86_400)]
_DASHBOARD = re.compile(r"https?://[^\s/?#@]+(/[^\s?#]*)?")


class Match(Section, frozen=True, omit_defaults=True):
    """Which findings are meant. Every list that is given must match; names may have `*` and `?`."""

    kinds: tuple[str, ...] = ()
    severities: tuple[Literal["info", "warning", "critical"], ...] = ()
    clusters: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    simulated: bool | None = None


class Route(Match, frozen=True, kw_only=True):
    receivers: tuple[ReceiverName, ...]
    last: bool = False


class AlertSettings(Section, frozen=True):
    webhook: str | None = None
    receivers: tuple[ReceiverSettings, ...] = ()
    routes: tuple[Route, ...] = ()
    dashboard_url: str | None = None
    group_wait_s: Wait = 2.0
    backlog_wait_s: Wait = 20.0
    update_s: Positive = 60.0
    repeat_s: Positive = 4 * 3600.0
    warning_repeat_s: Positive = 24 * 3600.0
    storm_alerts: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 10
    storm_s: Positive = 120.0
    hold_back: bool = True
    give_up_s: Positive = 3 * 86_400.0
    keep_log_s: Positive = 30 * 86_400.0
    heartbeat: ReceiverName | None = None
    heartbeat_s: Annotated[float, msgspec.Meta(ge=1, le=86_400)] = 60.0
    heartbeat_stale_s: Positive = 300.0

    def __post_init__(self) -> None:
        if self.dashboard_url is not None and not _DASHBOARD.fullmatch(self.dashboard_url):
            raise ValueError("`dashboard_url` must be such as https://gpulens.example.org, with no password")
        for name, count in Counter(receiver.name for receiver in self.all_receivers()).items():
            if count > 1:
                raise ValueError(f"two receivers are named `{name}` (that of --webhook is named `webhook`)")

    def all_receivers(self) -> tuple[ReceiverSettings, ...]:
        given = () if self.webhook is None else (ReceiverSettings(name="webhook", url=self.webhook),)
        return (*self.receivers, *given)

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return list((msgspec.structs.asdict(self) | {"webhook": self.webhook and "<hidden>"}).items())

    def __repr__(self) -> str:
        return f"AlertSettings({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"
