"""What `analyze` found, for a terminal, a script or a file."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import typer

from gpulens import display, options
from gpulens_core.errors import UserError
from gpulens_core.findings import some_of
from gpulens_core.text import printable
from gpulens_pipeline.analyze import wording
from gpulens_pipeline.analyze.checks import better_command
from gpulens_pipeline.analyze.inputs import short_names
from gpulens_pipeline.analyze.run import Analysis

MOST_GPU_ROWS = 32  # with more GPUs than this, a row is a node


def print_verdict(analysis: Analysis, store: str | None) -> None:
    display.print_wrapped(wording.headline(analysis))
    if analysis.findings.height:
        typer.echo()
        display.print_findings(analysis.findings)
    typer.echo()
    display.print_wrapped(wording.extent(analysis))
    if analysis.gpus.height:
        typer.echo()
        _print_gpus(analysis.gpus)
    for title, lines in wording.sections(analysis, store, wording.MOST_NAMED).items():
        typer.echo(f"\n{title}")
        for line in lines:
            display.print_wrapped(line, "  ")
    if command := better_command(analysis.unchecked):
        typer.echo(f"\nTo allow more checks, record for some minutes with\n  {command}")


def print_json(analysis: Analysis, store: str | None) -> None:
    for line in wording.notes(analysis, store):
        typer.echo(printable(line), err=True)
    options.print_json(wording.as_json(analysis))


def save_html(analysis: Analysis, path: Path) -> None:
    from gpulens_dashboard.report import html_report

    analysis = _without_folders(analysis)
    title = f"gpulens: {some_of([source.name for source in analysis.sources], 'files')}"
    notes = [wording.extent(analysis), *wording.notes(analysis, None)]
    gpus = wording.filled_columns(wording.gpu_table(analysis.gpus))
    page = html_report(title, analysis.findings, analysis.features, gpus, notes)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def _without_folders(analysis: Analysis) -> Analysis:
    """A report gets passed on, so it keeps only as much of each path as tells the files apart."""
    names = short_names([source.name for source in analysis.sources])
    return replace(analysis, sources=[replace(s, name=names[s.name]) for s in analysis.sources])


def _print_gpus(gpus: pl.DataFrame) -> None:
    table = wording.gpu_table(gpus)
    is_by_node = table.height > MOST_GPU_ROWS and table["Node"].n_unique() * 2 <= table.height
    if is_by_node:
        each = pl.col("Busy %").cast(pl.String).fill_null("-").str.pad_start(3).str.join(" ")
        table = table.group_by("Node", maintain_order=True).agg(
            each.alias("Busy % of each GPU"), pl.col("^Peak.*$").max()
        )
    table = wording.filled_columns(table)
    numeric = [number for number, dtype in enumerate(table.dtypes) if dtype.is_numeric()]
    rows = (["-" if cell is None else str(cell) for cell in row] for row in table.iter_rows())
    display.print_table(table.columns, rows, numeric)
    if is_by_node:
        typer.echo("The peaks are each node's highest; --html lists every GPU's.")
