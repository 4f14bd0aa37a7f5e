"""The [actions] section: see docs/actions.md."""

from typing import Annotated, Literal

import msgspec

from gpulens_core.settings.model import Percent, Section

SchedulerName = Literal["slurm", "kubernetes"]


class ActionSettings(Section, frozen=True):
    mode: Literal["off", "dry-run", "on"] = "off"
    scheduler: SchedulerName | None = None  # never guessed, as it is written to
    severity: Literal["critical", "warning"] = "critical"
    xids: tuple[Annotated[int, msgspec.Meta(ge=1)], ...] = ()
    early_warnings: bool = False
    exclude_nodes: tuple[str, ...] = ()
    max_out_pct: Percent = 10.0
    undo_when_resolved: bool = False
