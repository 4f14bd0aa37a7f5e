"""Charts as Vega-Lite, which the page draws in the browser and the report turns into SVG."""

from datetime import UTC, tzinfo

import polars as pl

from gpulens_dashboard import drawing
from gpulens_dashboard.drawing import Spec, milliseconds
from gpulens_dashboard.series import Chart, Figure

NO_CHARTS = "No chart: nothing that bears on this was measured there at the time."

_COLOURS = (drawing.BLUE, drawing.ORANGE, drawing.GREEN, drawing.PINK, drawing.SKY)
_LIMIT_COLOURS = ("#b08968", drawing.PINK)
_PLOT_HEIGHT_PX = 100
LEGEND = {
    "title": "",  # Streamlit turns None into a blank line, in this very dictionary
    "orient": "none",
    "direction": "horizontal",
    "legendX": 250,
    "legendY": -21,
    "padding": 0,
    "labelFontSize": 12,
}
# These axes need not start at zero, but must not blow a degree's noise up to the chart's full height.
_LEAST_RANGE = {"°C": 20, "MHz": 300}


def caption(figure: Figure, zone: tzinfo = UTC) -> str:
    """How to read the figure."""
    first, last = (moment.astimezone(zone) for moment in figure.span)
    until = f"{last:%H:%M %Z}" if last.date() == first.date() else f"{last:%Y-%m-%d %H:%M %Z}"
    parts = [f"{first:%Y-%m-%d %H:%M} to {until}."]
    if figure.incident:
        parts.append("The incident is shaded.")
    if figure.gpus > 1:
        parts.append(f"Lines are the mean of {figure.gpus:,} GPUs; bands run from the lowest to the highest.")
    elif any((chart.points["high"] > chart.points["low"]).any() for chart in figure.charts):
        parts.append("Bands run from the lowest window to the highest.")
    if figure.peers:
        parts.append(f"Peers, in grey, are {figure.peers}.")
    return " ".join(parts)


def chart_spec(chart: Chart, figure: Figure, zone: tzinfo = UTC, *, hover: bool, gutter_px: int = 44) -> Spec:
    """Charts with one `gutter_px`, the room left of the plot, have their time axes in line.

    With `hover` it is for Streamlit, which takes frames as they are. Without, it is plain JSON.
    """
    unit, _ = chart.panel.unit
    lines: Spec = {
        "encoding": {"color": _colours(chart), "detail": {"field": "stretch"}},
        "layer": _marks(chart, _value_axis(chart, unit, gutter_px)),
    }
    spec = framed(f"{chart.panel.title} ({unit})", _PLOT_HEIGHT_PX) | {
        "encoding": {"x": drawing.time_axis(figure.span, zone)},
        "layer": [*_shade(figure), lines],
    }
    return (
        _with_tooltips(spec, chart, zone) if hover else spec | {"data": {"values": _values(chart).to_dicts()}}
    )


def framed(title: str, height_px: int) -> Spec:
    return {
        # The offset puts it level with the legend.
        "title": {"text": title, "anchor": "start", "frame": "group", "fontSize": 13, "offset": 8},
        "height": height_px,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "padding": {"left": 0, "top": 6, "right": 8, "bottom": 4},
    }


def _values(chart: Chart) -> pl.DataFrame:
    """The peers come first, to lie behind."""
    own = pl.col("series").is_in(list(chart.panel.labels.values()))
    return chart.points.sort(own, maintain_order=True).with_columns(
        pl.col("ts").dt.epoch("ms"),
        pl.col("mean", "low", "high").round_sig_figs(5),
        limit=pl.col("series").is_in(list(chart.panel.limits.values())),
        alone=pl.len().over("series", "stretch") == 1,
    )


def _colours(chart: Chart) -> Spec:
    """A series keeps its colour whichever others are missing."""
    colours = dict(zip(chart.panel.readings.values(), _COLOURS, strict=False))
    colours |= zip(chart.panel.limits.values(), _LIMIT_COLOURS, strict=False)
    shown = chart.points["series"].unique(maintain_order=True).to_list()
    return {
        "field": "series",
        "type": "nominal",
        "scale": {"domain": shown, "range": [colours.get(label, drawing.GREY) for label in shown]},
        "legend": LEGEND | {"symbolType": "stroke", "symbolOpacity": 1},
    }


