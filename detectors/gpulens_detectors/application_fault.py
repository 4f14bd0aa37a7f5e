"""A program's own Xid."""

import polars as pl

from gpulens_core.records import EPOCH_MS
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors import xids
from gpulens_detectors.rule import GPU_AND_RUN, INFO, WARNING, Rule


def rules(settings: DetectorSettings) -> list[Rule]:
    age_s = (pl.col("known") % EPOCH_MS - pl.col("start_us") // 1000) / 1000
    return [
        Rule(
            name="xid_application",
            kind="application_fault",
            headline="Application fault",
            source="events",
            when=xids.is_one_of(xids.APPLICATION),
            # A new agent reads the kernel's log from boot, and a job that died hours ago is no news.
            severity=pl.when(age_s > settings.faults.clear_s).then(INFO).otherwise(WARNING),
            subject=GPU_AND_RUN,
            group_by="run",
            clear_s=settings.faults.clear_s,
            evidence=xids.EVIDENCE,
            explain=xids.explain,
            role="fatal",
            shared=pl.col("run_id"),
        )
    ]
