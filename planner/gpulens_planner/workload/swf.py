"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from gpulens_core.findings import counted
from gpulens_planner.workload.cleaning import assemble, calendar, sift
from gpulens_planner.workload.model import Workload

# Memory is in KiB for each processor, and CPU time is the mean over them. -1 is unknown.
_FIELDS = (
    *("id", "submit_s", "wait_s", "run_s", "given", "cpu_time_s", "used_kib", "asked", "time_limit_s"),
    *("asked_kib", "status", "user", "group", "name", "queue", "partition", "after", "think_s"),
)
_LABELS = ("id", "user", "group", "name", "queue", "partition")
_PARTS_OF_A_RUN = (2.0, 3.0, 4.0)  # statuses; the whole run has a line of its own
_RECORD = re.compile(rf"^[ \t]*(?:-?[0-9.]+[ \t]+){{{len(_FIELDS) - 1}}}-?[0-9.]+[ \t]*$", re.MULTILINE)


def is_swf(head: str) -> bool:
    return bool(_RECORD.search(head))


def read_swf(text: str, zone: tzinfo | None) -> Workload:
    """Cleaned as in the backfilling studies, so that a replay can be compared with theirs."""
    lines = pl.DataFrame({"text": text.split("\n")}).with_row_index("line", 1)
    lines = lines.with_columns(pl.col("text").str.strip_chars()).filter(pl.col("text") != "")
    is_comment = pl.col("text").str.starts_with(";")
    pairs = (line[1:].partition(":") for line in lines.filter(is_comment)["text"])
    header = {key.strip().lower(): value.strip() for key, _, value in pairs}
    processors = _whole(header, "maxprocs") or _whole(header, "maxnodes")
    rows = _fields(lines.filter(~is_comment))
    rows, notes = sift(rows, _reasons(processors))
    if overran := rows.filter(pl.col("run_s") > pl.col("time_limit_s")).height:
        notes.append(f"Cut the run time of {counted(overran, 'job')} to the time requested.")
    cpus = pl.coalesce("asked", "given")
    rows = rows.with_columns(
        run_s=pl.min_horizontal("run_s", "time_limit_s"),
        cpus=cpus,
        gpus=0,
        memory_bytes=pl.col("asked_kib") * 1024 * cpus,
        memory_used_bytes=pl.col("used_kib") * 1024 * cpus,
        cpus_used=pl.col("cpu_time_s") / pl.col("run_s") * cpus,
        partition=pl.coalesce("queue", "partition"),
    )
    nodes = pl.DataFrame({"count": 1, "cpus": processors, "gpus": 0}) if processors else None
    return assemble(rows, nodes, _origin(header, zone), notes)


def _fields(lines: pl.DataFrame) -> pl.DataFrame:
    cells = pl.col("cells")
    numbers = cells.list.eval(pl.element().cast(pl.Float64, strict=False))
    rows = lines.select("line", cells=pl.col("text").str.extract_all(r"\S+")).with_columns(numbers=numbers)
    finite = pl.col("numbers").list.eval(pl.element().is_finite()).list.sum()
    columns = {}
    for at, name in enumerate(_FIELDS):
        number = pl.col("numbers").list.get(at, null_on_oob=True)
        known = number >= 0 if name in (*_LABELS, "submit_s", "wait_s") else number > 0
        columns[name] = pl.when(known).then(
            cells.list.get(at, null_on_oob=True) if name in _LABELS else number
        )
    return rows.select("line", is_record=(cells.list.len() == finite) & (finite == len(_FIELDS)), **columns)


def _reasons(processors: int | None) -> dict[str, pl.Expr]:
    limit, most = pl.col("time_limit_s"), pl.max_horizontal("asked", "given")
    return {
        f"not {len(_FIELDS)} numbers": ~pl.col("is_record"),
        "only a part of a run": pl.col("status").is_in(_PARTS_OF_A_RUN),
        "no time of submission": pl.col("submit_s").is_null(),
        "no run time": pl.col("run_s").is_null(),
        "no requested time": limit.is_null() & limit.is_not_null().any(),  # some logs have none at all
        "no count of processors": most.is_null(),
        "more processors than the machine has": most > (processors or float("inf")),
    }


def _whole(header: dict[str, str], key: str) -> int | None:
    found = re.match(r"-?[0-9]{1,12}", header.get(key, ""))
    return int(found[0]) if found and (key == "timezone" or int(found[0]) > 0) else None


def _origin(header: dict[str, str], zone: tzinfo | None) -> datetime | None:
    if (start := _whole(header, "unixstarttime")) is None:
        return None
    if zone is None and (name := header.get("timezonestring", "")) in available_timezones():
        zone = ZoneInfo(name)
    if zone is None and 0 < abs(offset := _whole(header, "timezone") or 0) < 86_400:
        zone = timezone(timedelta(seconds=offset))
    return calendar(start, zone or UTC)
