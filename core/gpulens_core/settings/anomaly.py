"""The [detectors.anomaly] section: see docs/runbooks/anomaly.md."""

from gpulens_core.settings.model import Section


class Anomaly(Section, frozen=True):
    pass
