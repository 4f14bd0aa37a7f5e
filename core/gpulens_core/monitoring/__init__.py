"""What a process tells Prometheus about itself: see docs/monitoring.md.

    SENT = Counter("gpulens_things_sent_total", "Things that were sent.", "receiver")

    with serve(settings.monitoring), watched("alerts", stuck_s=120) as beat:
        while running:
            beat()
            SENT.add(1, "slack")

Counting is always on, and costs a dictionary update. Only serving imports prometheus_client.
"""

from contextlib import AbstractContextManager, nullcontext

from gpulens_core.monitoring.health import watched
from gpulens_core.monitoring.series import Counter, Gauge
from gpulens_core.settings.monitoring import MonitoringSettings

__all__ = ["Counter", "Gauge", "serve", "watched"]


def serve(settings: MonitoringSettings) -> AbstractContextManager[None]:
    """Answer /metrics and /healthz within the block, if the settings ask for it."""
    if not (address := settings.address()):
        return nullcontext()
    from gpulens_core.monitoring.server import serving

    return serving(*address)
