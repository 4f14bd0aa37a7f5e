"""The [detectors.anomaly] section: see docs/runbooks/anomaly.md."""

from typing import Annotated

import msgspec

from gpulens_core.settings.model import Positive, Section


class Anomaly(Section, frozen=True):
    enabled: bool = True
    budget_per_1000_gpu_days: Annotated[float, msgspec.Meta(ge=0.001, le=1000)] = 1.0
    burst: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 8
    hold_s: Positive = 300.0
    clear_s: Positive = 600.0
    history_s: Annotated[float, msgspec.Meta(gt=0, le=90 * 86_400)] = 3 * 86_400.0
    least_history_s: Positive = 3600.0
    refit_s: Positive = 3600.0
