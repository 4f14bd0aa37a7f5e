"""The [actions] section."""

from gpulens_core.settings.model import Section


class ActionSettings(Section, frozen=True):
    pass
