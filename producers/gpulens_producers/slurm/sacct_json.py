"""`sacct --json`. From 23.02 numbers may come wrapped, and from 23.11 a state is a list."""

from typing import Any

import msgspec

from gpulens_core.errors import UserError
from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_core.scheduling import SchedulerJob, slurm_run_id
from gpulens_producers.slurm.notation import parse_hostlist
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

_NO_VALUE = 2**32 - 2  # and one more is "infinite"


class _Answer(msgspec.Struct):
    jobs: list[msgspec.Raw]  # one at a time, since a month of them as objects takes gigabytes


def read_json(text: str) -> Accounts:
    try:
        jobs = msgspec.json.decode(text, type=_Answer).jobs
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"It is not the whole output of sacct --json: {error}.") from None
    accounts = Accounts()
    for number, data in enumerate(jobs, start=1):
        try:
            job = msgspec.json.decode(data)
            steps = [_step(step) for step in _list(job, "steps")]
            accounts.records.append(_record(job, steps))
            accounts.steps += len(steps)
        except (ValueError, msgspec.DecodeError) as error:
            accounts.rejected.append(f"job {number}: {error}")
    return accounts


def _record(job: Any, steps: list[Step]) -> Record:
    raw_id, submitted = _count(job, "job_id"), micros(_count(job, "time.submission"))
    if not raw_id or not submitted:
        raise ValueError("it has no job_id or no time.submission, as sacct's jobs do")
    states = _list(job, "state.current") or [_text(job, "state.current")]
    said = SchedulerJob(
        scheduler="slurm",
        run_id=slurm_run_id(raw_id, submitted // 10**6),
        job_id=_job_id(job, raw_id),
        job=_text(job, "name") or None,
        user=label(_text(job, "user") or _text(job, "association.user")),
        account=label(_text(job, "account")),
        partition=label(_text(job, "partition")),
        state=state_of(str(states[0])),
        reason=label(_text(job, "state.reason")),
        submitted=submitted,
        start=micros(_count(job, "time.start")),
        end=micros(_count(job, "time.end")),
        time_limit_s=60 * (_count(job, "time.limit") or 0) or None,
        nodes=_nodes(job, "nodes"),
        node_count=_count(job, "allocation_nodes"),
        cpus=_count(job, "required.CPUs"),
        container=True if _text(job, "container") else None,
        cpu_time_s=_cpu_time_s(job),
    )
    said = settled(said, _tres(job, "tres.allocated", 2**20), _tres(job, "tres.requested", 2**20))
    return Record(with_steps(said, steps), label(_text(job, "cluster")), _count(job, "time.elapsed"))


def _job_id(job: Any, raw_id: int) -> str:
    """As squeue prints it."""
    if array := _count(job, "array.job_id"):
        task = _count(job, "array.task_id")
        return f"{array}_[{_text(job, 'array.task')[:100]}]" if task is None else f"{array}_{task}"
    whole = _count(job, "het.job_id")
    return f"{whole}+{_count(job, 'het.job_offset') or 0}" if whole else str(raw_id)


def _step(step: Any) -> Step:
    # What the text format calls TRESUsageIn is "requested" here.
    peak, total = (_tres(step, f"tres.requested.{name}", 1).get("mem") for name in ("max", "total"))
    return Step(
        _cpu_time_s(step),
        node_memory(peak, total, _count(step, "nodes.count"), _count(step, "tasks.count")),
        _nodes(step, "nodes.range"),
        micros(_count(step, "time.start")),
        micros(_count(step, "time.end")),
    )


def _nodes(item: Any, path: str) -> tuple[str, ...]:
    return parse_hostlist(found if isinstance(found := _at(item, path), str) else "")


def _cpu_time_s(item: Any) -> float:
    return (_number(item, "time.total.seconds") or 0) + (_number(item, "time.total.microseconds") or 0) / 1e6


def _tres(item: Any, path: str, memory_unit: int) -> dict[str, float]:
    counts = {
        "/".join(filter(None, (_text(each, "type"), _text(each, "name")))): _number(each, "count")
        for each in _list(item, path)
    }
    return {
        name: min(count * (memory_unit if name == "mem" else 1), 2**62)
        for name, count in counts.items()
        if count
    }


def _at(item: Any, path: str) -> Any:
    for key in path.split("."):
        item = item.get(key) if isinstance(item, dict) else None
    return item


def _list(item: Any, path: str) -> list[Any]:
    return found if isinstance(found := _at(item, path), list) else []


def _text(item: Any, path: str) -> str:
    return found[:MAX_LABEL_CHARS] if isinstance(found := _at(item, path), str) else ""


def _number(item: Any, path: str) -> float | None:
    found = _at(item, path)
    if isinstance(found, dict):
        found = found.get("number") if found.get("set") and not found.get("infinite") else None
    return found if isinstance(found, int | float) and 0 <= found <= 2**62 else None


def _count(item: Any, path: str) -> int | None:
    found = _number(item, path)
    return None if found is None or found >= _NO_VALUE else int(found)
