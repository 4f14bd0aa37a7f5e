"""The [poller] section."""

from gpulens_core.settings.model import Section


class PollerSettings(Section, frozen=True):
    pass
