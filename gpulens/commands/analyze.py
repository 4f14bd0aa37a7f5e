"""`gpulens analyze`: diagnose logs that other tools wrote."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpulens import options
from gpulens.progress import progress_bar
from gpulens.runtime import tune_for_throughput
from gpulens_core.errors import UserError
from gpulens_core.settings import load_settings
from gpulens_core.text import printable

Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="Logs, plain or gzipped, or a store. - is standard input."),
]
Columns = Annotated[
    str | None, typer.Option(metavar="LIST", help="The columns of a file with no header, as for --query-gpu.")
]
Rename = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD=NEW", help="What a column is, as in 'mem=memory.used [GiB]'. OLD= ignores it."),
]
Node = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="The node, once or once for each file. [default: the file's name]"),
]
Job = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The job, where a log names none. The files are then its nodes."),
]
Interval = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Time between samples with no timestamps. [default: 1]"),
]
Timezone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="Of times that name none, as in Asia/Tokyo. [default: UTC]")
]
MemoryTotal = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Each GPU's memory, as in 80GiB, where the log lacks it.")
]
Gpus = Annotated[
    int | None,
    typer.Option(min=1, max=1024, metavar="N", help="How many GPUs take turns in a log with no index."),
]
DateOrder = Annotated[Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="For dates such as 01/02/26.")]
Decimal = Annotated[Literal["point", "comma"] | None, typer.Option(help="For numbers such as 1,234.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also save the verdict, with charts.")]
Store = Annotated[str | None, typer.Option(metavar="DIR", help="Keep what was read in this Parquet store.")]


def analyze(
    files: Files,
    columns: Columns = None,
    rename: Rename = None,
    node: Node = None,
    job: Job = None,
    interval: Interval = None,
    timezone: Timezone = None,
    memory_total: MemoryTotal = None,
    gpus: Gpus = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
    html: Html = None,
    json: options.Json = False,
    store: Store = None,
    config: options.Config = None,
) -> None:
    """Diagnose logs from nvidia-smi, DCGM or dmesg."""
    tune_for_throughput()
    from gpulens import verdict
    from gpulens_pipeline.analyze.flags import Flags
    from gpulens_pipeline.analyze.run import analyzed

    settings = load_settings(config, {"store": store})
    flags = Flags(
        columns, rename or (), node or (), job, interval, timezone, memory_total, gpus, date_order, decimal
    )
    request = flags.request(files, store, wants_features=bool(html))
    if html:
        _check_html(html, files)
    # As an exception, so that the temporary folder goes too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    with progress_bar("Reading") as (show, stop), analyzed(request, settings, show) as analysis:
        if html:  # first, since a reader such as `head` ends the printing
            show("Drawing", 1)
            verdict.save_html(analysis, html)
        stop()
        if json:
            verdict.print_json(analysis, store)
        else:
            verdict.print_verdict(analysis, store)
        if html:
            typer.echo(printable(f"Saved {html}"), err=True)


def _check_html(path: Path, files: list[str]) -> None:
    """Before a long run, and so that a forgotten file name does not cost a log."""
    try:
        is_writable = path.parent.is_dir() and not path.is_dir()
    except OSError:
        is_writable = False
    if not (is_writable and os.access(path if path.exists() else path.parent, os.W_OK)):
        raise UserError(f"Cannot write {path}. Give --html a file in a folder that you can write to.")
    is_input = os.path.realpath(path) in map(os.path.realpath, files)
    if is_input or (path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm")):
        raise UserError(f"--html would overwrite {path}. Give it a name that ends in .html.")
