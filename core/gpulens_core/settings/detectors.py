"""The [detectors] sections."""

from gpulens_core.settings.model import Section


class DetectorSettings(Section, frozen=True):
    pass
