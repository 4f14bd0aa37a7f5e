"""The jobs that slurmctld remembers."""

import time
from typing import NamedTuple

from gpulens_core.records import MAX_LABEL_CHARS, YEAR_2200_US
from gpulens_core.scheduling import QUEUED, RUNNING, SUSPENDED, UNFINISHED, SchedulerJob, slurm_run_id
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.system import number
from gpulens_producers.slurm.client import Row, SlurmClient
from gpulens_producers.slurm.notation import (
    gpus_of_gres,
    gpus_of_tres,
    parse_duration,
    parse_gres,
    parse_hostlist,
    parse_tres,
)

_REQUESTS = ("tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket")
FIELDS = (
    *("JobID", "JobArrayID", "Name", "UserName", "Account", "Partition", "State", "Reason"),
    *("SubmitTime", "StartTime", "EndTime", "TimeLimit", "NodeList", "NumTasks", "Sockets"),
    *("OverSubscribe", "Container", "tres-alloc", *_REQUESTS),
)
NO_SUCH_JOB = "Invalid job id"
GPU_RESOURCES = ("gpu", "shard", "mps")
_STATES = {
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED"), QUEUED),
    **dict.fromkeys(("RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING"), QUEUED),
    **dict.fromkeys(("RUNNING", "CONFIGURING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"), RUNNING),
    **dict.fromkeys(("POWER_UP_NODE", "UPDATE_DB", "RECONFIG_FAIL"), RUNNING),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), SUSPENDED),
}
_NOTHING = ("", "(null)", "N/A", "None", "none")
_SKEW_S = 30  # under the shortest time limit
MAX_COUNT = 2**31 - 1


class Listed(NamedTuple):
    """A job, and what an agent needs to find its GPUs."""

    job: SchedulerJob
    raw_id: int
    whole_name: str
    gpus_per_node: int  # 0 where it did not say
    may_hold_gpus: bool
    is_between_runs: bool = False  # requeued: it still has the last run's id, but no longer its times


def list_jobs(client: SlurmClient, *filters: str) -> list[Listed]:
    rows = client.table("squeue", FIELDS, "--states=all", *filters)
    return [listed for row in rows if (listed := parse_job(row))]


def find_job(client: SlurmClient, name: str) -> Listed | None:
    """By its id or its SLUID, which spares slurmctld from sending the whole queue."""
    try:
        found = list_jobs(client, f"--jobs={name}")
    except Unavailable as error:
        if NO_SUCH_JOB not in error.reason:
            raise
        found = []
    if name.isdecimal():
        # The id of an array, or of a heterogeneous job's first part, brings all the others too.
        return next((listed for listed in found if listed.raw_id == int(name)), None)
    if len(found) == 1:
        return found[0]
    rows = client.table("squeue", (*FIELDS, "SLUID"), "--states=all")
    return next((parse_job(row) for row in rows if row["SLUID"] == name), None)


def parse_job(row: Row) -> Listed | None:
    raw_id, submitted = number(row["JobID"]), _micros(row["SubmitTime"])
    if raw_id is None or submitted is None:
        return None
    nodes, is_between_runs = parse_hostlist(row["NodeList"]), _is_between_runs(row)
    state = QUEUED if is_between_runs else _STATES.get(row["State"], label(row["State"].lower()))
    # A waiting job has an expected start, one cancelled in the queue its end, and a running one its limit.
    start = _micros(row["StartTime"]) if state != QUEUED and (nodes or state in UNFINISHED) else None
    tres = parse_tres(row["tres-alloc"])
    node_count = min(int(tres.get("node", 0)), MAX_COUNT) or len(nodes) or None
    gpus, model = _gpus(row, tres, node_count or 1)
    job = SchedulerJob(
        scheduler="slurm",
        run_id=slurm_run_id(raw_id, submitted // 10**6),
        job_id=label(row["JobArrayID"]),
        job=row["Name"][:MAX_LABEL_CHARS] or None,
        user=label(row["UserName"]),
        account=label(row["Account"]),
        partition=label(row["Partition"]),
        state=state,
        reason=label(row["Reason"]) if state == QUEUED else None,
        submitted=submitted,
        start=start,
        end=None if state in UNFINISHED else _micros(row["EndTime"]),
        time_limit_s=parse_duration(row["TimeLimit"]),
        nodes=() if state == QUEUED else tuple(node[:MAX_LABEL_CHARS] for node in nodes),
        node_count=node_count,
        gpus=min(gpus, MAX_COUNT),
        gpu_model=label(model or ""),
        cpus=tres.get("cpu"),
        memory_bytes=tres.get("mem") or None,
        # Slurm knows only of its own --container, not of Apptainer or Pyxis.
        container=True if label(row["Container"]) else None,
    )
    asks = any(gres.name in GPU_RESOURCES for field in _REQUESTS for gres in parse_gres(row[field]))
    # A job that has a node to itself is given its GPUs unasked.
    may_hold_gpus = gpus > 0 or asks or row["OverSubscribe"] == "NO"
    return Listed(
        job, raw_id, row["Name"], gpus_of_gres(row["tres-per-node"])[0], may_hold_gpus, is_between_runs
    )


def _is_between_runs(row: Row) -> bool:
    """COMPLETING hides whether a job has ended or was requeued, in which case its end lies ahead."""
    end = _micros(row["EndTime"])
    return row["State"] == "COMPLETING" and (end is None or end / 1e6 > time.time() + _SKEW_S)


def _gpus(row: Row, tres: dict[str, float], nodes: int) -> tuple[int, str | None]:
    """TRES count GPUs only where AccountingStorageTRES lists them. Elsewhere the request must do."""
    times = (1, nodes, number(row["NumTasks"]) or 1, nodes * (number(row["Sockets"]) or 1))
    requests = [gpus_of_gres(row[field]) for field in _REQUESTS]
    given, model = gpus_of_tres(tres)
    asked = max(count * factor for (count, _), factor in zip(requests, times, strict=True))
    return given or asked, model or next((named for _, named in requests if named), None)


def label(text: str) -> str | None:
    return None if text.strip() in _NOTHING else text.strip()[:MAX_LABEL_CHARS]


def _micros(seconds: str) -> int | None:
    micros = (number(seconds) or 0) * 10**6
    return micros if 0 < micros < YEAR_2200_US else None
