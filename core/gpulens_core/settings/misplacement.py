"""The [detectors.misplacement] section."""

from typing import Annotated

import msgspec

from gpulens_core.settings.model import Percent, Positive, Section


class MisplacementSettings(Section, frozen=True):
    remote_pct: Percent = 90.0
    wait_pct: Percent = 10.0
    heavy_traffic_bytes_per_s: Annotated[float, msgspec.Meta(gt=0, le=1e13)] = 2e9
    hold_s: Positive = 300.0
    clear_s: Positive = 300.0
