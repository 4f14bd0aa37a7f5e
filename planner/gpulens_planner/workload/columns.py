"""What a CSV's columns may be called, and how their cells are read."""

import re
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
    "gpus": "num_gpu num_gpus gpu_num gpu",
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
    alias: (name, 1) for name in {**JOB, **_ALIASES} for alias in (name, *_ALIASES.get(name, "").split())
} | _SCALED
MOMENTS = ("submit_s", "start", "end")
LENGTHS = ("run_s", "wait_s", "time_limit_s")
UNKNOWN = ("", "na", "n/a", "nan", "null", "none", "unknown", "unlimited", "-")
_DATE = re.compile(r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}")
_LARGEST = 2.0**62


def plain_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip(' \t"#').lower())


def numbers(cells: pl.Series, delimiter: str) -> pl.Series:
    """Null where a cell is no amount. So is 1,500 where semicolons show that it may be one and a half."""
    cells = cells.str.normalize("NFKC").str.replace_all(r"([0-9]) ([0-9]{3})", "$1$2")
    if delimiter == ",":
        cells = _without(",", cells, r"^[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?$")
    else:
        cells = _without(".", cells, r"^[1-9][0-9]{0,2}((\.[0-9]{3})+,[0-9]+|(\.[0-9]{3}){2,})$")
        cells = cells.str.replace(r"^(0|[0-9]{4,}),([0-9]+)$|^([0-9]+),([0-9]{1,2}|[0-9]{4,})$", "$1$3.$2$4")
    amounts = cells.cast(pl.Float64, strict=False)
    return pl.select(pl.when(amounts.is_between(0, _LARGEST)).then(amounts)).to_series()


def _without(separator: str, cells: pl.Series, grouped: str) -> pl.Series:
    return cells.str.replace_all(separator, "", literal=True).zip_with(cells.str.contains(grouped), cells)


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
