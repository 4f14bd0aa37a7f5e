"""Charts as Vega-Lite, which the page draws in the browser and the report turns into SVG."""

from datetime import datetime
from typing import Any

import polars as pl

from gpulens_dashboard.series import Chart, Figure

Spec = dict[str, Any]

NO_CHARTS = "No chart: nothing that bears on this was measured there at the time."

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9")
_LIMIT_COLOURS = ("#8a8f98", "#b08968")
_INCIDENT_COLOUR = "#d55e00"
_TIME_FORMATS = {
    "milliseconds": "%H:%M:%S",
    "seconds": "%H:%M:%S",
    "minutes": "%H:%M",
    "hours": "%H:%M",
    "date": "%b %d",
    "week": "%b %d",
    "month": "%b %Y",
}
# The same for every chart, so that their time axes line up.
_Y_AXIS_PX = 44
_PLOT_HEIGHT_PX = 100
_LEGEND = {
    "title": None,
    "orient": "none",
    "direction": "horizontal",
    "legendX": 230,
    "legendY": -21,
    "padding": 0,
    "labelFontSize": 12,
    "symbolType": "stroke",
    "symbolOpacity": 1,
}
# These axes need not start at zero, but must not blow a degree's noise up to the chart's full height.
_LEAST_RANGE = {"°C": 20, "MHz": 300}


def caption(figure: Figure) -> str:
    """How to read the figure."""
    first, last = figure.span
    until = f"{last:%H:%M}" if last.date() == first.date() else f"{last:%Y-%m-%d %H:%M}"
    parts = [f"{first:%Y-%m-%d %H:%M} to {until} UTC, from windows of samples."]
    if figure.incident:
        parts.append("The incident is shaded.")
    if figure.gpus > 1:
        parts.append(f"Lines are the mean of {figure.gpus:,} GPUs; bands run from the lowest to the highest.")
    elif any((chart.points["high"] > chart.points["low"]).any() for chart in figure.charts):
        parts.append("Bands run from the lowest window to the highest.")
    if figure.others:
        parts.append(f"Others are {figure.others}.")
    return " ".join(parts)


def chart_spec(chart: Chart, figure: Figure, *, hover: bool) -> Spec:
    unit, _ = chart.panel.unit
    lines: Spec = {
        "encoding": {"color": _colours(chart), "detail": {"field": "stretch"}},
        "layer": _marks(chart, unit) + ([_hover(unit)] if hover else []),
    }
    title = {"text": f"{chart.panel.title} ({unit})", "anchor": "start", "frame": "group", "fontSize": 13}
    return {
        "title": title | {"offset": 8},  # level with the legend
        "height": _PLOT_HEIGHT_PX,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "padding": {"left": 0, "top": 6, "right": 8, "bottom": 4},
        "data": {"values": _values(chart)},
        "encoding": {"x": _time_axis(figure)},
        "layer": [*_shade(figure), lines],
    }


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def _values(chart: Chart) -> list[dict[str, Any]]:
    return chart.points.with_columns(
        pl.col("ts").dt.epoch("ms"),
        pl.col("mean", "low", "high").round_sig_figs(5),
        limit=pl.col("series").is_in(list(chart.panel.limits.values())),
        alone=pl.len().over("series", "stretch") == 1,
    ).to_dicts()


def _time_axis(figure: Figure) -> Spec:
    # Vega-Lite wraps a plain number in `datetime()`, which gives no valid date in Streamlit's renderer.
    domain = [{"expr": str(_milliseconds(moment))} for moment in figure.span]
    return {
        "field": "ts",
        "type": "temporal",
        "title": None,
        "scale": {"type": "utc", "domain": domain},
        "axis": {"format": _TIME_FORMATS, "tickCount": 7, "grid": False, "ticks": True, "labelPadding": 2},
    }


