"""The [detectors.misplacement] section."""

from gpulens_core.settings.model import Section


class MisplacementSettings(Section, frozen=True):
    pass
