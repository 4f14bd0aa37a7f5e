from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.rule import Rule


def rules(settings: DetectorSettings) -> list[Rule]:
    return []
