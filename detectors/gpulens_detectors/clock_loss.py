"""What the two detectors of lost clock speed share."""

import polars as pl

from gpulens_detectors.rule import Evidence, figures, phrase

# Drivers set their flags on idle GPUs too, where they cost nothing.
AT_WORK = pl.coalesce(
    pl.col("activity_pct") >= 10, pl.col("idle_flag_pct") < 50, pl.col("loaded_share") > 0, True
)
LOST_SHARE = pl.col("clock_loss_pct") / 100 * pl.col("loaded_share")
EVIDENCE = figures(
    "mean",
    "clock_loss_pct",
    "loaded_clock_mhz",
    "cool_clock_mhz",
    "temperature_c",
    "power_w",
    "power_limit_w",
)


def clock_phrase(evidence: Evidence) -> str:
    if "clock_loss_pct" not in evidence:
        return phrase("; the clock is at {loaded_clock_mhz:,.0f} MHz", evidence)
    if evidence["clock_loss_pct"] < 0.5:
        return "; the clock has hardly fallen"
    return phrase(
        "; the clock is {clock_loss_pct:.0f}% down, at {loaded_clock_mhz:,.0f} MHz against "
        "{cool_clock_mhz:,.0f}",
        evidence,
    )
