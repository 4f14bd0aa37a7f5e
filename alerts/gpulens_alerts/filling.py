"""Warns that the store's disk is filling. It is told as a finding is, so routes and silences apply."""

from msgspec.structs import replace

from gpulens_alerts.notification import LOW_DISK, Finding
from gpulens_alerts.state import State, Tracked
from gpulens_alerts.wording import moment
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.store import space
from gpulens_core.store.layout import Store

ID = "store-disk"
CHECK_S = 600.0
_CLEAR_MARGIN = 1.25  # an estimate that hovers at the limit is one alert


class Filling:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._checked: float | None = None

    def check(self, state: State, now: float) -> None:
        if self._checked is not None and 0 <= now - self._checked < CHECK_S:
            return
        self._checked, housekeeping = now, self._settings.housekeeping
        try:
            outlook = space.outlook(self._store, housekeeping, now)
        except (OSError, UserError):  # a store that cannot be read is told of in other ways
            return
        known = state.findings.get(ID)
        if known is None or known.ended:
            if outlook.is_short:
                state.findings[ID] = Tracked(self._finding(str(outlook), now), round(now * 1e6), now)
        elif outlook.days_left is not None and outlook.days_left < _CLEAR_MARGIN * housekeeping.warn_days:
            state.findings[ID] = replace(known, finding=replace(known.finding, summary=str(outlook)))
        else:
            state.findings[ID] = replace(known, finding=replace(known.finding, end=moment(now)), ended=now)

    def _finding(self, summary: str, now: float) -> Finding:
        return Finding(
            id=ID,
            kind=LOW_DISK,
            severity="warning",
            cluster=self._settings.cluster,
            start=moment(now),
            summary=summary,
            action=space.FIX,
            place="the store",
            runbook="docs/store.md",
        )
