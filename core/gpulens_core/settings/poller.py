"""The [poller] section: see docs/jobs.md."""

from typing import Annotated

import msgspec

from gpulens_core.settings.model import Section


class PollerSettings(Section, frozen=True):
    # Slurm soon forgets an ended job (MinJobAge), and Kubernetes the changes since the last look.
    interval_s: Annotated[float, msgspec.Meta(ge=0.1, le=60)] = 30.0