def _colours(chart: Chart) -> Spec:
    """A series keeps its colour whichever others are missing."""
    colours = dict(zip(chart.panel.readings.values(), _COLOURS, strict=False))
    colours |= zip(chart.panel.limits.values(), _LIMIT_COLOURS, strict=False)
    shown = chart.points["series"].unique(maintain_order=True).to_list()
    return {
        "field": "series",
        "type": "nominal",
        "scale": {"domain": shown, "range": [colours[label] for label in shown]},
        "legend": _LEGEND,
    }


def _value_axis(chart: Chart, unit: str) -> Spec:
    low, high = chart.points.select(pl.min("low"), pl.max("high")).row(0)
    if unit == "%":
        domain = [0, 100]  # a GPU that does more than usual is drawn at no slack
    elif unit in _LEAST_RANGE:
        domain = [max(0, min(low, high - _LEAST_RANGE[unit])), high]
    else:
        domain = [0, high * 1.05 or 1]
    axis: Spec = {"minExtent": _Y_AXIS_PX, "maxExtent": _Y_AXIS_PX, "tickCount": 4, "format": ",~r"}
    if high >= 10_000:  # more digits would push this chart out of line with the others
        axis["format"] = "~s"
    if unit == "%":
        axis["values"] = [0, 50, 100]
    if unit == "count":
        axis["tickMinStep"] = 1
    scale = {"domain": domain, "nice": True, "zero": False, "clamp": True}
    return {"field": "mean", "type": "quantitative", "title": None, "scale": scale, "axis": axis}


def _marks(chart: Chart, unit: str) -> list[Spec]:
    value = _value_axis(chart, unit)
    extent = {"y": value | {"field": "low"}, "y2": {"field": "high"}}
    return [
        _layer("!datum.limit", {"type": "area", "opacity": 0.2}, extent),
        _layer("datum.limit", {"type": "line", "strokeWidth": 1.5, "strokeDash": [5, 3]}, {"y": value}),
        _layer("!datum.limit", {"type": "line", "strokeWidth": 1.5}, {"y": value}),
        # A point between two gaps has no line to be part of.
        _layer("datum.alone", {"type": "rule", "opacity": 0.3, "strokeWidth": 3}, extent),
        _layer("datum.alone", {"type": "circle", "size": 16, "opacity": 1}, {"y": value}),
    ]


def _layer(condition: str, mark: Spec, encoding: Spec) -> Spec:
    return {"transform": [{"filter": condition}], "mark": mark | {"aria": False}, "encoding": encoding}


def _hover(unit: str) -> Spec:
    names = {"mean": "Mean", "low": "Lowest", "high": "Highest"}
    return {
        "transform": [{"calculate": "utcFormat(datum.ts, '%Y-%m-%d %H:%M:%S')", "as": "time"}],
        "params": [
            {
                "name": "hovered",
                "select": {"type": "point", "on": "pointerover", "clear": "pointerout", "nearest": True},
            }
        ],
        "mark": {"type": "circle", "size": 50, "aria": False},
        "encoding": {
            "y": {"field": "mean", "type": "quantitative"},
            "opacity": {"condition": {"param": "hovered", "empty": False, "value": 1}, "value": 0},
            "tooltip": [
                {"field": "time", "title": "UTC"},
                {"field": "series", "title": "Series"},
                *(
                    {"field": field, "title": f"{name} ({unit})", "format": ",.4~r"}
                    for field, name in names.items()
                ),
            ],
        },
    }


def _shade(figure: Figure) -> list[Spec]:
    if figure.incident is None:
        return []
    start, end = map(_milliseconds, figure.incident)
    data = {"values": [{"ts": start, "end": end}]}
    look = {"color": _INCIDENT_COLOUR, "aria": False}
    return [
        {
            "data": data,
            "mark": {"type": "rect", "opacity": 0.08, **look},
            "encoding": {"x2": {"field": "end"}},
        },
        {"data": data, "mark": {"type": "rule", **look}},
    ]
