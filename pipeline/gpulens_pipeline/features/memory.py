"""Growth of GPU memory, and the time left until it is full."""

import polars as pl

from gpulens_core.metrics.model import MIB
from gpulens_pipeline.features.history import History, before, faded_mean, keep, latest, peak, total
from gpulens_pipeline.features.ramps import LEAP_SHARE, add_ramp
from gpulens_pipeline.features.runs import WARM_UP_WORK_S

CLIMB_PAUSE_S = 900  # a leak may grow only once an epoch; a longer pause ends the climb
SLOWEST_LOAD_BYTES_PER_S = 40 * MIB
JUMP_SHARE = 0.03
QUICK_HALF_LIFE_S = 30
SLOW_HALF_LIFE_S = 180


def add_memory_growth(history: History) -> None:
    used = pl.col("memory_used_bytes")
    # The driver keeps some of the total for itself, so used plus free is the truer limit.
    history.add(capacity_bytes=pl.coalesce("memory_room_bytes", "memory_total_bytes").replace(0, None))
    history.add(memory_used_pct=(used / pl.col("capacity_bytes") * 100).clip(0, 100))
    _add_climb(history)
    # A climb follows the peaks, however rarely they come. A ramp is quicker, and sees below a peak.
    add_ramp(history, "ramp", used, pl.col("capacity_bytes"), pl.col("past_loading"), "allocation")

    rise, pause_s = pl.when("climb_goes_on").then("rise_bytes"), pl.when("climb_goes_on").then("pause_s")
    faded_mean(history, "quick_growth", rise / pause_s, pause_s, QUICK_HALF_LIFE_S, "climb")
    faded_mean(history, "slow_growth", rise / pause_s, pause_s, SLOW_HALF_LIFE_S, "climb")
    # The mean of the whole climb is exact for a steady leak; the fading one catches a leak that speeds up.
    whole = pl.when(pl.col("climb_s") > 0).then(pl.col("climb_bytes") / pl.col("climb_s"))
    rises = pl.col("climb_rises")
    due_s = pl.max_horizontal(60, 3 * pl.col("climb_s") / rises.clip(1))
    growing = (rises >= 3) & (pl.col("window") - pl.col("rose_at") <= due_s * 1000)
    rate = pl.when(growing).then(pl.max_horizontal(whole, "slow_growth")).otherwise(0)
    even = pl.col("ramp_evenness") >= 0.5
    ramp = pl.when(even).then("ramp_bytes_per_s")
    history.add(
        memory_growth_bytes_per_s=pl.when(used.is_not_null()).then(pl.coalesce(ramp, rate)),
        ramp_left_s=pl.when(even).then("ramp_left_s"),
    )
    # A ramp that levels off ends before its climb does, so that is remembered for a while.
    levelling = even & (pl.col("ramp_steps") >= 2) & ~pl.col("ramp_lasts")
    history.carry(levelled_at=latest(pl.when(levelling).then("window"), "climb"))
    history.add(levelling_off=(pl.col("window") - pl.col("levelled_at") <= 300_000).fill_null(False))
    growth = pl.col("memory_growth_bytes_per_s")
    left = (pl.col("capacity_bytes") - pl.col("high_water_bytes")).clip(0)
    history.add(memory_exhaustion_s=pl.coalesce("ramp_left_s", pl.when(growth > 0).then(left / growth)))

    # An allocator's cache that is settling grows ever more slowly.
    holds = pl.col("quick_growth") >= 0.7 * whole
    history.scope("steady", pl.col("climb_begins") | (pl.col("climb_goes_on") & ~holds))
    history.carry(steady_rises=total(pl.when(pl.col("climb_goes_on") & holds).then(1), "steady"))
    _add_collapse(history)


def _add_climb(history: History) -> None:
    """A climb is a series of new highs once the work has started. Its first only sets the base."""
    history.carry(high_water_bytes=peak(pl.col("memory_used_bytes"), "allocation", step=MIB))
    history.add(rise_bytes=pl.col("high_water_bytes") - before("high_water_bytes", "allocation"))
    rise = pl.col("rise_bytes")
    leap = rise > LEAP_SHARE * pl.coalesce("capacity_bytes", "high_water_bytes")
    # Weights can take minutes to load, with some activity. They are in once there is real load, or a lull.
    history.carry(
        trained_s=total(pl.when(pl.col("activity_pct").is_not_null()).then("loaded_s"), "allocation"),
        flat_s=total(pl.when((rise == 0) & pl.col("started")).then("sampled_s"), "allocation"),
    )
    loaded = (pl.col("trained_s") > WARM_UP_WORK_S) | (pl.col("flat_s") >= 60)
    creeping = rise < SLOWEST_LOAD_BYTES_PER_S * pl.col("sampled_s")
    history.add(climbing=(rise > 0) & ~leap & (loaded | creeping), past_loading=loaded)
    history.carry(rose_at=latest(pl.when("climbing").then("window"), "allocation"))
    history.add(pause_s=(pl.col("window") - before("rose_at", "allocation")) / 1000)
    in_time = (pl.col("pause_s") <= CLIMB_PAUSE_S).fill_null(False)
    history.add(climb_begins=pl.col("climbing") & ~in_time, climb_goes_on=pl.col("climbing") & in_time)
    history.scope("climb", pl.col("climb_begins") | pl.col("reallocated") | leap)
    history.carry(
        climb_rises=total(pl.when("climbing").then(1), "climb"),
        climb_mib=total(pl.when("climb_goes_on").then(rise / MIB), "climb"),
        climb_s=total(pl.when("climb_goes_on").then("pause_s"), "climb"),
    )
    history.add(climb_bytes=pl.col("climb_mib") * MIB)


def _add_collapse(history: History) -> None:
    """Memory that reaches a new high and is gone moments later is how an out-of-memory error looks."""
    used, used_pct = pl.col("memory_used_bytes"), pl.col("memory_used_pct")
    history.carry(kept_last_bytes=keep(pl.col("memory_last_bytes")))
    # Some frameworks take the whole card at one go, and a short job then frees it.
    crept_up = (used / before("kept_memory_bytes")).is_between(1.001, 2)
    history.carry(new_high_pct=keep(pl.when(crept_up).then(used_pct)))
    history.carry(lately_high_pct=keep(pl.max_horizontal("new_high_pct", before("new_high_pct"))))
    # A job that was nearly full all along may take a little more to save its work, and then exit.
    jumped = used - before("kept_memory_bytes") >= JUMP_SHARE * pl.col("capacity_bytes")
    leaked = (pl.col("climb_rises") >= 5) & (pl.col("climb_bytes") >= 0.02 * pl.col("capacity_bytes"))
    history.carry(pressed_at=latest(pl.when(jumped | (leaked & pl.col("climbing"))).then("window")))
    history.add(pressed=pl.col("window") - pl.col("pressed_at") <= (20 + 2 * pl.col("sampled_s")) * 1000)
    level = before("kept_last_bytes")
    fell_since = pl.when(pl.col("memory_low_bytes") < level / 4).then(before("lately_high_pct"))
    fell_within = (pl.col("memory_last_bytes") < used / 4) | (pl.col("memory_low_bytes") < level / 4)
    history.add(
        collapsed_from_pct=pl.max_horizontal(fell_since, pl.when(fell_within).then("new_high_pct")),
        # The job is gone by now, so its name comes from the window before.
        **{f"late_{name}": pl.coalesce(before(f"kept_{name}"), name) for name in ("job", "run_id", "user")},
    )
