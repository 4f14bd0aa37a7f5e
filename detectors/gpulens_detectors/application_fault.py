"""A program's own Xid."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors import xids
from gpulens_detectors.rule import GPU_AND_RUN, Rule


def rules(settings: DetectorSettings) -> list[Rule]:
    return [
        Rule(
            name="xid_application",
            kind="application_fault",
            headline="Application fault",
            source="events",
            when=xids.is_one_of(xids.APPLICATION),
            subject=GPU_AND_RUN,
            group_by="run",
            clear_s=settings.faults.clear_s,
            evidence=xids.EVIDENCE,
            explain=xids.explain,
            role="fatal",
            shared=pl.col("run_id"),
        )
    ]
