"""What a CSV's columns may be called, and how their cells are read."""

import re
from collections.abc import Sequence
from datetime import datetime, tzinfo

import polars as pl

from gpulens_planner.workload.model import JOB
from gpulens_producers.slurm.notation import parse_duration

# Beside JOB's own names. Where a file has several for one column, the first here counts.
_ALIASES = {
    "id": "job_id jobid",
    "submit_s": "submitted submit submit_time submission_time creation_time",
    "start": "start_time scheduled_time",
    "end": "end_time deletion_time",
    "run_s": "duration run_time runtime elapsed",
    "time_limit_s": "time_limit timelimit",
    "node_count": "num_nodes node_num",
    "cpus": "num_cpu num_cpus cpu_num",
    "gpus": "num_gpu num_gpus gpu_num gpu gpu_count ngpus",
    "gpu_models": "gpu_model gpu_spec model",
    "partition": "queue qos",
    "group": "account namespace",
    "name": "job_name job",
    "node": "sn",
    "count": "",
    "gpus_per_link": "",
    "cluster_gpus": "",
    "cluster_cpus": "",
}
_SCALED = {
    "cpu_milli": ("cpus", 1 / 1000),
    "gpu_milli": ("gpu_share", 1 / 1000),
    "memory_mib": ("memory_bytes", 2**20),
    "memory_gib": ("memory_bytes", 2**30),
}
# By its name in a file: a column, and what to multiply it by.
NAMES: dict[str, tuple[str, float]] = {
    alias: (name, 1)
    for name in {**JOB, **_ALIASES}
    if name != "unfinished"
    for alias in (name, *_ALIASES.get(name, "").split())
} | _SCALED
MOMENTS = ("submit_s", "start", "end")
LENGTHS = ("run_s", "wait_s", "time_limit_s")
UNKNOWN = ("", "na", "n/a", "nan", "null", "none", "unknown", "unlimited", "-")
# As in SWF, -1 is unknown too. But a job is nothing without these, so there it is a fault to be told of.
ESSENTIAL = (*MOMENTS, "run_s", "gpus", "gpu_share", "cpus", "count")
_DATE = re.compile(r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}")
_LARGEST = 2.0**62
EITHER = r"^[1-9][0-9]{0,2}[.,][0-9]{3}$"  # thousands, or three decimals
# Numbers that can be read with only one decimal mark, by that mark.
_SHOWS = {
    mark: rf"^(0|[0-9]{{4,}})[{mark}][0-9]+$|^[0-9]+[{mark}]([0-9]{{1,2}}|[0-9]{{4,}})$"
    rf"|^[1-9][0-9]{{0,2}}(([{other}][0-9]{{3}})+[{mark}][0-9]+|([{other}][0-9]{{3}}){{2,}})$"
    for mark, other in {".": ",", ",": "."}.items()
}


def plain_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip(' \t"#').lower())


def decimal_mark(columns: Sequence[pl.Series], delimiter: str) -> str | None:
    """That which a file's numbers show, or else the one that goes with commas between fields."""
    shown = [mark for mark, form in _SHOWS.items() if any(each.str.contains(form).any() for each in columns)]
    return shown[0] if len(shown) == 1 else "." if delimiter == "," else None


def numbers(cells: pl.Series, mark: str | None) -> pl.Series:
    """Null where a cell is no amount. So are 1,500 and 1.500, if the decimal mark is not known."""
    cells = cells.str.normalize("NFKC").str.replace_all(r"\b ([0-9]{3})\b", "$1")
    cell, is_either = pl.first(), pl.first().str.contains(EITHER)
    plain = (
        pl.when(cell.str.contains(_SHOWS[","]) | (is_either & (mark == ",")))
        .then(cell.str.replace_many([".", ","], ["", "."]))
        .when(cell.str.contains(_SHOWS["."]) | (is_either & (mark == ".")))
        .then(cell.str.replace_all(",", "", literal=True))
        .when(~is_either)
        .then(cell)
    )
    amounts = cells.to_frame().select(plain.cast(pl.Float64, strict=False)).to_series()
    return pl.select(pl.when(amounts.is_between(0, _LARGEST)).then(amounts)).to_series()


def lengths(cells: pl.Series) -> pl.Series:
    """Seconds from [DD-]HH:MM:SS. With one colon it could be hours or minutes, and so is not read."""
    spelled = cells.filter(cells.str.count_matches(":") == 2).unique()
    found = {text: parse_duration(text) for text in spelled}
    return cells.replace_strict(found, default=None, return_dtype=pl.Float64)


def moments(cells: pl.Series, zone: tzinfo) -> pl.Series:
    """Unix times from ISO 8601. Other dates are not read, since 01/02/2026 is two different days."""
    spelled = cells.filter(cells.str.contains(f"^{_DATE.pattern}")).unique()
    found = {text: _moment(text, zone) for text in spelled}
    return cells.replace_strict(found, default=None, return_dtype=pl.Float64)


def _moment(text: str, zone: tzinfo) -> float | None:
    try:
        given = datetime.fromisoformat(text.replace("/", "-").replace(" UTC", "Z"))
        return (given if given.tzinfo else given.replace(tzinfo=zone)).timestamp()
    except (ValueError, OverflowError):
        return None
