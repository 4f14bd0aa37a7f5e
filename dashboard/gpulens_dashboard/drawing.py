"""One palette, for either theme, and times as charts show them in any zone."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import polars as pl

Spec = dict[str, Any]  # of Vega-Lite
Span = tuple[datetime, datetime]

# Okabe and Ito's colours, which colour-blind readers can tell apart, on white and on black alike.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW, GREY = PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#8a8f98",
)  # fmt: skip

_MINUTE_S, _HOUR_S, _DAY_S = 60, 3600, 86_400
_TICK_STEPS_S = (
    *(1, 5, 15, 30),
    *(_MINUTE_S * n for n in (1, 2, 5, 10, 15, 30)),
    *(_HOUR_S * n for n in (1, 2, 3, 6, 12)),
    *(_DAY_S * n for n in (1, 2, 4, 7, 14, 28, 91)),
)


def milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def time_text(zone: tzinfo, column: str = "ts") -> pl.Expr:
    """A time as a tooltip shows it."""
    return pl.col(column).dt.convert_time_zone(str(zone)).dt.strftime("%Y-%m-%d %H:%M:%S %Z")


def ticks(span: Span, zone: tzinfo, most: int) -> Iterator[tuple[int, str]]:
    """Round times of the zone, in epoch milliseconds, with their labels."""
    length_s = (span[1] - span[0]).total_seconds()
    step_s = next((s for s in _TICK_STEPS_S if length_s / s <= most), (length_s // most // _DAY_S) * _DAY_S)
    first = span[0].astimezone(zone)
    tick = first.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    # Sums of local times run by the wall clock. That keeps long steps on round hours when the clocks change,
    # but would leave the repeated hour without short ones.
    if step_s <= _HOUR_S:
        tick = tick.astimezone(UTC)
    tick += timedelta(seconds=(span[0] - tick).total_seconds() // step_s * step_s)
    while tick <= span[1]:
        if tick >= span[0]:
            wall = tick.astimezone(zone)
            yield milliseconds(tick), wall.strftime(_tick_format(wall, step_s))
        tick += timedelta(seconds=step_s)


def _tick_format(tick: datetime, step_s: float) -> str:
    if step_s > 14 * _DAY_S:
        return "%Y-%m-%d"
    if (tick.hour, tick.minute, tick.second) == (0, 0, 0):
        return "%b %d"
    return "%H:%M:%S" if step_s < _MINUTE_S else "%H:%M"
