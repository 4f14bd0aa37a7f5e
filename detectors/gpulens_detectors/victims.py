"""What the rest of a job loses by waiting for a GPU that a known fault slows. It adds to that finding."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.gang import MOMENT, NAMED, count
from gpulens_detectors.rule import GPU_AND_RUN, Figure, Rule

WORTH_COMPARING = (pl.len() > 1) & pl.col("braked").any()


def compare(rows: pl.DataFrame) -> pl.DataFrame:
    """A GPU that waits for a slowed one loses what it is seen to lose, and no more than that one does."""
    braked = pl.col("braked")
    fullest = pl.col("work").filter(braked).max().over(MOMENT)
    most = pl.col("own_loss_pct").max().over(MOMENT)
    # A job that began on a slowed GPU has no better past, but its other GPUs work less than that one.
    seen = pl.max_horizontal(
        "slack_pct", pl.when(NAMED & most.is_not_null()).then(100 - pl.col("work") / fullest * 100)
    )
    waits = ~braked & (count(pl.col("lagging")) == 0) & (NAMED | (pl.col("behind_gpus") > 0))
    rows = rows.with_columns(victim_pct=pl.when(waits).then(pl.min_horizontal(seen, most.fill_null(100))))
    victim = pl.col("victim_pct").fill_nan(None)
    return rows.with_columns(
        victims=count(victim.is_not_null()),
        victims_loss=(victim.sum().over(MOMENT) / 100).clip(0) / count(braked),
    )


def rules(_: DetectorSettings) -> list[Rule]:
    waited_for = Rule(
        name="waited_for",
        kind="straggler",
        headline="",
        source="gangs",
        when=pl.col("braked") & (pl.col("victims") > 0),
        subject=GPU_AND_RUN,
        hold_s=5,
        least_share=0.1,
        clear_s=60,
        lost_share=pl.col("victims_loss"),
        evidence={
            "waiting_gpus": Figure(pl.col("victims"), "mean"),
            "waiting_gpu_seconds": Figure(pl.col("victims_loss") * pl.col("sampled_s"), "sum"),
        },
        explain=lambda _: ("", ""),
        role="aside",
    )
    return [waited_for]
