"""A workload's description, and a synthetic one's fidelity, for a terminal."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil
from pathlib import Path
from statistics import fmean

import typer

from gpulens.display import print_table, print_wrapped
from gpulens_core.findings import counted
from gpulens_core.text import duration, size
from gpulens_planner.workload.classes import JobClass
from gpulens_planner.workload.demand import Demand
from gpulens_planner.workload.description import Band, Description, Part, Spread, run_edge
from gpulens_planner.workload.fidelity import Fidelity, Figures

_UNITS = {"gpus": "GPU", "cpus": "CPU"}
_KINDS = {"gpu": "with GPUs", "cpu_only": "CPU-only"}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_SHADES = " .:-=+*#"
_CLOSE_KS = 0.05


def print_description(found: Description) -> None:
    unit = _UNITS[found.resource]
    print_wrapped(_headline(found))
    for note in found.notes:
        print_wrapped(note)
    _print_arrivals(found)
    _print_bands(f"{unit}s", found.sizes, unit, lambda amount: f"{amount:,.0f}")
    _print_bands("Run time", found.run_times, unit, run_edge)
    _print_bands("Time limit used", found.limits, unit, lambda share: f"{share:.0f}%")
    spreads = [
        _spread("Run time", found.run_s, duration),
        _spread("Wait", found.wait_s, duration),
        _spread("Time limit used", found.limit_used_pct, lambda share: f"{share:.0f}%"),
    ]
    _print_table(("Figure", "median", "95th percentile", "most"), filter(None, spreads))
    _print_parts("Jobs", found.kinds, lambda name: _KINDS.get(name, name))
    if len(found.clusters) > 1:
        _print_parts("Cluster", found.clusters, str)
    _print_table(
        (
            "Class",
            "jobs",
            f"{unit}-hours",
            "run time",
            "GPUs",
            "CPUs",
            "memory",
            "GPU use",
            "GPU memory",
            "CPU use",
        ),
        (_class_row(number, each) for number, each in enumerate(found.classes, start=1)),
    )
    for name, demand in ((unit, found.demand), ("CPU", found.cpu_demand)):
        if demand:
            typer.echo()
            print_wrapped(_capacity(demand, name))


def _headline(found: Description) -> str:
    users = f" of {counted(found.users, 'user')}" if found.users else ""
    since = f" from {found.start:%Y-%m-%d %H:%M %Z}" if found.start else ""
    totals = {"GPU-hours": found.gpu_hours, "CPU-hours": found.cpu_hours}
    held = " and ".join(f"{hours:,.1f} {name}" for name, hours in totals.items() if hours)
    unstarted = f" {found.never_started:,} never started." if found.never_started else ""
    jobs = f"{counted(found.jobs, 'job')}{users} in {duration(found.span_s)}{since}"
    return f"{jobs}{held and ': '}{held}.{unstarted}"


def _print_arrivals(found: Description) -> None:
    rates = [each.jobs_per_hour for each in found.arrivals]
    most = max(rate or 0 for rate in rates)
    typer.echo()
    print_wrapped(
        f"Arrivals by hour: # is up to {most:,.1f} jobs an hour. "
        f"Burstiness is {found.burstiness:,.1f}, where 1 is at random."
    )
    typer.echo(" " * 7 + "".join(f"{hour:<6}" for hour in range(0, 24, 3)) + "  jobs an hour")
    for day, name in enumerate(_WEEKDAYS):
        hours = rates[24 * day : 24 * (day + 1)]
        if covered := [rate for rate in hours if rate is not None]:
            shades = (_SHADES[ceil((rate or 0) / most * (len(_SHADES) - 1))] * 2 for rate in hours)
            label = name if found.start else f"Day {day + 1}"
            typer.echo(f"{label:<7}{''.join(shades)}  {fmean(covered):>12,.2f}")


def _print_bands(title: str, bands: Sequence[Band], unit: str, spell: Callable[[float], str]) -> None:
    jobs, hours = sum(band.jobs for band in bands), sum(band.hours or 0 for band in bands)
    rows = (
        (
            f"up to {spell(band.up_to)}",
            f"{band.jobs:,}",
            f"{band.jobs / jobs:.0%}",
            f"{(band.hours or 0) / hours:.0%}" if hours else "",
        )
        for band in bands
    )
    _print_table((title, "jobs", "of jobs", f"of {unit}-hours"), rows)


def _spread(name: str, spread: Spread | None, spell: Callable[[float], str]) -> tuple[str, ...]:
    return (name, *map(spell, (spread.median, spread.p95, spread.most))) if spread else ()


def _print_parts(title: str, parts: Sequence[Part], spell: Callable[[str], str]) -> None:
    rows = (
        (
            spell(part.name or "not known"),
            f"{part.jobs:,}",
            *(_number(hours, ",.1f") for hours in (part.gpu_hours, part.cpu_hours)),
            duration(part.median_run_s),
        )
        for part in parts
    )
    _print_table((title, "count", "GPU-hours", "CPU-hours", "median run time"), rows)


def _class_row(number: int, each: JobClass) -> tuple[str, ...]:
    shares = (each.utilization_pct, each.gpu_memory_used_pct, each.cpus_used_pct)
    return (
        *(str(number), f"{each.jobs:,}", _number(each.hours, ",.1f"), duration(each.run_s)),
        *(_number(each.gpus or None, "g"), _number(each.cpus, "g")),
        size(each.memory_bytes) if each.memory_bytes else "",
        *("" if share is None else f"{share:.0f}%" for share in shares),
    )


def _capacity(demand: Demand, unit: str) -> str:
    installed = f" There are {demand.installed:,.0f}." if demand.installed else ""
    from_s = demand.over_time[0].start_s
    skipped = f" This leaves out the first {duration(from_s)}, in which no job ended." if from_s else ""
    return (
        f"{unit}s needed, if no job waited: {_mean(demand.mean)} on average, {demand.p95:,.0f} for 95% of "
        f"the time, and {demand.peak:,.0f} at the peak. The largest job takes {demand.largest_job:,g}."
        + installed
        + skipped
    )


def print_fidelity(report: Fidelity, path: Path, load: float) -> None:
    made, unit = report.synthetic, _UNITS[report.resource]
    print_wrapped(f"Wrote {counted(made.jobs, 'job')} over {duration(made.span_s)} to {path}.")
    for note in report.notes:
        print_wrapped(note)
    names = ("Jobs", "Length", f"Load, in {unit}s", "Burstiness", "Correlation of size and run time")
    _print_table(
        ("Figure", "source", "synthetic"), zip(names, _figures(report.source), _figures(made), strict=True)
    )
    distances = zip(("Run time", "Size", "Time between arrivals"), report.ks.values(), strict=True)
    _print_table(
        ("Distribution", "KS distance", f"within {_CLOSE_KS}"),
        ((name, f"{distance:.3f}", "yes" if distance <= _CLOSE_KS else "no") for name, distance in distances),
    )
    typer.echo()
    if load != 1:
        print_wrapped(f"At {load:g} times the load, the times between arrivals are meant to differ.")
    if report.daily_cycle_correlation is not None:
        print_wrapped(f"The daily cycles correlate at {report.daily_cycle_correlation:.2f}.")
    print_wrapped(f"Jobs with the times and size of a real one: {report.copied_rows:,}.")


def _figures(figures: Figures) -> tuple[str, ...]:
    return (
        *(f"{figures.jobs:,}", duration(figures.span_s), _mean(figures.load)),
        *(f"{figures.burstiness:,.1f}", _number(figures.size_run_correlation, ".2f")),
    )


def _mean(amount: float | None) -> str:
    """A little must not read as nothing."""
    return _number(amount, ".2g" if amount and amount < 1 else ",.1f")


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """After a blank line, and without the columns that are empty."""
    if columns := [column for column in zip(header, *rows, strict=True) if any(column[1:])]:
        names, *cells = zip(*columns, strict=True)
        typer.echo()
        print_table(names, cells, range(1, len(names)))
