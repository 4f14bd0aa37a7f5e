"""sacct's parsable output: -p or -P, with any delimiter and any fields in any order."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, tzinfo
from itertools import chain

from gpulens_core.errors import UserError
from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_core.scheduling import SchedulerJob, slurm_run_id
from gpulens_producers.slurm.notation import parse_amount, parse_duration, parse_hostlist, parse_tres
from gpulens_producers.slurm.sacct_lines import Header, Row, header_of
from gpulens_producers.slurm.sacct_records import (
    Accounts,
    Record,
    Step,
    micros,
    node_memory,
    settled,
    state_of,
    with_steps,
)
from gpulens_producers.slurm.squeue import label

_NO_TIME = ("", "Unknown", "None", "N/A")
_ISO_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}.*")
_PER = {"c": "cpus", "n": "nodes"}
_MAX_RECORD_LINES = 200


def read_text(lines: Iterable[str], zone: tzinfo) -> Accounts:
    accounts = Accounts()
    latest: dict[tuple[str, str], Record] = {}  # a step follows its own run of a job
    steps: dict[int, dict[str, Step]] = {}
    for number, row in _rows(lines, accounts):
        job_id, _, step = (row["jobid"] or row["jobidraw"]).partition(".")
        key = (row["cluster"], job_id)
        if not step:
            try:
                latest[key] = _record(row, zone)
                accounts.records.append(latest[key])
                accounts.has_local_times |= len(row["submit"]) == len("2026-03-01T14:00:00")
            except ValueError as error:
                latest.pop(key, None)
                accounts.rejected.append(f"line {number}: {error}")
        elif key in latest:
            steps.setdefault(id(latest[key]), {})[step] = _step(row, step, zone)
            accounts.steps += 1
        else:
            accounts.stray_steps += 1
    for record in accounts.records:
        record.job = with_steps(record.job, steps.get(id(record), {}).values())
    return accounts


def _rows(lines: Iterable[str], accounts: Accounts) -> Iterator[tuple[int, Row]]:
    """Output that was appended to one file has a header for each call."""
    header: Header | None = None
    begun: list[tuple[int, str]] = []  # a name or a comment may hold line ends
    for number, line in enumerate(chain(lines, [None]), start=1):
        again = None if line is None else header_of(line)
        row = header.split(line) if header and line and not again else None
        if header and begun and line is not None and not again and not row:
            row = header.split("\n".join([*(text for _, text in begun), line]))
            number, begun = (begun[0][0], []) if row else (number, begun)
        if begun and (row or again or line is None or len(begun) > _MAX_RECORD_LINES):
            accounts.rejected += [f"line {at}: its fields do not fit the header's" for at, _ in begun]
            begun = []
        if row:
            yield number, row
        elif again:
            header = again
        elif header and line and line.replace(header.delimiter, "").strip():
            begun.append((number, line))
    if header is None:
        raise UserError("It has no header line that names JobID and other fields. Leave out --noheader.")


def _record(row: Row, zone: tzinfo) -> Record:
    job_id = row["jobid"] or row["jobidraw"]
    raw_id = row["jobidraw"] or job_id
    if (submitted := _time(row["submit"], zone)) is None:
        raise ValueError("it has no time of submission")
    elapsed_s = _elapsed_s(row)
    start, end = _time(row["start"], zone), _time(row["end"], zone)
    if start and end and elapsed_s and end - start < elapsed_s * 10**6:
        end = _time(row["end"], zone, fold=1)  # in the hour that autumn repeats
    cpus = parse_amount(row["alloccpus"] or row["ncpus"]) or parse_amount(row["reqcpus"])
    nodes = parse_amount(row["nnodes"] or row["allocnodes"] or row["reqnodes"])
    limit_s = parse_duration(row["timelimit"]) or 60 * (parse_amount(row["timelimitraw"]) or 0)
    job = SchedulerJob(
        scheduler="slurm",
        run_id=slurm_run_id(raw_id, submitted // 10**6),
        job_id=job_id[:MAX_LABEL_CHARS],
        job=row["jobname"][:MAX_LABEL_CHARS] or None,
        **{name: label(row[name]) for name in ("user", "account", "partition", "reason")},  # type: ignore[arg-type]
        state=state_of(row["state"]),
        submitted=submitted,
        start=start,
        end=end or (start + int(elapsed_s) * 10**6 if start and elapsed_s is not None else None),
        time_limit_s=limit_s or None,
        nodes=parse_hostlist(row["nodelist"]),
        node_count=int(nodes or 0),
        cpus=cpus,
        memory_bytes=_requested_bytes(row["reqmem"], {"cpus": cpus, "nodes": nodes}),
        container=True if label(row["container"]) else None,
        cpu_time_s=parse_duration(row["totalcpu"]),
    )
    job = settled(job, parse_tres(row["alloctres"]), parse_tres(row["reqtres"]))
    return Record(job, label(row["cluster"]), elapsed_s, has_raw_id=raw_id.isdecimal())


def _step(row: Row, name: str, zone: tzinfo) -> Step:
    # Usage, unlike an allocation, is in bytes where it has no unit.
    used = dict(item.partition("=")[::2] for item in row["tresusageintot"].split(","))
    tasks = row["ntasks"] or ("1" if name in ("batch", "extern") else "")
    sizes = (row["maxrss"], used.get("mem", ""), row["nnodes"] or row["allocnodes"], tasks)
    start = end = None
    with suppress(ValueError):
        start, end = _time(row["start"], zone), _time(row["end"], zone)
    if start and not end and (elapsed_s := _elapsed_s(row)) is not None:
        end = start + int(elapsed_s) * 10**6
    memory = node_memory(*map(parse_amount, sizes))
    return Step(parse_duration(row["totalcpu"]), memory, parse_hostlist(row["nodelist"]), start, end)


def _elapsed_s(row: Row) -> float | None:
    return parse_amount(row["elapsedraw"]) or parse_duration(row["elapsed"])


def _requested_bytes(text: str, counts: dict[str, float | None]) -> float | None:
    """Before 21.08 it ends in c for each CPU, or n for each node."""
    times = counts[_PER[text[-1]]] if text[-1:] in _PER else 1
    return (parse_amount(text.rstrip("cn"), 2**20) or 0) * (times or 0) or None


def _time(text: str, zone: tzinfo, fold: int = 0) -> int | None:
    if text in _NO_TIME:
        return None
    if text.isdecimal() and len(text) >= len("100000000"):
        return micros(int(text[:20]))
    with suppress(ValueError, OverflowError):
        if _ISO_TIME.fullmatch(text):
            given = datetime.fromisoformat(text)
            return micros((given if given.tzinfo else given.replace(tzinfo=zone, fold=fold)).timestamp())
    raise ValueError(f"{text[:40]!r} is not a time such as 2026-03-01T14:00:00; set SLURM_TIME_FORMAT=%s")
