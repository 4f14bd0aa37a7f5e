"""What `analyze` found, for a terminal, a script or a page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl
import typer

from gpulens import display, options
from gpulens_core.errors import UserError
from gpulens_core.findings import clock, counted, finding_json, some_of, tally, worst_first
from gpulens_core.text import duration, printable
from gpulens_pipeline.analyze.checks import better_command
from gpulens_pipeline.analyze.inputs import short_names
from gpulens_pipeline.analyze.run import Analysis
from gpulens_producers.logs.notes import Rejection

MOST_GPU_ROWS = 32  # with more GPUs than this, a row is a node
_MOST_NAMED = 36

Sections = dict[str, list[str]]


def print_verdict(analysis: Analysis, store: str | None) -> None:
    has_gaps = analysis.findings.is_empty() and analysis.unchecked
    display.print_wrapped(tally(analysis.findings) + (' But see "Not checked" below.' if has_gaps else ""))
    if analysis.findings.height:
        typer.echo()
        display.print_findings(analysis.findings)
    typer.echo()
    display.print_wrapped(_extent(analysis))
    if analysis.gpus.height:
        typer.echo()
        _print_gpus(analysis.gpus)
    for title, lines in _sections(analysis, store, _MOST_NAMED).items():
        typer.echo(f"\n{title}")
        for line in lines:
            display.print_wrapped(line, "  ")
    if command := better_command(analysis.unchecked):
        typer.echo(f"\nTo allow more checks, record for some minutes with\n  {command}")


def print_json(analysis: Analysis, store: str | None) -> None:
    for line in _notes(analysis, store):
        typer.echo(printable(line), err=True)
    findings = [finding_json(row) for row in worst_first(analysis.findings).iter_rows(named=True)]
    counts = {"rows": analysis.rows, "rejected": analysis.rejected, "gpus": analysis.gpu_count}
    options.print_json(counts | {"findings": findings})


def save_html(analysis: Analysis, path: Path) -> None:
    from gpulens_dashboard.report import html_report

    analysis = _without_folders(analysis)
    title = f"gpulens: {some_of([source.name for source in analysis.sources], 'files')}"
    notes = [_extent(analysis), *_notes(analysis, None)]
    gpus = _filled_columns(_gpu_table(analysis.gpus))
    page = html_report(title, analysis.findings, analysis.features, gpus, notes)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def _without_folders(analysis: Analysis) -> Analysis:
    """A report gets passed on, so it keeps only as much of each path as tells the files apart."""
    names = short_names([source.name for source in analysis.sources])
    return replace(analysis, sources=[replace(s, name=names[s.name]) for s in analysis.sources])


def _extent(analysis: Analysis) -> str:
    formats = ", ".join(dict.fromkeys(source.notes.format for source in analysis.sources))
    files = f"{counted(len(analysis.sources), 'file')} ({formats})"
    if analysis.gpus.is_empty():
        return f"Read {files}, with no GPU samples."
    start, end, nodes, simulated = analysis.gpus.select(
        pl.min("start"), pl.max("end"), pl.n_unique("node"), pl.any("simulated")
    ).row(0)
    return (
        f"Read {counted(analysis.rows, 'simulated sample' if simulated else 'sample')} "
        f"of {counted(analysis.gpu_count, 'GPU')} on {counted(nodes, 'node')} from {files}: "
        f"{duration((end - start).total_seconds())} from {clock(start)} UTC."
    )


def _figures() -> list[pl.Expr]:
    memory = pl.col("memory_used_bytes")
    return [
        pl.col("busy_pct").round().cast(pl.Int64).alias("Busy %"),
        (memory / 2**30).round(1).alias("Peak GiB"),
        pl.col("memory_used_pct").round().cast(pl.Int64).alias("Peak memory %"),
        pl.col("temperature_c").round().cast(pl.Int64).alias("Peak °C"),
        pl.col("power_w").round().cast(pl.Int64).alias("Peak W"),
        pl.col("sm_clock_mhz").round().cast(pl.Int64).alias("Peak MHz"),
    ]


def _gpu_table(gpus: pl.DataFrame) -> pl.DataFrame:
    instance = pl.when(pl.col("parent_uuid").is_not_null()).then(
        pl.col("gpu_uuid").str.extract(r"([^/]{1,8})$")
    )
    index = pl.coalesce(pl.col("gpu").cast(pl.String), pl.coalesce("parent_uuid", "gpu_uuid").str.head(12))
    return gpus.select(
        pl.col("node").alias("Node"),
        pl.concat_str(index, instance, separator=" MIG ", ignore_nulls=True).alias("GPU"),
        pl.col("gpu_model").alias("Model"),
        *_figures(),
    )


def _filled_columns(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(column for column in table if column.count() or column.name == "Busy %")


def _print_gpus(gpus: pl.DataFrame) -> None:
    table = _gpu_table(gpus)
    is_by_node = table.height > MOST_GPU_ROWS and table["Node"].n_unique() * 2 <= table.height
    if is_by_node:
        each = pl.col("Busy %").cast(pl.String).fill_null("-").str.pad_start(3).str.join(" ")
        table = table.group_by("Node", maintain_order=True).agg(
            each.alias("Busy % of each GPU"), pl.col("^Peak.*$").max()
        )
    table = _filled_columns(table)
    numeric = [number for number, dtype in enumerate(table.dtypes) if dtype.is_numeric()]
    rows = (["-" if cell is None else str(cell) for cell in row] for row in table.iter_rows())
    display.print_table(table.columns, rows, numeric)
    if is_by_node:
        typer.echo("The peaks are each node's highest; --html lists every GPU's.")


def _notes(analysis: Analysis, store: str | None) -> Iterator[str]:
    for title, lines in _sections(analysis, store, None).items():
        yield from (line if title == "Notes" else f"{title}: {line}" for line in lines)
    if command := better_command(analysis.unchecked):
        yield f"To allow more checks, record for some minutes with: {command}"


def _sections(analysis: Analysis, store: str | None, most_named: int | None) -> Sections:
    stored = (
        "held these logs already, and has not changed"
        if analysis.was_stored_before
        else "now holds these logs"
    )
    sections = {
        "Rejected lines": _by_file(analysis, [list(_rejections(s.notes.rejected)) for s in analysis.sources]),
        "Impossible values, left out": [f"{count:,} of {name}" for name, count in analysis.invalid.items()],
        "Ignored columns": _by_file(
            analysis, [_named(s.notes.ignored, most_named) for s in analysis.sources]
        ),
        "Notes": _by_file(analysis, [source.notes.notices for source in analysis.sources]),
        "Not checked": [
            ", ".join(check.kinds)
            + (f" on {counted(check.gpus, 'GPU')}" if check.gpus < analysis.gpus.height else "")
            + f": {check.reason}"
            for check in analysis.unchecked
        ],
        "Store": [f"{store} {stored}."] if store else [],
    }
    return {title: lines for title, lines in sections.items() if lines}


def _rejections(rejected: dict[str, Rejection]) -> Iterator[str]:
    for reason, lines in sorted(rejected.items(), key=lambda pair: -pair[1].count):
        yield f'{counted(lines.count, "line")}: {reason}. The first is line {lines.line}: "{lines.text}"'


def _named(names: set[str], most: int | None) -> list[str]:
    ordered = sorted(names, key=str.lower)
    if most is None or len(ordered) <= most:
        return [", ".join(ordered)] if ordered else []
    # A log of all of nvidia-smi's fields has some 170 that are not used: their families say enough.
    families = defaultdict(list)
    for name in ordered:
        families[name.partition(".")[0]].append(name)
    return [", ".join(m[0] if len(m) == 1 else f"{len(m)} of {family}.*" for family, m in families.items())]


def _by_file(analysis: Analysis, lines_of_files: Sequence[list[str]]) -> list[str]:
    """Each line once, with the files that it is about unless that is all of them."""
    files = defaultdict(list)
    for source, lines in zip(analysis.sources, lines_of_files, strict=True):
        for line in lines:
            files[line].append(source.name)
    return [
        line if len(names) == len(analysis.sources) else f"{some_of(names, 'files')}: {line}"
        for line, names in files.items()
    ]
