"""Line charts, for the pages and for the saved report."""

from datetime import UTC, tzinfo
from itertools import groupby, pairwise
from statistics import median

import polars as pl

from gpulens_dashboard import drawing, plot
from gpulens_dashboard.plot import Axis, Box, Plot
from gpulens_dashboard.series import Chart, Figure

NO_CHARTS = "No chart: nothing that bears on this was measured there at the time."

_COLOURS = (drawing.BLUE, drawing.ORANGE, drawing.GREEN, drawing.PINK, drawing.SKY)
_LIMIT_COLOURS = ("#b08968", drawing.PINK)
_PLOT_HEIGHT_PX = 100
_LONE_STEP_MS = 10_000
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
        parts.append("Lines are means; bands show the lowest and highest readings around them.")
    if figure.peers:
        parts.append(f"Peers, in grey, are {figure.peers}.")
    return " ".join(parts)


def line_chart(
    chart: Chart, figure: Figure, zone: tzinfo = UTC, *, hover: bool, gutter_px: int = plot.GUTTER_PX
) -> str:
    unit, _ = chart.panel.unit
    points = chart.points.filter(pl.all_horizontal(pl.col("mean", "low", "high").is_finite()))
    area = Plot(plot.time_axis(figure.span, zone), _value_axis(points, unit), _PLOT_HEIGHT_PX, gutter_px)
    colours = _colours(chart)
    marks = _shade(area, figure) + _lines(area, chart._replace(points=points), colours)
    strips = _strips(area, points, zone) if hover else []
    legend = plot.key(colours, dashed=chart.panel.limits.values())
    return area.html(f"{chart.panel.title} ({unit})", legend, marks, strips)


def _colours(chart: Chart) -> dict[str, str]:
    """A series keeps its colour whichever others are missing."""
    colours = dict(zip(chart.panel.readings.values(), _COLOURS, strict=False))
    colours |= zip(chart.panel.limits.values(), _LIMIT_COLOURS, strict=False)
    return {label: colours.get(label, drawing.GREY) for label in dict.fromkeys(chart.points["series"])}


def _value_axis(points: pl.DataFrame, unit: str) -> Axis:
    if unit == "%":
        return plot.value_axis(0, 100, 2)  # a GPU that does more than usual is drawn at no slack
    low, high = (min(points["low"], default=0), max(points["high"], default=0))
    if unit in _LEAST_RANGE:
        return plot.value_axis(max(0, min(low, high - _LEAST_RANGE[unit])), high)
    return plot.value_axis(0, high * 1.05, least_step=unit == "count")


def _lines(area: Plot, chart: Chart, colours: dict[str, str]) -> str:
    """A line, over its band, for each stretch between gaps. The peers lie behind."""
    rows = chart.points.select("series", "stretch", pl.col("ts").dt.epoch("ms"), "mean", "low", "high").rows()
    rows.sort(key=lambda row: row[0] in chart.panel.labels.values())
    bands, lines = [], []
    for (label, _), stretch in groupby(rows, lambda row: row[:2]):
        _, _, times, *values = zip(*stretch, strict=True)
        mean, low, high = (list(zip(times, each, strict=True)) for each in values)
        colour, is_limit = colours[label], label in chart.panel.limits.values()
        if len(times) == 1:  # a point between two gaps has no line to be part of
            bands.append(area.line(low + high, f"{colour}50", 3))
            lines.append(area.line(mean, colour, 5))
            continue
        if low != high and not is_limit:
            bands.append(area.area(high + low[::-1], colour, 0.16))
        lines.append(area.line(mean, colour, dashed=is_limit))
    return "".join(bands + lines)


def _strips(area: Plot, points: pl.DataFrame, zone: tzinfo) -> list[Box]:
    """An unseen one for each step, whose hint tells every series."""
    rows = points.select(
        pl.col("ts").dt.epoch("ms"), "series", "mean", "low", "high", when=drawing.time_text(zone)
    )
    hints: dict[int, str] = {}
    for at_ms, label, mean, low, high, when in rows.iter_rows():
        extent = f" ({_figure(low)} to {_figure(high)})" if low != high else ""
        hints[at_ms] = f"{hints.get(at_ms, when)}\n{label}: {_figure(mean)}{extent}"
    half_ms = median([later - earlier for earlier, later in pairwise(sorted(hints))] or [_LONE_STEP_MS]) / 2
    return [Box(at - half_ms, at + half_ms, area.y.start, area.y.end, hint) for at, hint in hints.items()]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _shade(area: Plot, figure: Figure) -> str:
    if figure.incident is None:
        return ""
    start, end = map(drawing.milliseconds, figure.incident)
    onset = [(start, area.y.start), (start, area.y.end)]
    outline = [*onset, (end, area.y.end), (end, area.y.start)]
    return area.area(outline, drawing.RED, 0.08) + area.line(onset, drawing.RED, 1)
