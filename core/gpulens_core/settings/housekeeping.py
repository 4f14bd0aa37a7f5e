"""The [housekeeping] section: compaction, the hourly rollup and retention."""

from typing import Annotated

import msgspec

from gpulens_core.settings.model import Section

Days = Annotated[int, msgspec.Meta(ge=1, le=10_000)] | None


class KeepDays(Section, frozen=True):
    """By table. None keeps it for ever."""

    gpu_samples: Days = None
    host_samples: Days = None
    cgroup_samples: Days = None
    events: Days = None
    features: Days = None
    gpu_hourly: Days = None
    findings: Days = None
    jobs: Days = None
    nodes: Days = None
    topology: Days = None

    def of(self, table: str) -> int | None:
        days: int | None = getattr(self, table)
        return days


class HousekeepingSettings(Section, frozen=True):
    enabled: bool = True
    interval_s: Annotated[int, msgspec.Meta(ge=1, le=86_400)] = 600
    grace_s: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 3600.0
    warn_days: Annotated[float, msgspec.Meta(ge=0, le=10_000)] = 7.0
    keep_days: KeepDays = KeepDays()
