"""How much hotter a GPU runs than it used to at the same power, beyond what its neighbours have gained."""

import polars as pl

from gpulens_pipeline.features.history import History, faded, latest

_SUSPECT_C = 1.0
_INLET_C = 25  # no card reports it. The error is the same for a whole node, and peers cancel it
# The past's half-life is 20 days of steady load, on a slower clock: `faded` cannot remember for so long.
_PAST_HALF_LIFE_S, _PAST_SLOWER = 17_280, 100
_LEAST_PAST_S = 600
_PRESENT_HALF_LIFE_S = 300
_AFTER_THROTTLING_MS = 900_000
_OTHER_LOAD_C = 20  # how wrong the past may be at twice the power: fans follow load, and inlets differ
_PREHEAT_SHARE = 0.3  # of a card's own rise, that the air gains from one like it upstream

_POWER, _SETTLED_S = pl.col("power_w"), pl.col("settled_s")
_RISE = pl.col("temperature_c") - _INLET_C


def add_cooling(history: History) -> None:
    """Add `excess_heat_c`, the part of it that other loads may explain, and how long it has built up."""
    if not (history.has("past_j") or (history.has("temperature_c") and history.has("power_w"))):
        history.add_unknown("excess_heat_c", "excused_heat_c", "gained_heat_c")
        return
    _add_settled(history)
    _add_gain(history)

    # A warm room or a heavier job lifts many. Only the hottest quarter can stand out.
    gain = pl.col("gained_heat_c")
    peers_gain = pl.when(gain.count() > 1).then(gain.quantile(0.75, "lower")).over("moment")
    history.add(own_gain_c=gain - peers_gain)
    # A slow fault seeps into the GPU's own past. Adding that back shows more of it, so it is done twice.
    own_gain, excess = pl.col("own_gain_c"), pl.col("own_gain_c")
    for seeped in ("seeped_first", "seeped_again"):
        suspect = pl.when(excess - pl.col("excused_heat_c") >= _SUSPECT_C).then(excess * _SETTLED_S)
        history.carry(**{seeped: faded(suspect, _PAST_HALF_LIFE_S, "past")})
        excess = own_gain + pl.col(seeped) / pl.col("past_s")
    history.add(excess_heat_c=excess)
    history.carry(sound_at=latest(pl.when(pl.col("excess_heat_c") < _SUSPECT_C).then("window")))
    warming_s = (pl.col("window") - pl.col("sound_at")) / 1000
    history.add(warming_s=warming_s, warming_c_per_s=(pl.col("excess_heat_c") - _SUSPECT_C) / warming_s)


def _add_settled(history: History) -> None:
    """Add `settled_s`: the window's time, if power has been steady for the heat sink to follow it."""
    inferred = pl.col("hot") & (pl.col("clock_loss_pct") >= 2) & (pl.col("power_drop_pct") >= 2)
    throttling = pl.coalesce(pl.col("throttled_thermal_pct") > 0, inferred)
    history.scope("unthrottled", throttling)
    # Slow samples of a bursty load can agree by chance, so it takes several.
    history.scope("sink", pl.lit(False), longest_step_s=15)
    history.carry(
        throttled_at=latest(pl.when(throttling).then("window")),
        sink_w=faded(_POWER, 30, "sink"),
        sink_windows=faded(_POWER.is_not_null(), 30, "sink"),
    )
    steady = (pl.col("sink_w") / pl.col("sink_windows") - _POWER).abs() <= 0.08 * _POWER
    # Throttling holds the temperature down, and is a finding of its own.
    throttled = (pl.col("window") - pl.col("throttled_at") < _AFTER_THROTTLING_MS).fill_null(False)
    # A slowed GPU draws so little that its error would be multiplied at full power.
    steady &= ~pl.col("too_slow") & (pl.col("throttled_power_brake_pct").fill_null(0) == 0)
    settled = steady & (pl.col("loaded_share") >= 0.7) & (_RISE >= 5) & (_POWER > 0) & ~throttled
    history.add(
        settled_s=pl.when(settled).then("sampled_s"), neighbours_w=_POWER.sum().over("moment") - _POWER
    )


def _add_gain(history: History) -> None:
    """Add `gained_heat_c`, against the GPU's own past at this power, as a mean of the last minutes."""
    history.scope("past", pl.lit(False), longest_step_s=_SETTLED_S.fill_null(0) / _PAST_SLOWER)
    past = {"s": pl.lit(1.0), "j": _POWER, "rise": _RISE, "neighbours_j": pl.col("neighbours_w")}
    history.carry(
        **{
            f"past_{part}": faded(_SETTLED_S * value, _PAST_HALF_LIFE_S, "past")
            for part, value in past.items()
        }
    )
    judged = pl.when(_SETTLED_S.is_not_null() & (pl.col("past_s") >= _LEAST_PAST_S))
    history.add(
        judged_s=judged.then(_SETTLED_S),
        usual_rise_c=pl.col("past_rise") / pl.col("past_j") * _POWER,
        of_usual_power=judged.then(_POWER * pl.col("past_s") / pl.col("past_j")),
    )
    load, usual_rise, weight = pl.col("of_usual_power"), pl.col("usual_rise_c"), pl.col("judged_s")
    other_load = _OTHER_LOAD_C * (load - load.median().over("moment")).abs()
    busier = pl.col("neighbours_w") / _POWER - pl.col("past_neighbours_j") / pl.col("past_j")
    excused = pl.max_horizontal(other_load, _PREHEAT_SHARE * usual_rise * (busier - 0.3).clip(0, 1))
    present = {"s": pl.lit(1.0), "gain": _RISE - usual_rise, "excused": excused}
    history.carry(
        **{
            f"present_{part}": faded(weight * value, _PRESENT_HALF_LIFE_S, "unthrottled")
            for part, value in present.items()
        }
    )
    known = pl.when((weight > 0) & (pl.col("present_s") >= 120))
    history.add(
        gained_heat_c=known.then(pl.col("present_gain") / pl.col("present_s")),
        excused_heat_c=known.then(pl.col("present_excused") / pl.col("present_s")),
    )
