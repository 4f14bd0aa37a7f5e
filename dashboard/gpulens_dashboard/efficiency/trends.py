"""Charts of the accounts over time."""

from datetime import tzinfo

import polars as pl

from gpulens_dashboard import plot
from gpulens_dashboard.drawing import GREEN, time_text
from gpulens_dashboard.hours import COLOURS
from gpulens_dashboard.plot import Box, Plot
from gpulens_planner.report.period import HOUR_S, seconds_between

# Steps differ in length at the period's edges, so the charts give rates, not amounts.
_STEP_H = seconds_between(pl.col("since"), pl.col("until")) / HOUR_S
_HEIGHT_PX = 180
_GAP = 0.1  # of a step, between its bar and the next


def gpus_chart(trend: pl.DataFrame, zone: tzinfo) -> str:
    parts = [part for part in COLOURS if trend[f"{part}_gpu_h"].sum() > 0]
    bars = pl.concat(
        _bars(trend, zone, f"{part}_gpu_h", [f"{below}_gpu_h" for below in parts[:place]], part)
        for place, part in enumerate(parts)
    )
    return _chart(bars, trend, zone, "GPUs held, on average", "GPU-hours")  # the bar above it has the key


def power_chart(trend: pl.DataFrame, zone: tzinfo) -> str:
    bars = _bars(trend.drop_nulls("energy_kwh"), zone, "energy_kwh", [], "energy")
    return _chart(bars, trend, zone, "Their mean power, kW", "kWh")


def _bars(trend: pl.DataFrame, zone: tzinfo, column: str, below: list[str], part: str) -> pl.DataFrame:
    floor = pl.sum_horizontal(0, *below)
    return trend.select(
        pl.col("since", "until").dt.epoch("ms"),
        time_text(zone, "since").alias("From"),
        time_text(zone, "until").alias("To"),
        part=pl.lit(part),
        amount=pl.col(column),
        low=floor / _STEP_H,
        high=(floor + pl.col(column)) / _STEP_H,
    )


def _chart(bars: pl.DataFrame, trend: pl.DataFrame, zone: tzinfo, title: str, unit: str) -> str:
    bars = bars.filter(pl.col("high").is_finite())
    span = (trend["since"][0], trend["until"][-1])
    area = Plot(
        plot.time_axis(span, zone, 6), plot.value_axis(0, max(bars["high"], default=0), 6), _HEIGHT_PX
    )
    boxes = [
        Box(
            since,
            until - (until - since) * _GAP,
            high,
            low,
            f"From {first}\nTo {last}\n{part.capitalize()}: {amount:,.2f} {unit}",
            COLOURS.get(part, GREEN),
        )
        for since, until, first, last, part, amount, low, high in bars.iter_rows()
    ]
    return area.html(title, "", boxes=boxes)
