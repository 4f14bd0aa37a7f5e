"""How far each partition, and each of its nodes, has been read."""

from collections.abc import Mapping

import msgspec
import polars as pl
from msgspec.structs import astuple

from gpulens_pipeline.gangs import CLOCKS
from gpulens_pipeline.summary import NodeClock

_NODE_CLOCKS = pl.Schema({"cluster": pl.String, "node": pl.String, "closed_ms": pl.Int64, "live": pl.Boolean})


class Progress(msgspec.Struct, frozen=True):
    watermark_us: int
    heard_us: int  # when its last summary arrived
    clocks: list[NodeClock]

    def is_awaited(self, now_us: int, deadline_us: float) -> bool:
        """A partition with no live node has nothing more to say, and one that is overdue has had its time."""
        return now_us - self.heard_us <= deadline_us and any(clock.live for clock in self.clocks)


def horizon_of(lanes: list[Progress], now_us: int, deadline_us: float) -> int:
    """The arrival time that all awaited partitions have been read to."""
    marks = [lane.watermark_us for lane in lanes if lane.is_awaited(now_us, deadline_us)]
    return min(marks, default=max(lane.watermark_us for lane in lanes))


class Clocks:
    """Every node's clock, in a frame that is built anew only for the partitions that have moved."""

    def __init__(self) -> None:
        self._built: dict[str, tuple[Progress, bool, pl.DataFrame]] = {}

    def of(self, lanes: Mapping[str, Progress], now_us: int, deadline_us: float) -> pl.DataFrame:
        for name, lane in lanes.items():
            awaited, built = lane.is_awaited(now_us, deadline_us), self._built.get(name)
            if not (built and built[0] is lane and built[1] == awaited):
                self._built[name] = (lane, awaited, _frame_of(lane, awaited))
        return pl.concat([frame for _, _, frame in self._built.values()], rechunk=True)


def _frame_of(lane: Progress, awaited: bool) -> pl.DataFrame:
    columns = list(zip(*map(astuple, lane.clocks), strict=True))
    clocks = pl.DataFrame(columns, _NODE_CLOCKS, orient="col")
    behind_ms = lane.watermark_us // 1000 - clocks["closed_ms"]
    return clocks.hstack([behind_ms.alias("behind_ms")]).with_columns(pl.col("live") & awaited)[
        CLOCKS.names()
    ]
