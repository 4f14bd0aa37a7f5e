"""The [slurm] section."""

from typing import Annotated

import msgspec

from gpulens_core.settings.model import Positive, Section
from gpulens_core.wire import Name


class SlurmSettings(Section, frozen=True):
    conf: Name | None = None  # slurm.conf; else wherever Slurm's commands find it
    timeout_s: Positive = 60.0
    spread_s: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 10.0
    recheck_s: Positive = 120.0
