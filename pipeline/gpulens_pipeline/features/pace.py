"""How much work a GPU gets done, against what it did earlier in the same run."""

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_pipeline.features.history import History


def add_pace(history: History, settings: DetectorSettings) -> None:
    pass
