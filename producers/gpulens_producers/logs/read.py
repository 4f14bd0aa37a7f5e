"""Tell what each file is, and read them all."""

import re
import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import polars as pl

from gpulens_core.errors import UserError
from gpulens_producers.logs.dcgm import Readings
from gpulens_producers.logs.dcgm_csv import read_long_csv
from gpulens_producers.logs.dcgm_scrape import is_scrape, read_scrape
from gpulens_producers.logs.dmesg import is_kernel_log, read_dmesg
from gpulens_producers.logs.dmon import dmon_header, read_dmon
from gpulens_producers.logs.fields import resolve
from gpulens_producers.logs.header import Header
from gpulens_producers.logs.kernel_nodes import MetricNodes
from gpulens_producers.logs.notes import excerpt
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.parquet import is_parquet, read_parquet
from gpulens_producers.logs.prometheus_json import is_json, read_prometheus_json
from gpulens_producers.logs.smi_csv import read_smi_csv
from gpulens_producers.logs.source import MAX_LINE_CHARS, Source, without_colours
from gpulens_producers.logs.table import DRIVER_TROUBLE, HEADER_SEARCH_LINES, first_header
from gpulens_producers.logs.times import UNREADABLE_TIME
from gpulens_producers.logs.turns import SampleCounter

KERNEL_LOG = "kernel log"
_SACCT_HEADER = re.compile(r"\b(Alloc|Req)TRES\b|\bJobID\b.*\bState\b")
_SMI_ERROR = re.compile(rf'{DRIVER_TROUBLE}|No devices were found|Field ".*" is not a valid field')

Tables = Iterator[tuple[str, pl.DataFrame]]


def read_logs(sources: Sequence[Source], options: ReadOptions, scratch: Path) -> Tables:
    """Pieces of tables, by name and in no order of time. What else there is to say is in each's `notes`."""
    readings, counter, nodes = Readings(options, scratch), SampleCounter(), MetricNodes(sources)

    def metrics() -> Tables:
        for source in sources:
            yield from _read_metrics(source, options, readings, counter)
        yield from (("gpu_samples", samples) for samples in readings.samples())

    first_time: datetime | None = None
    for table, frame in metrics():
        if frame.height:
            first_time = first_time or frame["ts"][0]
            nodes.see(table, frame)
            yield table, frame
    # Kernel logs come last: they take their node, their GPUs and perhaps their year from the metrics.
    for source in sources:
        if source.notes.format == KERNEL_LOG:
            yield "events", nodes.place(read_dmesg(source, options, first_time), source)


def _read_metrics(source: Source, options: ReadOptions, readings: Readings, counter: SampleCounter) -> Tables:
    notes, count = source.notes, 0
    tables: Tables = iter(())
    if is_parquet(source.path):
        notes.format, tables = "gpulens Parquet", read_parquet(source)
    elif is_json(head := source.head()):
        notes.format = "Prometheus JSON"
        count = read_prometheus_json(source, options, readings)
    elif is_kernel_log(texts := _first_lines(head)):
        notes.format = KERNEL_LOG
        return
    elif is_scrape(texts):
        notes.format = "dcgm-exporter scrape"
        count = read_scrape(source, readings)
    elif header := dmon_header(texts, options):
        notes.format, tables = "nvidia-smi dmon", _as_samples(read_dmon(source, header, options, counter))
    elif (header := first_header(texts, options)) is None:
        raise UserError(_why_unknown(source, texts))
    elif header.is_long:
        notes.format = "long CSV"
        count = read_long_csv(source, header, options, readings)
    else:
        _refuse_labelled_lines(source, header)
        notes.format, tables = "CSV", _as_samples(read_smi_csv(source, header, options, counter))
    for table, frame in tables:
        count += frame.height
        yield table, frame
    if not count:
        raise UserError(_why_empty(source))


def _as_samples(frames: Iterator[pl.DataFrame]) -> Tables:
    return (("gpu_samples", frame) for frame in frames)


def _first_lines(head: str) -> list[str]:
    lines = (
        line.strip(" \ufeff")
        for line in re.split(r"[\r\n]+", without_colours(head), maxsplit=10_000)[:10_000]
    )
    return [line for line in lines if line.strip() and len(line) <= MAX_LINE_CHARS][:HEADER_SEARCH_LINES]


def _refuse_labelled_lines(source: Source, header: Header) -> None:
    """The label would hide the first column, and the lines of several nodes would pass for one's."""
    label, _, name = header.names[0].partition(": ")
    if header.fields[0] is None and resolve(name, {}):
        columns = shlex.quote(",".join(["hostname", name, *header.names[1:]]))
        raise UserError(
            f'The lines of {source.name} start with a label ("{excerpt(label)}:"), as from pdsh or srun -l. '
            f"Make it a column:\nsed 's/: /, /' FILE | gpulens analyze - --columns {columns}"
        )


def _why_unknown(source: Source, texts: list[str]) -> str:
    if not texts:
        problem = (
            f"has no line shorter than {MAX_LINE_CHARS:,} characters" if source.head().strip() else "is empty"
        )
        return " ".join([f"{source.name} {problem}.", *source.notes.notices])
    if sum(text.count("\ufffd") for text in texts) > sum(map(len, texts)) / 10:
        return (
            f"{source.name} is not text, gzip or Parquet. "
            "Unpack it, or if it is a spreadsheet, save it as CSV."
        )
    if _SMI_ERROR.match(texts[0]):
        return f'{source.name} holds an error of nvidia-smi, and no samples: "{excerpt(texts[0])}"'
    if _SACCT_HEADER.search(texts[0]):
        return f"{source.name} lists jobs, as sacct does, and no samples. `gpulens jobs import` reads those."
    if any("NVIDIA-SMI" in text or "NVSMI LOG" in text for text in texts):
        return (
            f'{source.name} holds what plain nvidia-smi prints ("{excerpt(texts[0])}"), which is not read. '
            "Record with: nvidia-smi --query-gpu=timestamp,index,utilization.gpu,... --format=csv -l 1"
        )
    return (
        f'{source.name} has no header that names a GPU metric; it starts with "{excerpt(texts[0])}".\n'
        "If it is CSV with no header, name its columns: --columns timestamp,index,utilization.gpu,...\n"
        "If its columns have other names, say what they are: --rename 'gpu_temp=temperature.gpu'\n"
        "The other formats are nvidia-smi dmon, DCGM data, dmesg and gpulens's Parquet."
    )


def _why_empty(source: Source) -> str:
    notes = source.notes
    lines = [f"{source.name} ({notes.format}) has no GPU sample that can be read."]
    for reason, first in sorted(notes.rejected.items(), key=lambda pair: -pair[1].count)[:3]:
        lines.append(f'{first.count:,} rejected, {reason}; line {first.line}: "{first.text}"')
    if UNREADABLE_TIME in notes.rejected:
        lines.append("To do without its times, ignore their column: --rename timestamp= --interval SECONDS")
    elif notes.rejected or notes.ignored:
        lines.append("--rename OLD=NEW says what a column or metric is, and --rename OLD= ignores it.")
    if notes.ignored:
        lines.append(f"Ignored: {excerpt(', '.join(sorted(notes.ignored)))}")
    return "\n".join(lines + notes.notices)
