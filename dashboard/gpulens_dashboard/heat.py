"""Charts with a row for each thing, on the time axis of the line charts."""

from datetime import tzinfo

import polars as pl

from gpulens_core.text import printable
from gpulens_dashboard import drawing, plot
from gpulens_dashboard.drawing import Span
from gpulens_dashboard.plot import Box, Plot
from gpulens_dashboard.ranks import Measure

_ROW_PX = 16
_KEPT = {"mean": "mean", "max": "highest", "min": "lowest"}
_TONES = {"critical": drawing.RED, "warning": drawing.ORANGE, "info": drawing.SKY, "event": drawing.GREY}


def heat_chart(cells: pl.DataFrame, measure: Measure, span: Span, zone: tzinfo, gutter_px: int) -> str:
    """Of `ranks.cells`."""
    cells = cells.filter(pl.col("value").is_finite())
    low, high = cells.select(low=pl.min("value"), high=pl.max("value")).fill_null(0).row(0)
    low = max(0, min(low, high - measure.span))
    high = max(high, low + measure.span)
    kept = _KEPT[measure.keep]
    figures = (pl.col(name).cast(pl.Float64).round(1) for name in ("value", "low", "high"))
    rows = cells.with_columns(
        start="ts",
        colour=pl.Series([plot.shade(value, low, high) for value in cells["value"]], dtype=pl.String),
        words=pl.format(f"{kept.capitalize()}: {{}} {measure.unit} ({{}} to {{}})", *figures),
    )
    title = f"{measure.title} ({measure.unit}, {kept})"
    lanes, boxes = _lanes(rows, span, zone, gutter_px)
    return lanes.html(title, plot.ramp(low, high), boxes=sorted(boxes, key=lambda box: box.colour))


def happenings_chart(bars: pl.DataFrame, span: Span, zone: tzinfo, gutter_px: int) -> str:
    """Of `history.happenings`."""
    half = (span[1] - span[0]) / 400  # a moment needs some width to be seen, even at the chart's edge
    wide = bars.with_columns(
        pl.col("name").fill_null("unknown"),
        pl.Series("words", [printable(words or "") for words in bars["words"]], pl.String),
        start=pl.min_horizontal("ts", pl.col("end") - half),
        end=pl.max_horizontal("end", pl.col("ts") + half),
        colour=pl.col("tone").replace_strict(_TONES, default=drawing.GREY),
    )
    legend = plot.key({tone: colour for tone, colour in _TONES.items() if tone in bars["tone"]}, "gl-swatch")
    lanes, boxes = _lanes(wide, span, zone, gutter_px)
    return lanes.html("Findings and events", legend, boxes=boxes)


def _lanes(rows: pl.DataFrame, span: Span, zone: tzinfo, gutter_px: int) -> tuple[Plot, list[Box]]:
    names = rows["name"].unique(maintain_order=True).to_list() or [""]
    tops = {name: row for row, name in enumerate(names)}
    values = rows.select(
        pl.col("start", "end").dt.epoch("ms"),
        "name",
        "colour",
        hint=pl.concat_str("name", drawing.time_text(zone), "words", separator="\n", ignore_nulls=True),
    )
    boxes = [
        Box(start, end, tops[name] + 0.04, tops[name] + 0.96, hint, colour)
        for start, end, name, colour, hint in values.iter_rows()
    ]
    return Plot(plot.time_axis(span, zone), plot.row_axis(names), _ROW_PX * len(names), gutter_px), boxes
