"""Charts with a row for each thing, on the time axis of the line charts."""

from datetime import tzinfo

import polars as pl

from gpulens_dashboard import drawing
from gpulens_dashboard.charts import LEGEND, framed
from gpulens_dashboard.drawing import Spec
from gpulens_dashboard.ranks import Measure
from gpulens_dashboard.series import Span

_ROW_PX = 16
_KEPT = {"mean": "mean", "max": "highest", "min": "lowest"}
_TONES = {"critical": drawing.RED, "warning": drawing.ORANGE, "info": drawing.SKY, "event": drawing.GREY}


def heat_spec(cells: pl.DataFrame, measure: Measure, span: Span, zone: tzinfo, gutter_px: int) -> Spec:
    """Of `ranks.cells`."""
    low, high = cells.select(low=pl.min("value"), high=pl.max("value")).row(0)
    low = max(0, min(low, high - measure.span))
    scale = {"scheme": drawing.SEQUENTIAL, "domain": [low, max(high, low + measure.span)]}
    legend = LEGEND | {"legendY": -30, "gradientLength": 180, "gradientThickness": 8, "tickCount": 5}
    names = {"value": _KEPT[measure.keep].capitalize(), "low": "Lowest", "high": "Highest"}
    figures = {title: field for field, title in names.items()}
    return _lanes(
        cells.with_columns(pl.col("value", "low", "high").round(1), start="ts"),
        f"{measure.title} ({measure.unit}, {_KEPT[measure.keep]})",
        {"field": "value", "type": "quantitative", "scale": scale, "legend": legend},
        [{"field": field, "title": f"{title} ({measure.unit})"} for title, field in figures.items()],
        (span, zone, gutter_px),
    )


def happenings_spec(bars: pl.DataFrame, span: Span, zone: tzinfo, gutter_px: int) -> Spec:
    """Of `history.happenings`."""
    shown = [tone for tone in _TONES if tone in bars["tone"]]
    scale = {"domain": shown, "range": [_TONES[tone] for tone in shown]}
    colour = {"field": "tone", "type": "nominal", "scale": scale, "legend": LEGEND}
    half = (span[1] - span[0]) / 400  # a moment needs some width to be seen, even at the chart's edge
    wide = bars.with_columns(
        start=pl.min_horizontal("ts", pl.col("end") - half), end=pl.max_horizontal("end", pl.col("ts") + half)
    )
    return _lanes(
        wide, "Findings and events", colour, [{"field": "words", "title": "Detail"}], (span, zone, gutter_px)
    )


def _lanes(
    rows: pl.DataFrame, title: str, colour: Spec, tooltip: list[Spec], axis: tuple[Span, tzinfo, int]
) -> Spec:
    span, zone, gutter_px = axis
    names = rows["name"].unique(maintain_order=True).to_list()
    labels: Spec = {
        "minExtent": gutter_px,
        "maxExtent": gutter_px,
        "labelLimit": gutter_px - 6,
        "labelPadding": 4,
    }
    # Cut short, a long name must keep its end, which tells it from its neighbours.
    labels |= {"labelExpr": "truncate(datum.value, 22, 'left')", "labelFontSize": 11, "labelOverlap": False}
    values = rows.with_columns(
        pl.col("start", "end").clip(*span).dt.epoch("ms"), time=drawing.time_text(zone)
    ).drop("ts")
    return framed(title, _ROW_PX * len(names)) | {
        "data": {"values": values},
        "mark": {"type": "rect", "aria": False, "xOffset": -0.3, "x2Offset": 0.3},  # or seams would show
        "encoding": {
            "x": drawing.time_axis(span, zone, "start"),
            "x2": {"field": "end"},
            "y": {
                "field": "name",
                "type": "nominal",
                "title": None,
                "scale": {"domain": names, "paddingInner": 0.1},
                "axis": labels | {"grid": False, "ticks": False, "labelFlush": False},
            },
            "color": colour,
            "tooltip": [{"field": "name", "title": "Row"}, {"field": "time", "title": "Time"}, *tooltip],
        },
    }
