"""The [agent] section."""

from typing import Annotated, Literal

import msgspec

from gpulens_core.settings.model import Section
from gpulens_core.wire import Name

Interval = Annotated[float, msgspec.Meta(ge=0.01, le=60)]


class AgentSettings(Section, frozen=True):
    node: Name | None = None  # the host name
    interval_s: Interval = 1.0
    send_interval_s: Interval = 5.0
    spool_dir: Name | None = None
    spool_max_bytes: Annotated[int, msgspec.Meta(ge=2**16, le=2**32)] = 256 * 2**20
    proc_root: Name = "/proc"
    sys_root: Name = "/sys"
    kmsg_path: Name = "/dev/kmsg"
    scheduler: Literal["auto", "slurm", "kubernetes", "none"] = "auto"
    nvml: bool = True
    dcgm_exporter_url: Name | None = None
