"""How much hotter a GPU runs than it used to at the same power, beyond what its neighbours have gained."""

import polars as pl

from gpulens_pipeline.features.history import History, before, faded, latest

_INLET_C = 25  # no card reports it. The error is the same for a whole node, and peers cancel it
_PAST_HALF_LIFE_S = 20 * 86_400
_LEAST_PAST_S = 600
_PRESENT_HALF_LIFE_S = 180
_SUSPECT_C = 1.5
_AFTER_THROTTLING_MS = 900_000
_OTHER_LOAD_C = 10  # how wrong the past may be at twice the power: fans follow load, and inlets differ
_PREHEAT_SHARE = 0.3  # of a card's own rise, that the air gains from one like it upstream

_POWER, _PACE = pl.col("power_w"), pl.col("settled_s")
_RISE = pl.col("temperature_c") - _INLET_C


def add_cooling(history: History) -> None:
    """Add `excess_heat_c`, and `warming_s`: how long it has been building up."""
    if not (history.has("past_j") or (history.has("temperature_c") and history.has("power_w"))):
        history.add_unknown("excess_heat_c", "bare_excess_c", "warming_s")
        return
    _add_settled(history)
    history.add(neighbours_w=_POWER.sum().over("moment") - _POWER)
    past = {"s": 1, "j": _POWER, "rise": _RISE, "neighbours": pl.col("neighbours_w")}
    history.carry(**{f"past_{part}": faded(_PACE * value, _PAST_HALF_LIFE_S) for part, value in past.items()})

    judged = _PACE.is_not_null() & (pl.col("past_s") >= _LEAST_PAST_S)
    history.add(usual_rise_c=pl.when(judged).then(pl.col("past_rise") / pl.col("past_j") * _POWER))
    gain, usual_rise = _RISE - pl.col("usual_rise_c"), pl.col("usual_rise_c")
    # A warm room or a heavier job lifts many. Only the hottest quarter can stand out.
    shared_gain = gain.quantile(0.75, "lower").over("moment").clip(0)
    other_load = _OTHER_LOAD_C * (_POWER * pl.col("past_s") / pl.col("past_j") - 1).abs()
    busier = (pl.col("neighbours_w") - pl.col("past_neighbours") / pl.col("past_s")) / _POWER
    preheat = _PREHEAT_SHARE * usual_rise * busier.clip(0, 1)
    history.add(gain_c=gain, shared_gain_c=shared_gain, excused_c=pl.max_horizontal(other_load, preheat))
    history.add(own_gain_c=pl.col("gain_c") - pl.max_horizontal("shared_gain_c", "excused_c"))
    weight = pl.when(judged).then(_PACE)
    history.carry(
        present_s=faded(weight, _PRESENT_HALF_LIFE_S, "unthrottled"),
        present_gain=faded(weight * pl.col("own_gain_c"), _PRESENT_HALF_LIFE_S, "unthrottled"),
    )
    lately = pl.when(judged).then(pl.col("present_gain") / pl.col("present_s"))
    _add_excess(history, lately, alone=gain.count().over("moment") < 2)


def _add_settled(history: History) -> None:
    """Add `settled_s`: the window's time, if power has stood still long enough for the heat sink to follow."""
    inferred = pl.col("hot") & (pl.col("clock_loss_pct") >= 2) & (pl.col("power_drop_pct") >= 2)
    throttling = pl.coalesce(pl.col("throttled_thermal_pct") > 0, inferred)
    history.scope("unthrottled", throttling)
    # Slow samples of a bursty load can agree by chance, so it takes several.
    history.scope("sink", pl.lit(False), longest_step_s=15)
    history.carry(
        throttled_at=latest(pl.when(throttling).then("window")),
        sink_w=faded(_POWER, 30, "sink"),
        sink_windows=faded(_POWER * 0 + 1, 30, "sink"),
    )
    steady = (pl.col("sink_w") / pl.col("sink_windows") - _POWER).abs() <= 0.08 * _POWER
    # Throttling holds the temperature down, and is a finding of its own.
    throttled = (pl.col("window") - pl.col("throttled_at") < _AFTER_THROTTLING_MS).fill_null(False)
    settled = steady & (pl.col("loaded_share") >= 0.7) & (_RISE >= 5) & (_POWER > 0) & ~throttled
    history.add(settled_s=pl.when(settled).then("sampled_s"))


def _add_excess(history: History, lately: pl.Expr, alone: pl.Expr) -> None:
    """A slow fault seeps into the GPU's own past. What seeped in is given back, from its sound times only."""
    history.add(suspect=lately >= _SUSPECT_C, lately_gain_c=pl.when(~alone).then(lately))
    sound_s = pl.when(~pl.col("suspect").fill_null(False)).then(_PACE)
    history.carry(
        sound_j=faded(sound_s * _POWER, _PAST_HALF_LIFE_S),
        sound_rise=faded(sound_s * _RISE, _PAST_HALF_LIFE_S),
        sound_at=latest(pl.when(sound_s > 0).then("window")),
    )
    seeped = pl.col("usual_rise_c") - pl.col("sound_rise") / pl.col("sound_j") * _POWER
    # The room may have changed meanwhile too, so it counts for no more than the gain itself.
    gain = pl.col("lately_gain_c")
    history.add(
        excess_heat_c=gain + seeped.clip(0, gain.clip(0) / 2),
        # Without what other loads excuse: a lighter job is no repair.
        bare_excess_c=pl.when(gain.is_not_null() & (pl.col("excused_c") < 1)).then(
            pl.max_horizontal(gain, "own_gain_c")
        ),
        warming_s=(pl.col("window") - before("sound_at")) / 1000,
    )
