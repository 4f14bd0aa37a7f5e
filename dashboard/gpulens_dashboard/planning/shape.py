"""A workload's shape, as tiles and Vega-Lite specs."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import polars as pl

from gpulens_core.text import duration
from gpulens_dashboard import drawing
from gpulens_dashboard.drawing import Spec
from gpulens_dashboard.markup import Tile
from gpulens_planner.workload.demand import Demand
from gpulens_planner.workload.description import Band, Description, run_edge

UNITS = {"gpus": "GPU", "cpus": "CPU"}
LEGEND = {"orient": "top", "title": None, "labelLimit": 0, "symbolOpacity": 1, "offset": 4}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_DAY_S = 86_400
_MOST_HEADROOM = 5  # a line further above the peak would flatten the chart


def tiles(found: Description) -> list[Tile]:
    unit, demand = UNITS[found.resource], found.demand
    hours = found.gpu_hours if found.resource == "gpus" else found.cpu_hours
    items = [Tile("Jobs", f"{found.jobs:,}", f"submitted over {duration(found.span_s)}")]
    if hours is not None:
        items.append(Tile(f"{unit}-hours", f"{hours:,.0f}" if hours >= 100 else f"{hours:.1f}"))
    if demand:
        installed = f"; there are {demand.installed:,.0f}" if demand.installed else ""
        items.append(Tile(f"{unit}s needed", f"{demand.p95:,.0f}", f"95% of the time{installed}"))
    for label, spread in {"Median run": found.run_s, "Median wait": found.wait_s}.items():
        if spread:
            items.append(Tile(label, duration(spread.median), f"95% within {duration(spread.p95)}"))
    if used := found.limit_used_pct:
        items.append(Tile("Time limit used", f"{used.median:.0f}%", "by the median job"))
    return items


def demand_spec(demand: Demand, unit: str, start: datetime | None) -> Spec:
    """On the calendar if there is one, and otherwise in days."""
    rows = pl.DataFrame(demand.over_time)
    first, second, *_, last = demand.over_time
    end_s = last.start_s + second.start_s - first.start_s
    rows = pl.concat([rows, rows.tail(1).with_columns(start_s=end_s)])  # the last step's end
    if start and start.tzinfo:
        since, until = (start.astimezone(UTC) + timedelta(seconds=at) for at in (first.start_s, end_s))
        x = drawing.time_axis((since, until), start.tzinfo)
        rows = rows.with_columns(ts=drawing.milliseconds(start) + 1000 * pl.col("start_s"))
        when = [f"{datetime.fromtimestamp(ms / 1000, start.tzinfo):%Y-%m-%d %H:%M %Z}" for ms in rows["ts"]]
    else:
        title = "days since the first job"
        x = {"field": "ts", "type": "quantitative", "title": title, "scale": {"nice": False, "zero": False}}
        rows = rows.with_columns(ts=pl.col("start_s") / _DAY_S)
        when = [f"day {day:,.2f}" for day in rows["ts"]]
    colours = {"Peak": drawing.SKY, "Mean": drawing.GREEN, "Enough for 95% of the time": drawing.PINK}
    if demand.installed and demand.installed <= _MOST_HEADROOM * demand.peak:
        colours["Installed"] = drawing.ORANGE
    scale = {"domain": list(colours), "range": list(colours.values())}
    y = {"type": "quantitative", "title": f"{unit}s"}
    tooltip = [{"field": "when"}, *({"field": name, "format": ",.1f"} for name in ("mean", "peak"))]

    legend = LEGEND | {"symbolType": "stroke", "symbolStrokeWidth": 3, "symbolSize": 200}

    def curve(name: str, **mark: object) -> Spec:
        colour = {"datum": name, "scale": scale, "legend": legend}
        encoding = {"x": x, "y": y | {"field": name.lower()}, "color": colour, "tooltip": tooltip}
        return {"mark": mark | {"interpolate": "step-after"}, "encoding": encoding}

    levels = [
        {"name": name, "level": at}
        for name, at in zip([*colours][2:], (demand.p95, demand.installed), strict=False)
    ]
    rules = {
        "data": {"values": levels},
        "mark": {"type": "rule", "strokeDash": [6, 3], "strokeWidth": 2, "tooltip": True},
        "encoding": {"y": y | {"field": "level"}, "color": {"field": "name", "legend": legend}},
    }
    return {
        "height": 280,
        "data": {"values": rows.with_columns(when=pl.Series(when)).to_dicts()},
        "layer": [
            curve("Peak", type="area", opacity=0.35),
            curve("Mean", type="line", strokeWidth=1.5),
            rules,
        ],
    }


def arrivals_spec(found: Description) -> Spec:
    """Hours that the trace does not cover stay blank."""
    days = _WEEKDAYS if found.start else [f"Day {day}" for day in range(1, 8)]
    rows = [
        {"day": days[each.weekday], "hour": each.hour, "jobs an hour": each.jobs_per_hour}
        for each in found.arrivals
        if each.jobs_per_hour is not None
    ]
    hours = {"scale": {"domain": [*range(24)]}, "axis": {"values": [*range(0, 24, 3)], "labelAngle": 0}}
    rate = {"field": "jobs an hour", "type": "quantitative"}
    return {
        "height": 280,
        "data": {"values": rows},
        "mark": {"type": "rect", "tooltip": True},
        "encoding": {
            "x": {"field": "hour", "type": "ordinal", "title": "hour of the day"} | hours,
            "y": {
                "field": "day",
                "type": "ordinal",
                "scale": {"domain": list(days)},
                "axis": {"title": None},
            },
            "color": rate | {"scale": {"scheme": drawing.SEQUENTIAL, "zero": True}},
        },
    }


def size_range(above: float, up_to: float) -> str:
    return (
        f"{above + 1:,.0f} to {up_to:,.0f}" if up_to > above + 1 else f"{up_to:,.0f}" if above else "up to 1"
    )


def time_range(above: float, up_to: float) -> str:
    return f"{run_edge(above) if above else 'up'} to {run_edge(up_to)}"


def percent_range(above: float, up_to: float) -> str:
    return f"{above:.0f} to {up_to:.0f}%"


def band_shares(bands: Sequence[Band], unit: str, spell: Callable[[float, float], str]) -> pl.DataFrame:
    """Each band's share of the jobs and, where they are known, of the hours."""
    jobs, hours = pl.col("jobs"), pl.col("hours").cast(pl.Float64)
    shares = pl.DataFrame(bands).select(
        (jobs / jobs.sum()).alias("Jobs"),
        (hours / hours.sum()).alias(f"{unit}-hours"),
        band=pl.Series([spell(*edges) for edges in pairwise([0, *(band.up_to for band in bands)])]),
    )
    return shares.unpivot(index="band", variable_name="of", value_name="share").fill_nan(None).drop_nulls()


def bands_spec(shares: pl.DataFrame) -> Spec:
    share = {"field": "share", "type": "quantitative", "title": "share"}
    return {
        "height": 300,
        "data": {"values": shares.to_dicts()},
        "mark": "bar",
        "encoding": {
            "y": {"field": "band", "sort": None, "title": None},
            "yOffset": {"field": "of", "sort": None},
            "x": share | {"axis": {"format": ".0%", "tickCount": 4, "title": "share of all"}},
            "color": {"field": "of", "sort": None, "legend": LEGEND},
            "tooltip": [{"field": "band"}, {"field": "of"}, share | {"format": ".1%"}],
        },
    }
