"""The [worker] section: how often the pipeline computes, commits and saves, and in how many processes."""

from typing import Annotated

import msgspec

from gpulens_core.settings.model import Positive, Section


class WorkerSettings(Section, frozen=True):
    gather_s: Annotated[float, msgspec.Meta(ge=0, le=60)] = 2.0
    commit_interval_s: Positive = 30.0
    snapshot_interval_s: Positive = 300.0
    # The node stage takes a much longer pause in the log for an outage, which is no node's silence.
    tick_interval_s: Annotated[float, msgspec.Meta(gt=0, le=5)] = 3.0
    processes: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
