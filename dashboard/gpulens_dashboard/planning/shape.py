"""A workload's shape, as tiles and charts."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import polars as pl

from gpulens_core.findings import counted
from gpulens_core.text import duration
from gpulens_dashboard import drawing, plot
from gpulens_dashboard.markup import Tile
from gpulens_dashboard.plot import Axis, Box, Plot
from gpulens_planner.workload.demand import Demand
from gpulens_planner.workload.description import Band, Description, run_edge

UNITS = {"gpus": "GPU", "cpus": "CPU"}
_HEIGHT_PX = 210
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
        items.append(
            Tile(f"{unit}s needed", f"{demand.p95:,.0f}", f"95% of the time{installed}{left_out(found)}")
        )
    for label, spread in {"Median run": found.run_s, "Median wait": found.wait_s}.items():
        if spread:
            items.append(Tile(label, duration(spread.median), f"95% within {duration(spread.p95)}"))
    if used := found.limit_used_pct:
        items.append(Tile("Time limit used", f"{used.median:.0f}%", "by the median job"))
    return items


def left_out(found: Description) -> str:
    """What to add to a figure of demand, which cannot count a job with no run time."""
    return f"; leaves out {counted(found.never_started, 'job')} not started" * bool(found.never_started)


def demand_chart(demand: Demand, unit: str, start: datetime | None) -> str:
    first, second, *_, last = steps = demand.over_time
    edges_s = [*(step.start_s for step in steps), last.start_s + second.start_s - first.start_s]
    x, edges, names = _calendar(edges_s, start) if start and start.tzinfo else _days(edges_s)
    levels = {"Enough for 95% of the time": (demand.p95, drawing.PINK)}
    if demand.installed and demand.installed <= _MOST_HEADROOM * demand.peak:
        levels["Installed"] = (demand.installed, drawing.ORANGE)
    highest = max(demand.peak, *(level for level, _ in levels.values()))
    area = Plot(x, plot.value_axis(0, highest * 1.02, 6), _HEIGHT_PX)
    spans = list(zip(steps, pairwise(edges), strict=True))
    peaks = [(edge, step.peak) for step, ends in spans for edge in ends]
    marks = [
        area.area([(x.start, 0), *peaks, (x.end, 0)], drawing.SKY, 0.35),
        area.line([(edge, step.mean) for step, ends in spans for edge in ends], drawing.GREEN),
        *(area.line([(x.start, at), (x.end, at)], colour, 2, dashed=True) for at, colour in levels.values()),
    ]
    told = "".join(f"\n{name}: {level:,.0f}" for name, (level, _) in levels.items())
    strips = [
        Box(*ends, area.y.start, 0, f"{name}\nMean: {step.mean:,.1f}\nPeak: {step.peak:,.1f}{told}")
        for (step, ends), name in zip(spans, names, strict=False)
    ]
    colours = {"Peak": drawing.SKY, "Mean": drawing.GREEN} | {
        name: colour for name, (_, colour) in levels.items()
    }
    note = "" if start and start.tzinfo else "days since the first job"
    return area.html(f"{unit}s", plot.key(colours, dashed=levels), "".join(marks), strips, note)


def _calendar(edges_s: list[float], start: datetime) -> tuple[Axis, Sequence[float], list[str]]:
    """An axis, with each edge's value on it and its name."""
    zone = start.tzinfo or UTC
    moments = [start.astimezone(UTC) + timedelta(seconds=edge) for edge in edges_s]
    names = [f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}" for moment in moments]
    return plot.time_axis((moments[0], moments[-1]), zone), [*map(drawing.milliseconds, moments)], names


def _days(edges_s: list[float]) -> tuple[Axis, Sequence[float], list[str]]:
    """Likewise, for a trace with no dates."""
    first, *_, last = days = [edge / _DAY_S for edge in edges_s]
    labels = {day: f"{day:,g}" for day in plot.round_numbers(first, last, 8) if first <= day <= last}
    return Axis(first, last, labels), days, [f"Day {day:,.2f}" for day in days]


def arrivals_chart(found: Description) -> str:
    """Hours that the trace does not cover stay blank."""
    days = _WEEKDAYS if found.start else [f"Day {day}" for day in range(1, 8)]
    rates = {
        (each.weekday, each.hour): each.jobs_per_hour
        for each in found.arrivals
        if each.jobs_per_hour is not None
    }
    most = max(rates.values(), default=0)
    boxes = [
        Box(
            hour,
            hour + 1,
            day,
            day + 1,
            f"{days[day]} {hour:02}:00\n{rate:,.2f} jobs an hour",
            plot.shade(rate, 0, most),
        )
        for (day, hour), rate in rates.items()
    ]
    area = Plot(Axis(0, 24, {hour: str(hour) for hour in range(0, 24, 3)}), plot.row_axis(days), _HEIGHT_PX)
    return area.html("Jobs an hour", plot.ramp(0, most), boxes=boxes, note="hour of the day")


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


def bands_chart(shares: pl.DataFrame) -> str:
    bands, kinds = (list(dict.fromkeys(shares[name])) for name in ("band", "of"))
    colours = dict(zip(kinds, drawing.PALETTE, strict=False))
    boxes = []
    for band, kind, share in shares.select("band", "of", "share").iter_rows():
        top = bands.index(band) + 0.1 + 0.8 * kinds.index(kind) / len(kinds)
        boxes.append(
            Box(0, share, top, top + 0.8 / len(kinds), f"{band}\n{kind}: {share:.1%}", colours[kind])
        )
    ticks = plot.round_numbers(0, max(shares["share"], default=1), 5, 0.01)
    x = Axis(0, ticks[-1], {tick: f"{tick:.0%}" for tick in ticks})
    area = Plot(x, plot.row_axis(bands or [""]), _HEIGHT_PX, gutter_px=110)
    return area.html("Share of all", plot.key(colours, "gl-swatch"), boxes=boxes)
