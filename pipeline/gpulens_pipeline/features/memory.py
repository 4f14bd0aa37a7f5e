"""Growth of GPU memory, and the time left until it is full."""

import polars as pl

from gpulens_core.metrics.model import MIB
from gpulens_pipeline.features.history import History, before, faded, keep, latest, peak, total

CLIMB_PAUSE_S = 400  # a leak may grow only once an epoch; a longer pause ends the climb
LEAP_SHARE = 0.1  # of the card, in one window: an allocation, not a leak
QUICK_HALF_LIFE_S = 30
SLOW_HALF_LIFE_S = 180


def add_memory_growth(history: History) -> None:
    used = pl.col("memory_used_bytes")
    # The driver keeps some of the total for itself, so used plus free is the truer limit.
    history.add(capacity_bytes=pl.coalesce("memory_room_bytes", "memory_total_bytes").replace(0, None))
    history.add(memory_used_pct=(used / pl.col("capacity_bytes") * 100).clip(0, 100))
    _add_climb(history)

    rise, elapsed = pl.when("climbing").then("rise_bytes"), pl.col("sampled_s")
    history.carry(
        quick_rise=faded(rise, QUICK_HALF_LIFE_S, "allocation"),
        quick_time=faded(elapsed, QUICK_HALF_LIFE_S, "allocation"),
        slow_rise=faded(rise, SLOW_HALF_LIFE_S, "allocation"),
        slow_time=faded(elapsed, SLOW_HALF_LIFE_S, "allocation"),
    )
    # The mean of the whole climb is exact for a steady leak; the fading one catches a leak that speeds up.
    whole = pl.when(pl.col("climb_s") > 0).then(pl.col("climb_bytes") / pl.col("climb_s"))
    rate = pl.max_horizontal(whole, pl.col("slow_rise") / pl.col("slow_time"))
    growing = (pl.col("climb_rises") >= 3) & (pl.col("window") - pl.col("rose_at") <= CLIMB_PAUSE_S * 1000)
    history.add(
        memory_growth_bytes_per_s=pl.when(used.is_null()).then(None).when(growing).then(rate).otherwise(0)
    )
    growth = pl.col("memory_growth_bytes_per_s")
    left = (pl.col("capacity_bytes") - pl.col("high_water_bytes")).clip(0)
    history.add(
        memory_exhaustion_s=pl.when(growth > 0).then(left / growth),
        # An allocator's cache that is settling grows ever more slowly.
        growth_holds=pl.col("quick_rise") / pl.col("quick_time") >= 0.7 * growth,
    )
    _add_collapse(history)


def _add_climb(history: History) -> None:
    """A climb is a series of new highs once the work has started. Its first only sets the base."""
    history.carry(high_water_bytes=peak(pl.col("memory_used_bytes"), "allocation", step=MIB))
    history.add(rise_bytes=pl.col("high_water_bytes") - before("high_water_bytes", "allocation"))
    rise = pl.col("rise_bytes")
    leap = rise > LEAP_SHARE * pl.coalesce("capacity_bytes", "high_water_bytes")
    history.add(climbing=(rise > 0) & ~leap & pl.col("started"))
    history.carry(rose_at=latest(pl.when("climbing").then("window"), "allocation"))
    pause_ms = (pl.col("window") - before("rose_at", "allocation")).fill_null(CLIMB_PAUSE_S * 1000 + 1)
    history.add(climb_begins=pl.col("climbing") & (pause_ms > CLIMB_PAUSE_S * 1000))
    history.scope("climb", pl.col("climb_begins") | pl.col("reallocated") | leap)
    goes_on = pl.col("climbing") & ~pl.col("climb_begins")
    history.carry(
        climb_rises=total(pl.when("climbing").then(1), "climb"),
        climb_mib=total(pl.when(goes_on).then(rise / MIB), "climb"),
        climb_s=total(pl.when(goes_on).then(pause_ms / 1000), "climb"),
    )
    history.add(climb_bytes=pl.col("climb_mib") * MIB)


def _add_collapse(history: History) -> None:
    """Memory that reaches a new high and is gone moments later is how an out-of-memory error looks."""
    used, used_pct = pl.col("memory_used_bytes"), pl.col("memory_used_pct")
    history.carry(kept_last_bytes=keep(pl.col("memory_last_bytes")))
    history.carry(new_high_pct=keep(pl.when(used > before("kept_memory_bytes") * 1.001).then(used_pct)))
    history.carry(lately_high_pct=keep(pl.max_horizontal("new_high_pct", before("new_high_pct"))))
    level = before("kept_last_bytes")
    fell_since = pl.when(pl.col("memory_low_bytes") < level / 4).then(before("lately_high_pct"))
    fell_within = (pl.col("memory_last_bytes") < used / 4) | (pl.col("memory_low_bytes") < level / 4)
    history.add(
        collapsed_from_pct=pl.max_horizontal(fell_since, pl.when(fell_within).then("new_high_pct")),
        # The job is gone by now, so its name comes from the window before.
        **{f"late_{name}": pl.coalesce(before(f"kept_{name}"), name) for name in ("job", "run_id", "user")},
    )