def _value_axis(chart: Chart, unit: str, gutter_px: int) -> Spec:
    low, high = chart.points.select(pl.min("low"), pl.max("high")).row(0)
    if unit == "%":
        domain = [0, 100]  # a GPU that does more than usual is drawn at no slack
    elif unit in _LEAST_RANGE:
        domain = [max(0, min(low, high - _LEAST_RANGE[unit])), high]
    else:
        domain = [0, high * 1.05 or 1]
    axis: Spec = {"minExtent": gutter_px, "maxExtent": gutter_px, "tickCount": 4, "format": ",~r"}
    if high >= 10_000:  # more digits would push this chart out of line with the others
        axis["format"] = "~s"
    if unit == "%":
        axis["values"] = [0, 50, 100]
    if unit == "count":
        axis["tickMinStep"] = 1
    scale = {"domain": domain, "nice": True, "zero": False, "clamp": True}
    return {"field": "mean", "type": "quantitative", "title": None, "scale": scale, "axis": axis}


def _marks(chart: Chart, value: Spec) -> list[Spec]:
    extent = {"y": value | {"field": "low"}, "y2": {"field": "high"}}
    marks = [
        _layer("!datum.limit", {"type": "area", "opacity": 0.16}, extent),
        _layer("!datum.limit", {"type": "line", "strokeWidth": 1.5}, {"y": value}),
    ]
    if chart.panel.limits:
        marks.append(
            _layer("datum.limit", {"type": "line", "strokeWidth": 1.5, "strokeDash": [5, 3]}, {"y": value})
        )
    if chart.points.select("series", "stretch").is_unique().any():
        # A point between two gaps has no line to be part of.
        marks.append(_layer("datum.alone", {"type": "rule", "opacity": 0.3, "strokeWidth": 3}, extent))
        marks.append(_layer("datum.alone", {"type": "circle", "size": 16, "opacity": 1}, {"y": value}))
    return marks


def _layer(condition: str, mark: Spec, encoding: Spec) -> Spec:
    return {"transform": [{"filter": condition}], "mark": mark | {"aria": False}, "encoding": encoding}


def _with_tooltips(spec: Spec, chart: Chart, zone: tzinfo) -> Spec:
    """An unseen strip for each step tells every series. A mark for each point would be slow to draw."""
    mean, low, high = (
        pl.col(name).round_sig_figs(4).cast(pl.String).str.strip_suffix(".0")
        for name in ("mean", "low", "high")
    )
    words = pl.when(low == high).then(mean).otherwise(pl.format("{} ({} to {})", mean, low, high))
    wide = chart.points.select("ts", "series", words=words).pivot("series", index="ts").sort("ts")
    at_ms = pl.col("ts").dt.epoch("ms")
    half_ms = at_ms.diff().median().fill_null(10_000) / 2
    strips = wide.fill_null("unknown").with_columns(
        ts=at_ms - half_ms, end=at_ms + half_ms, Time=drawing.time_text(zone)
    )
    layer = {
        "data": {"name": "strips"},
        "mark": {"type": "rect", "color": drawing.GREY, "opacity": 0, "aria": False, "clip": True},
        "encoding": {
            "x2": {"field": "end"},
            # To Vega, an apostrophe in a field's name opens a quotation.
            "tooltip": [
                {"field": name.replace("'", "\\'"), "title": name} for name in ("Time", *wide.columns[1:])
            ],
        },
    }
    # Beside a named dataset, Streamlit would leave one with no name empty.
    datasets = {"points": _values(chart), "strips": strips}
    return spec | {"data": {"name": "points"}, "datasets": datasets, "layer": [*spec["layer"], layer]}


def _shade(figure: Figure) -> list[Spec]:
    if figure.incident is None:
        return []
    start, end = map(milliseconds, figure.incident)
    data = {"values": [{"ts": start, "end": end}]}
    look = {"color": drawing.RED, "aria": False}
    return [
        {
            "data": data,
            "mark": {"type": "rect", "opacity": 0.08, **look},
            "encoding": {"x2": {"field": "end"}},
        },
        {"data": data, "mark": {"type": "rule", **look}},
    ]
