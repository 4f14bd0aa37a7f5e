"""What the hardware and its sensors looked like before."""

import polars as pl

from gpulens_pipeline.features.history import History, before, keep, latest, peak

LINKS = ("pcie_lanes", "pcie_generation", "nvlink_up_count")


def add_health(history: History) -> None:
    history.carry(
        known_ecc_count=latest(pl.col("ecc_uncorrected_count")),
        kept_power_w=keep(pl.col("power_max_w")),
        kept_temperature_c=keep(pl.col("temperature_max_c")),
        kept_activity=keep(pl.sum_horizontal("sm_clock_mhz", "utilization_pct", "memory_busy_pct")),
        kept_energy_j=keep(pl.col("energy_j")),
        **{f"best_{link}": peak(pl.col(link)) for link in LINKS},
    )
    unchanged = [
        (pl.col(f"{name}_min_{unit}") == pl.col(f"{name}_max_{unit}"))
        & (pl.col(f"{name}_max_{unit}") == before(f"kept_{name}_{unit}"))
        for name, unit in (("power", "w"), ("temperature", "c"))
    ]
    # An idle GPU can truly be this still, unless its energy counter has stopped as well.
    should_move = (pl.col("activity_pct") >= 50) | (pl.col("energy_j") == before("kept_energy_j"))
    history.add(
        new_ecc_count=pl.col("ecc_uncorrected_count") - before("known_ecc_count").fill_null(0),
        frozen=pl.all_horizontal(unchanged)
        & (pl.col("kept_activity") == before("kept_activity"))
        & should_move,
    )
