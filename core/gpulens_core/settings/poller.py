"""The [poller] section: see docs/jobs.md."""

from typing import Annotated

import msgspec

from gpulens_core.settings.model import Section


class PollerSettings(Section, frozen=True):
    # Slurm forgets an ended job after 300 s (MinJobAge).
    interval_s: Annotated[float, msgspec.Meta(ge=0.1, le=240)] = 30.0
