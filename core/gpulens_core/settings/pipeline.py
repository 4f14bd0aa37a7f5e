"""The [pipeline] section: windows, lateness and silence."""

from typing import Annotated

import msgspec

from gpulens_core.settings.model import Positive, Section


class PipelineSettings(Section, frozen=True):
    window_s: Annotated[int, msgspec.Meta(ge=1, le=60)] = 10
    lateness_s: Annotated[float, msgspec.Meta(ge=0, le=300)] = 2.0
    clock_jump_s: Annotated[float, msgspec.Meta(ge=60, le=1e9)] = 300.0
    silence_s: Positive = 60.0
    forget_stopped_s: Positive = 600.0
    forget_silent_s: Positive = 7 * 86_400.0
    job_end_s: Positive = 300.0
    cluster_deadline_s: Positive = 120.0
