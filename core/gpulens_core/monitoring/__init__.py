"""What a process tells Prometheus about itself: see docs/monitoring.md.

    SENT = Counter("gpulens_things_sent_total", "Things that were sent.", "receiver")

    with serve(settings.monitoring), watched("alerts", stuck_s=120) as beat:
        while running:
            beat()
            SENT.add(1, "slack")

Counting is always on, and costs a dictionary update. Only serving imports prometheus_client.
"""

from contextlib import AbstractContextManager, nullcontext

from gpulens_core.monitoring import health, series
from gpulens_core.monitoring.health import watched
from gpulens_core.monitoring.series import Counter, Gauge
from gpulens_core.settings.monitoring import MonitoringSettings

__all__ = ["Counter", "Gauge", "adopt", "report", "serve", "watched"]

Report = tuple[series.Values, list[health.Loop]]


def report() -> Report:
    """This process's figures and loops, for its parent to `adopt`."""
    return series.snapshot(), health.loops()


def adopt(child: int, latest: Report) -> None:
    """Serve a child's figures as part of this process's own, in place of those that it gave before."""
    series.of_children[child], health.of_children[child] = latest


def serve(settings: MonitoringSettings) -> AbstractContextManager[None]:
    """Answer /metrics and /healthz within the block, if the settings ask for it."""
    if not (address := settings.address()):
        return nullcontext()
    from gpulens_core.monitoring.server import serving

    return serving(*address)
