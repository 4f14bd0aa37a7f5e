"""How far each partition, and each of its nodes, has been read."""

import msgspec
import polars as pl

from gpulens_pipeline.gangs import CLOCKS
from gpulens_pipeline.summary import NodeClock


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


def clocks_of(lanes: list[Progress], now_us: int, deadline_us: float) -> pl.DataFrame:
    rows = [
        (
            each.cluster,
            each.node,
            each.closed_ms,
            lane.watermark_us // 1000 - each.closed_ms,
            each.live and awaited,
        )
        for lane in lanes
        for awaited in [lane.is_awaited(now_us, deadline_us)]
        for each in lane.clocks
    ]
    return pl.DataFrame(rows, schema=CLOCKS, orient="row")
