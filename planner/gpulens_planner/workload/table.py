"""A CSV of jobs, or of the nodes that they ran on."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC, tzinfo
from itertools import chain, islice
from typing import NamedTuple

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.tables import conform
from gpulens_planner.workload import columns
from gpulens_planner.workload.cleaning import assemble, from_epoch, kinds_of_node, sift
from gpulens_planner.workload.model import JOB, Workload

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_BATCH_ROWS = 100_000
_EPOCH_FROM_S = 5e8  # 1985. Any smaller time counts from the start of the trace.
_CELLS = pl.Schema(
    {"line": pl.Int64(), **JOB, "gpu_models": pl.String(), "start": pl.Float64(), "end": pl.Float64()}
    | {"node": pl.String(), "count": pl.Int64(), "gpus_per_link": pl.Int64()}
    | {"cluster_gpus": pl.Int64(), "cluster_cpus": pl.Float64()}
)
_NEEDS = "a time of submission (`submit_s`), a run time (`run_s`, or `start` and `end`), and `gpus` or `cpus`"


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    def found(self) -> dict[str, str]:
        """Each column that it has, with its name here."""
        return {name: alias for alias, (name, _) in reversed(columns.NAMES.items()) if alias in self.names}


def find_header(head: str) -> Header | None:
    """The first line that names two columns."""
    for number, line in enumerate(head.split("\n")[:_TITLE_LINES], start=1):
        for delimiter in _DELIMITERS:
            header = Header(number, delimiter, [columns.plain_name(cell) for cell in line.split(delimiter)])
            if len(header.found()) >= 2:
                return header
    return None


def read_table(text: str, header: Header, zone: tzinfo | None) -> Workload:
    found = header.found()
    of_nodes = bool({"node", "count"} & found.keys()) and "submit_s" not in found
    has_times = "submit_s" in found and ("run_s" in found or {"start", "end"} <= found.keys())
    if not (of_nodes or has_times) or not {"gpus", "cpus"} & found.keys():
        raise UserError(f"It needs {_NEEDS}. Of its columns, these are known: {', '.join(found.values())}.")
    rows, notes = read_cells(text, header, zone or UTC)
    if "gpus" not in found and (unknown := [name for name in header.names if "gpu" in name]):
        notes.append(f"Counted no GPUs. If the column {unknown[0][:40]!r} holds them, name it `gpus`.")
    if of_nodes:
        nodes = kinds_of_node(rows.with_columns(gpu_model=pl.col("gpu_models").list.first()))
        return Workload(JOB.to_frame(), nodes, notes=tuple(notes))
    if _has_day_numbers(rows):
        raise UserError("Its times are a spreadsheet's day numbers. Save them as 2026-03-01 14:00:00.")
    rows, impossible = _jobs(rows, has_start="start" in found)
    origin = None
    if (rows.select(pl.col("submit_s").median()).item() or 0) >= _EPOCH_FROM_S:
        rows, undated = sift(rows, {"submitted before 1985": pl.col("submit_s") < _EPOCH_FROM_S})
        impossible += undated
        rows, origin = from_epoch(rows, zone or UTC)
    sizes = rows.group_by("cluster").agg(gpus=pl.col("cluster_gpus").max(), cpus=pl.col("cluster_cpus").max())
    nodes = kinds_of_node(sizes.filter(pl.any_horizontal(pl.col("gpus", "cpus") > 0)))
    return assemble(rows, nodes, origin, notes + impossible)


def read_cells(text: str, header: Header, zone: tzinfo) -> tuple[pl.DataFrame, list[str]]:
    """Every known column, null where the file lacks it, and notes on the rows that were left out."""
    found = header.found()
    if twice := [alias for alias in found.values() if header.names.count(alias) > 1]:
        raise UserError(f"It has two columns named {twice[0]}.")
    cells = pl.concat(_batches(text, header))
    cells, ragged = sift(cells, {f"not the header's {len(header.names)} fields": pl.col("ragged")})
    rows, unreadable = _values(cells, header, zone)
    if found.get("gpu_share") == "gpu_milli" and "id" not in found:
        rows = rows.with_columns(id="name", name=pl.lit(None, pl.String))  # a pod's name is its own
    return rows.with_columns(pl.col("gpu_models").str.split("|")), ragged + unreadable


def _batches(text: str, header: Header) -> Iterator[pl.DataFrame]:
    """The cells of the known columns, as text."""
    places = {name: header.names.index(alias) for name, alias in header.found().items()}
    schema = {"line": pl.Int64, "ragged": pl.Boolean} | dict.fromkeys(places, pl.String)
    width = len(header.names)
    rows = (
        (line, len(cells) <= max(places.values()) or any(map(str.strip, cells[width:])), *wanted)
        for line, cells in _records(text, header)
        for wanted in [[cells[at].strip() if at < len(cells) else "" for at in places.values()]]
    )
    yield pl.DataFrame(schema=schema)
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield pl.DataFrame(batch, schema=schema, orient="row")


def _records(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Without blank rows, comments, and the header again where files were joined."""
    lines = islice(io.StringIO(text), header.line, None)
    # Only a field that is never closed takes in the two blank lines after the last.
    reader = csv.reader(chain(lines, "\n\n"), delimiter=header.delimiter, skipinitialspace=True)
    line, last_line = header.line + 1, text.count("\n") + 1
    try:
        for cells in reader:
            end_line = header.line + reader.line_num
            if end_line > line and (len(cells) != len(header.names) or end_line > last_line):
                raise csv.Error
            if (
                "".join(cells).strip()
                and not cells[0].startswith(("# ", "```"))
                and not _is_header(cells, header)
            ):
                yield line, cells
            line = end_line + 1
    except csv.Error:
        raise UserError(f"At line {line} a quotation mark is not closed, or a field is too long.") from None


