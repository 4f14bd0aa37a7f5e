"""GPUs that are held and not used."""

import polars as pl

from gpulens_pipeline.features.history import History, before, faded, keep

QUIET_PCT = 1
PROGRAM_BYTES = 2 * 2**30  # a desktop and its browser hold less
_BLIP_S = 25  # the most that one sample counts for, so that it takes three


def add_idleness(history: History) -> None:
    """Add `idle`, and `idleness_ends` where work resumes or the GPU changes hands."""
    # Under MIG utilization reads 0 on a busy slice, and the whole card's memory is that of its slices.
    split = (pl.col("mig_enabled") == 1).fill_null(False) | pl.col("parent_uuid").is_not_null()
    kernels = pl.max_horizontal(pl.when(~split).then("utilization_pct"), "engine_active_pct", "sm_active_pct")
    program = (pl.col("memory_low_bytes") >= PROGRAM_BYTES) & pl.col("process_count").ne_missing(0) & ~split
    # With a program attached a card rests at up to a quarter of its limit; a small one at more.
    resting = pl.col("power_w") <= 40 + 0.25 * pl.col("power_limit_w").fill_null(600)
    moving = pl.max_horizontal("memory_busy_pct", "dram_active_pct") >= QUIET_PCT
    history.add(
        held=pl.col("run_id").is_not_null() | program,
        in_use=(kernels >= QUIET_PCT) | (moving | ~resting).fill_null(False),
    )

    # Work is most of a minute of use, or a twentieth of the time since then. Anything less is a blip.
    in_use = pl.col("in_use")
    used_s = pl.when(in_use).then(pl.min_horizontal("sampled_s", _BLIP_S * pl.col("moments")))
    history.carry(just_used_s=faded(used_s, 60, "run"))
    worked = in_use & (pl.col("just_used_s") >= 45)
    history.scope("lull", worked | pl.col("another_run"))
    history.carry(lull_used_s=faded(used_s, 900, "lull"))
    over = worked | (in_use & (pl.col("lull_used_s") >= 65)) | pl.col("another_run") | ~pl.col("held")
    history.carry(not_idling=keep(over.fill_null(False)))
    history.add(
        idle=(pl.col("held") & ~in_use & ~pl.col("not_idling")).fill_null(False),
        idleness_ends=pl.col("not_idling") & ~before("not_idling"),
        working_gpus=pl.col("not_idling").and_(in_use).sum().over(pl.col("moment") ^ pl.col("run_id").hash()),
    )
