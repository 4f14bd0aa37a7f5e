"""The [alerts] section: see docs/alerts.md."""

from gpulens_core.settings.model import Section


class AlertSettings(Section, frozen=True):
    pass
