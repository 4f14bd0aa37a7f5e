"""The [housekeeping] section."""

from gpulens_core.settings.model import Section


class HousekeepingSettings(Section, frozen=True):
    pass
