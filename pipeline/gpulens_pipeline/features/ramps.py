"""Memory that rises from window to window, whatever its level was before."""

import polars as pl

from gpulens_core.metrics.model import MIB
from gpulens_pipeline.features.history import History, before, faded, faded_mean, latest, peak, total

LEAP_SHARE = 0.1  # of the capacity, in one window: an allocation, not a leak
_FASTEST_SHARE_PER_S = 0.004  # between samples that are far apart, a leak may add more than a leap
_SLOWEST_SHARE_PER_S = 1 / 14_400
_DROP_SHARE = 0.03
_LONGEST_GAP_S = 150
_TREND_HALF_LIFE_S = 30
_TREND_LAG_S = 43  # the mean age of what that half-life remembers
_TREND_KNOWN_S = 120
_KINK = 12  # a rate this many times the trend is a new cause, or a lone step


def add_ramp(
    history: History, name: str, level: pl.Expr, capacity: pl.Expr, counted: pl.Expr, owner: str
) -> None:
    """Add `{name}_s`, `_bytes` and `_steps` of the present ramp, and `_left_s` if it will fill `capacity`.

    A ramp's first rise only sets its base, since it may have begun at any time since the last sample.
    `owner` is the scope within which the memory is one program's.
    """

    def column(part: str) -> pl.Expr:
        return pl.col(f"{name}_{part}")

    def add(**parts: pl.Expr) -> None:
        history.add(**{f"{name}_{part}": value for part, value in parts.items()})

    # Memory is taken in blocks, so a step runs from one change to the next.
    history.carry(**{f"{name}_level": latest(level, owner)})
    step_s, rise, rate, trend = column("step_s"), column("rise"), column("rate"), column("trend")
    add(rise=(level - before(f"{name}_level", owner)).replace(0, None))
    changed_ms = pl.when(rise.is_not_null()).then("last_ms")
    history.carry(**{f"{name}_changed_ms": latest(changed_ms, owner)})
    add(step_s=(changed_ms - before(f"{name}_changed_ms", owner)) / 1000)
    dropped = rise < -_DROP_SHARE * capacity
    leapt = rise > (_FASTEST_SHARE_PER_S * step_s).clip(LEAP_SHARE) * capacity
    gradual = counted & ~dropped & ~leapt & (step_s <= _LONGEST_GAP_S)
    add(rate=pl.when(gradual).then(rise / step_s), news=1 - (step_s * (-0.693147 / _TREND_HALF_LIFE_S)).exp())
    history.carry(**{f"{name}_trend": faded(rate * column("news"), _TREND_HALF_LIFE_S, owner)})

    earlier_trend = (trend - rate * column("news")) / (1 - column("news"))
    add(flat=trend < _SLOWEST_SHARE_PER_S * capacity)
    goes_on = ~column("flat") & (rate <= _KINK * earlier_trend)
    history.scope(name, pl.col(f"_start_{owner}") | (rise.is_not_null() & ~goes_on.fill_null(False)))
    inside = ~pl.col(f"_start_{name}")
    history.carry(
        **{
            f"{name}_s": total(pl.when(inside).then(step_s), name),
            f"{name}_mib": total(pl.when(inside).then(rise / MIB), name),
            f"{name}_top_mib_per_s": peak(pl.when(inside & (rate > 0)).then(rate / MIB), name, step=1 / 64),
        }
    )
    # The trend still remembers the step before the ramp, and a large one would hide that the ramp slows.
    faded_mean(history, f"{name}_lately", rate, pl.when(inside).then(step_s), _TREND_HALF_LIFE_S, name)
    # A buffer that filled and was emptied once will be again, after about as long.
    undone_s = pl.when(dropped & (step_s <= _LONGEST_GAP_S)).then(before(f"{name}_s", owner))
    history.carry(**{f"{name}_undone_s": peak(undone_s, owner)})

    seconds, mean, room = column("s"), column("mean"), column("room")
    add(
        bytes=column("mib") * MIB,
        steps=(seconds / step_s).round(),
        mean=pl.when(seconds > 0).then(column("mib") * MIB / seconds),
        room=(capacity - level).clip(0),
    )
    add(
        evenness=mean / MIB / column("top_mib_per_s"),
        lasts=_will_fill(room, mean, rate, step_s / 2, seconds),
        trend_lasts=(seconds >= _TREND_KNOWN_S)
        & _will_fill(room, mean, column("lately"), _TREND_LAG_S, seconds),
    )
    # The last step tells at once where growth is even. Noisy growth takes the trend.
    steady = pl.when(column("evenness") >= 0.7).then(column("lasts")).otherwise(column("trend_lasts"))
    novel = seconds > 1.5 * column("undone_s").fill_null(0)
    add(bytes_per_s=pl.when(steady & novel & (column("steps") >= 2)).then(mean))
    add(left_s=room / column("bytes_per_s"))


def _will_fill(
    room: pl.Expr, mean: pl.Expr, rate: pl.Expr, lag_s: pl.Expr | int, seconds: pl.Expr
) -> pl.Expr:
    """Whether growth that went at `rate`, `lag_s` ago, outlasts `room` if it goes on slowing as it has.

    A cache fills ever more slowly, and what it has still to take is its rate squared over its slowing.
    """
    slowing = (mean - rate) / (seconds / 2 - lag_s)
    now = (rate - slowing * lag_s).clip(0)
    return (mean > 0) & (rate >= 0.8 * mean) & (now * now >= slowing * room)
