"""What the worker needs of a stage. A stage does no I/O and reads no clock."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import polars as pl

from gpulens_core.transport.base import Record

Frames = dict[str, pl.DataFrame]


class Stamp(NamedTuple):
    """The commit that output is drained for."""

    lane: str
    number: int  # rises by one with each commit of the lane
    time_us: int  # rises with each commit of the lane


class Drained(NamedTuple):
    tables: Frames
    summary: bytes | None  # for the cluster stage, which drops one that it has seen before


class Stage(Protocol):
    """The work on one partition, made from settings and a state that `state` returned (or none)."""

    def consume(self, records: Sequence[Record]) -> None:
        """Take the next records. How they are cut into calls changes no result."""

    @property
    def has_output(self) -> bool:
        """Whether there is anything to commit."""

    @property
    def urgent(self) -> bool:
        """Whether a finding opened, rose or ended since the last drain, and should not wait."""

    def drain(self, stamp: Stamp) -> Drained:
        """Hand over what was produced since the last drain."""

    def state(self) -> Frames:
        """All that is needed to carry on from here. Call it straight after `drain`."""
