"""With no receivers there is nothing to remember, but Prometheus still wants the open findings."""

import threading
import time
from contextlib import suppress

from gpulens_alerts import follower, metrics
from gpulens_alerts.state import State
from gpulens_alerts.tracking import forget_ended, track
from gpulens_core.settings.alerts import AlertSettings
from gpulens_core.store import disk
from gpulens_core.store.layout import Store
from gpulens_core.store.read import reading


def count_findings(settings: AlertSettings, store: Store, stop: threading.Event, look_s: float = 1.0) -> None:
    state = State()
    with reading(store):
        track(state, follower.still_open(store), settings, time.time())
    metrics.report_findings(state)
    while not stop.wait(max(look_s, disk.rest_s(store.root))):
        now = time.time()
        with suppress(OSError):  # the pipeline tells of a store that fails, and waits for it
            track(state, follower.since(store, state.cursors, now), settings, now)
        forget_ended(state, now)
        metrics.report_findings(state)
