"""Gauges that stand for events. They stay set, so only a change is news."""

import polars as pl

from gpulens_core.records import EventKind
from gpulens_producers.logs.exposition import MAX_XID
from gpulens_producers.logs.fields import XID
from gpulens_producers.logs.labels import GPU_KEY

LOST = "lost"  # 1 where nvidia-smi wrote that the GPU is lost
_SUBJECT = ("ts", "cluster", *GPU_KEY, "pci_bus_id", "job", "run_id", "user", "namespace")


class GaugeEvents:
    """Takes samples in time order."""

    def __init__(self) -> None:
        self._last: dict[str, pl.DataFrame] = {}

    def split(self, samples: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """The samples without their gauges, and the events that those tell of."""
        events = []
        if XID in samples:
            changes = self._changes(samples.filter(pl.col(XID).is_between(0, MAX_XID)), XID)
            detail = pl.when(pl.col("before").is_null()).then(pl.lit(" when the log began, so it may be old"))
            events.append(
                changes.select(
                    *_SUBJECT,
                    kind=pl.lit(EventKind.XID.value),
                    source=pl.lit("dcgm"),
                    code=pl.col(XID).cast(pl.Int64),
                    detail=pl.lit("DCGM's gauge of the last Xid showed it") + detail.fill_null(""),
                )
            )
        if LOST in samples:
            changes = self._changes(samples.with_columns(pl.col(LOST).fill_null(0)), LOST)
            events.append(
                changes.select(
                    *_SUBJECT,
                    kind=pl.lit(EventKind.GPU_LOST.value),
                    source=pl.lit("nvidia-smi"),
                    detail=pl.lit("nvidia-smi wrote that the GPU is lost or needs a reset"),
                )
            )
        return samples.drop(XID, LOST, strict=False), [frame for frame in events if frame.height]

    def _changes(self, samples: pl.DataFrame, gauge: str) -> pl.DataFrame:
        """The rows where the gauge took a new value other than 0."""
        rows = samples.select(*_SUBJECT, gauge)
        last = self._last.get(gauge, rows.clear())
        rows = pl.concat([last, rows])
        self._last[gauge] = rows.unique(GPU_KEY, keep="last")
        rows = rows.with_columns(before=pl.col(gauge).shift().over(GPU_KEY)).slice(last.height)
        return rows.filter(pl.col(gauge) > 0, pl.col(gauge).ne_missing(pl.col("before")))
