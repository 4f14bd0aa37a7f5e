"""Growth of the host memory that cannot be reclaimed: a job's, and its node's."""

import polars as pl

from gpulens_pipeline.features.history import History, total
from gpulens_pipeline.features.ramps import add_ramp


def add_host_memory_growth(history: History) -> None:
    own, available = pl.col("job_memory_unreclaimable_bytes"), pl.col("host_memory_available_bytes")
    installed = pl.col("host_memory_total_bytes")
    # A job with no limit, or a generous one, runs out when its node does.
    history.add(job_capacity_bytes=pl.min_horizontal("job_memory_limit_bytes", own + available))
    for name, level, capacity, owner, source in (
        ("job_ramp", own, pl.col("job_capacity_bytes"), "run", "job_memory_unreclaimable_bytes"),
        ("node_ramp", installed - available, installed, "gpu", "host_memory_available_bytes"),
    ):
        if history.has(source, f"{name}_level"):
            add_ramp(history, name, level, capacity, pl.lit(True), owner)
            at_rest = pl.col(f"{name}_flat") & (pl.col("started") | pl.col("run_id").is_null())
            history.carry(**{f"{name}_rested_s": total(pl.when(at_rest).then("sampled_s"), "run")})
        else:
            parts = ("s", "bytes", "steps", "room", "left_s", "rested_s")
            history.add_unknown(*(f"{name}_{part}" for part in parts))
