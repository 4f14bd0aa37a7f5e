"""Charts of the accounts over time."""

from datetime import tzinfo

import polars as pl

from gpulens_dashboard.drawing import GREEN, Spec, time_axis, time_text
from gpulens_dashboard.hours import COLOURS
from gpulens_planner.report.period import HOUR_S, seconds_between

# Steps differ in length at the period's edges, so the charts give rates, not amounts.
_STEP_H = seconds_between(pl.col("since"), pl.col("until")) / HOUR_S


def gpus_chart(trend: pl.DataFrame, zone: tzinfo) -> Spec:
    parts = [part for part in COLOURS if trend[f"{part}_gpu_h"].sum() > 0]
    bars = pl.concat(
        _bars(trend, zone, f"{part}_gpu_h", [f"{below}_gpu_h" for below in parts[:place]], part)
        for place, part in enumerate(parts)
    )
    scale = {"domain": parts, "range": [COLOURS[part] for part in parts]}
    colour = {"field": "part", "scale": scale, "legend": None}  # the bar above it has the key
    return _chart(bars, trend, zone, "GPUs held, on average", "GPU-hours", colour)


def power_chart(trend: pl.DataFrame, zone: tzinfo) -> Spec:
    bars = _bars(trend.drop_nulls("energy_kwh"), zone, "energy_kwh", [], "energy")
    return _chart(bars, trend, zone, "Their mean power, kW", "kWh", {"value": GREEN})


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


def _chart(
    bars: pl.DataFrame, trend: pl.DataFrame, zone: tzinfo, title: str, unit: str, colour: Spec
) -> Spec:
    hints = [{"field": "From"}, {"field": "To"}, {"field": "part", "title": "Part"}]
    return {
        "data": {"values": bars},
        "height": 230,
        "mark": {"type": "rect", "x2Offset": -1},
        "encoding": {
            "x": time_axis((trend["since"][0], trend["until"][-1]), zone, "since"),
            "x2": {"field": "until"},
            "y": {
                "field": "high",
                "type": "quantitative",
                "title": title,
                "scale": {"zero": True, "nice": True},
            },
            "y2": {"field": "low"},
            "color": colour,
            "tooltip": [*hints, {"field": "amount", "type": "quantitative", "title": unit, "format": ",.2f"}],
        },
    }
