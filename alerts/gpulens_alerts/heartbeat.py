"""Says now and then that gpulens works, to a service that raises the alarm when it no longer hears so."""

import logging

from gpulens_alerts import outbox, wording
from gpulens_alerts.follower import lanes
from gpulens_alerts.lease import BEAT_S
from gpulens_alerts.state import State
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Store
from gpulens_core.text import duration

log = logging.getLogger(__name__)


class Heartbeat:
    """Alerting that runs while the pipeline is dead is as deaf as none, so that stops it too."""

    def __init__(self, settings: Settings, store: Store, now: float) -> None:
        self._settings, self._store = settings, store
        self._started = self._due = now
        self._warned = False

    def beat(self, state: State, now: float) -> None:
        alerts = self._settings.alerts
        if alerts.heartbeat is None or now < self._due:
            return
        commits = filter(None, (lane.last() for lane in lanes(self._store, "samples-")))
        stale_s = now - max((commit.time_us / 1e6 for commit in commits), default=self._started)
        if stale_s <= alerts.heartbeat_stale_s:
            message = wording.heartbeat(self._settings.cluster, alerts.dashboard_url, now)
            outbox.add(state, alerts.heartbeat, message, now)
            self._due, self._warned = now + alerts.heartbeat_s, False
            return
        if not self._warned:
            log.warning(
                "No heartbeat is sent while no samples reach the store (%s so far).", duration(stale_s)
            )
        self._due, self._warned = now + BEAT_S, True