def _is_header(cells: list[str], header: Header) -> bool:
    return not cells[-1].isdigit() and all(map(str.__eq__, map(columns.plain_name, cells), header.names))


def _values(cells: pl.DataFrame, header: Header, zone: tzinfo) -> tuple[pl.DataFrame, list[str]]:
    values, reasons = {}, {}
    amounts = [cells[name] for name in header.found() if _CELLS[name] != pl.String]
    mark = columns.decimal_mark(amounts, header.delimiter)
    for name, alias in header.found().items():
        text = cells[name]
        if _CELLS[name] == pl.String:
            values[name] = text.replace("", None)
            continue
        value, wanted = columns.numbers(text, mark) * columns.NAMES[alias][1], "a number from 0"
        if name in columns.MOMENTS:
            value, wanted = value.fill_null(columns.moments(text, zone)), "seconds or 2026-03-01T14:00:00"
        elif name in columns.LENGTHS:
            value, wanted = value.fill_null(columns.lengths(text)), "seconds or HH:MM:SS"
        elif _CELLS[name] == pl.Int64 and name != "gpus":
            value = value.ceil()
        values[name] = value
        unread = value.is_null() & ~text.str.to_lowercase().is_in(columns.UNKNOWN)
        if name not in columns.ESSENTIAL:
            unread &= ~text.str.contains(r"^-1([.,]0+)?$")
        if unread.any():
            example = text.filter(unread)[0][:40]
            reason = f"{alias} is not {wanted}, but {example!r}"
            if re.match(columns.EITHER, example):
                reason += ", which may have thousands or decimals"
            reasons[reason] = pl.col("line").is_in(cells["line"].filter(unread).implode())
    rows, notes = sift(cells.with_columns(**values), reasons)
    if "gpus" in values:  # 0.5 is half of one
        gpus = pl.col("gpus")
        share = gpus / gpus.ceil() * (pl.col("gpu_share").fill_null(1) if "gpu_share" in values else 1)
        rows = rows.with_columns(gpus=gpus.ceil(), gpu_share=pl.when(gpus > 0).then(share))
    return conform(rows, _CELLS), notes


def _has_day_numbers(rows: pl.DataFrame) -> bool:
    """As seconds, they would be a whole trace between 10:00 and 15:00 of its first day, in fractions."""
    times = rows["submit_s"].drop_nulls()
    return times.is_between(36_526, 54_789).all() and (times != times.round(3)).any()  # 2000 to 2050


def _jobs(rows: pl.DataFrame, *, has_start: bool) -> tuple[pl.DataFrame, list[str]]:
    submit, start, run, share = (pl.col(name) for name in ("submit_s", "start", "run_s", "gpu_share"))
    rows = rows.with_columns(
        id=pl.col("id").fill_null(pl.int_range(1, pl.len() + 1).cast(pl.String)),
        run_s=run.fill_null(pl.col("end") - start),
        wait_s=pl.col("wait_s").fill_null((start - submit).clip(0)),
        time_limit_s=pl.col("time_limit_s").replace(0, None),
    )
    reasons = {
        "no time of submission": submit.is_null(),
        "no run time": run.is_null() & (start.is_not_null() | (not has_start)),
        "it ends before it starts": run < 0,
        "the share of a GPU is 0, or more than all of it": (share == 0) | (share > 1),
    }
    return sift(rows, reasons)
