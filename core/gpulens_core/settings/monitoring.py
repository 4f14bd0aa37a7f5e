"""The [monitoring] section: see docs/monitoring.md."""

from gpulens_core.settings.model import Section


class MonitoringSettings(Section, frozen=True):
    pass
