"""Questions to a plan, in sbatch's words."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from gpulens_core.errors import UserError
from gpulens_planner.plan.cluster import Cluster, resources
from gpulens_planner.plan.model import Request, Resources
from gpulens_planner.plan.outlook import Job, Outlook
from gpulens_planner.plan.rules import Rules, licence_resource, memory_bytes, node_names, owners_of
from gpulens_planner.plan.stored import Snapshot

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_N = "[0-9]{1,6}"
_LENGTHS = (
    rf"(?P<m>{_N})(?::(?P<s>{_N}))?",
    rf"(?P<h>{_N}):(?P<m>{_N}):(?P<s>{_N})",
    rf"(?P<d>{_N})-(?P<h>{_N})(?::(?P<m>{_N})(?::(?P<s>{_N}))?)?",
    "".join(rf"(?:(?P<{unit}>{_N}(?:\.[0-9]+)?){unit})?" for unit in "dhms"),
)
_GPUS = re.compile(rf"(?:gpu(?::|$))?(?:(?![-0-9.]+$)([^:,]+)(?::|$))?({_N})?")
_FROM_NOW = re.compile(r"now(?:\+([0-9]{1,8})(second|minute|hour|day|week)?s?)?")  # as sbatch has it
_LICENCE = re.compile(rf"(.+?)(?::({_N}))?")


class Flags(NamedTuple):
    time: str | None
    gpus: str | None
    gres: str | None
    nodes: int | None
    ntasks: int | None
    cpus_per_task: int | None
    mem: str | None
    partition: str | None
    account: str | None
    user: str | None
    licenses: str | None
    begin: str | None
    deadline: str | None


def requests_of(flags: Flags, snapshot: Snapshot, rules: Rules, default_s: float) -> list[Request]:
    """The ways to lay the job out, on the fewest nodes first."""
    cluster = snapshot.cluster
    if flags.gpus is not None and flags.gres is not None:
        raise UserError("Give --gpus or --gres, not both.")
    (gpus, model), (gpus_each, model_each) = _gpus("--gpus", flags.gpus), _gpus("--gres", flags.gres)
    if 0 < gpus < (flags.nodes or 0):
        raise UserError("--gpus is the total, and is less than --nodes. For GPUs on each node, give --gres.")
    memory = None if flags.mem is None else memory_bytes(flags.mem, 2**20)
    if flags.mem is not None and not memory:
        raise UserError(f"--mem takes a size over 0, such as 64G or 500M, not {flags.mem!r}.")
    among = _among(cluster, flags.partition and ",".join(_listed(flags.partition)), model or model_each)
    cpus = flags.cpus_per_task or 1
    total = resources(gpus, cpus * (flags.ntasks or 0), 0)
    each = resources(gpus_each, 0 if flags.ntasks else cpus, memory)
    # Neither a task nor a GPU can be split between nodes.
    most = flags.nodes or flags.ntasks or gpus or 1
    spreads = cluster.spreads(total, each, among, range(flags.nodes or 1, most + 1), cpus)
    duration_s = default_s if flags.time is None else time_limit_s("--time", flags.time)
    shared = {**rules.shared(None), **_licences(flags.licenses, rules)}
    owners = owners_of(flags.user, flags.account)
    begin_s = -math.inf if flags.begin is None else _moment_s("--begin", flags.begin, snapshot.as_of)
    end_s = math.inf if flags.deadline is None else _moment_s("--deadline", flags.deadline, snapshot.as_of)
    return [
        Request(part, duration_s, count, among, shared, owners, begin_s, end_s) for count, part in spreads
    ]


def soonest(outlook: Outlook, requests: list[Request]) -> Request:
    return min(requests, key=lambda each: slot.start_s if (slot := outlook.plan.probe(each)) else math.inf)


def time_limit_s(flag: str, text: str) -> float:
    for pattern in _LENGTHS:
        found = re.fullmatch(pattern, text.strip().lower())
        if found and (
            seconds := sum(float(n or 0) * _SECONDS[unit] for unit, n in found.groupdict().items())
        ):
            if not 1 <= seconds <= 366 * _SECONDS["d"]:
                raise UserError(f"{flag} must be between a second and a year, not {text!r}.")
            return seconds
    raise UserError(f"{flag} takes a time over 0, such as 90 (minutes), 8:00:00, 2-00 or 8h, not {text!r}.")


def check_rules(rules: Rules, snapshot: Snapshot) -> list[str]:
    """A misspelt name would make a rule do nothing. A node's is refused, and an owner's is noted."""
    if rules == Rules():
        return ["There are no reservations, limits or licences (--rules)."]
    for reservation in rules.reservations:
        _known(f"The reservation {reservation.name!r}", reservation.nodes or (), snapshot.cluster)
    seen = (owners_of(row["user"], row["account"] or row["namespace"]) for row in snapshot.jobs)
    named = [rule.owners for rule in rules.reservations] + [rule.owners for rule in rules.limits]
    absent = sorted(set[str]().union(*named).difference(*seen))
    return [f"The rules name {', '.join(absent)}, of which no job runs or waits."] if absent else []


def suppose(
    outlook: Outlook, snapshot: Snapshot, drain: str | None, resume: str | None, cancel: str | None
) -> list[str]:
    """Makes it so in the plan, and returns a note if anything was supposed."""
    for flag, text in {"--resume": resume, "--drain": drain}.items():
        for node in _known(flag, node_names(text or ""), snapshot.cluster):
            outlook.plan.set_out(node, flag == "--drain")
    gone: set[Job] = set()
    for name in _listed(cancel):
        if not (jobs := [job for job in (*outlook.running, *outlook.waiting) if job.is_called(name)]):
            raise UserError(f"--cancel: the plan has no job {name!r}. `gpulens jobs` lists them.")
        gone.update(jobs)
    for job in gone:
        outlook.plan.remove(job)
    outlook.waiting = [job for job in outlook.waiting if job not in gone]
    events = {"went out": drain, "came back": resume, "ended now": cancel}
    supposed = [f"{names} {event}" for event, names in events.items() if names]
    return [f"Then, as you asked, {' and '.join(supposed)}."] if supposed else []


def waiting_as(outlook: Outlook, name: str) -> list[Job]:
    if jobs := [job for job in outlook.waiting if job.is_called(name)]:
        return jobs
    if any(job.is_called(name) for job in outlook.running):
        raise UserError(f"Job {name} has started already.")
    for job, reason in outlook.held.items():
        if job.is_called(name):
            raise UserError(
                f"Job {name} does not wait for room, so it is not planned. Its reason is {reason}."
            )
    raise UserError(f"No job {name!r} waits. `gpulens plan when --queue` lists those that do.")


def longest_now_s(outlook: Outlook, request: Request) -> int | None:
    """The longest time limit, in whole minutes, with which a job that has to wait would start at once."""

    def waits(duration_s: float) -> bool:
        slot = outlook.plan.probe(replace(request, duration_s=duration_s))
        return slot is None or slot.start_s > 0

    limits_s = range(60, int(request.duration_s) + 1, 60)
    fitting = waits(request.duration_s) and bisect_left(limits_s, True, key=waits)
    return limits_s[fitting - 1] if fitting else None


def _gpus(flag: str, text: str | None) -> tuple[int, str | None]:
    if text is None:
        return 0, None
    if not (text.strip() and (found := _GPUS.fullmatch(text.strip()))):
        raise UserError(f"{flag} takes a count of GPUs, such as 4, a100:4 or gpu:a100:4, not {text!r}.")
    return int(found[2] or 1), found[1]


def _among(cluster: Cluster, partitions: str | None, model: str | None) -> frozenset[str]:
    rows = cluster.rows.values()
    known = sorted({name for row in rows for name in row["partitions"] or ()})
    for name in set(_listed(partitions)).difference(known):
        raise UserError(f"No node is in a partition {name!r}. There are: {', '.join(known) or 'none'}.")
    if model and not any(cluster.rows[node]["gpu_model"] for node in cluster.among(None, model)):
        models = sorted({row["gpu_model"] for row in rows if row["gpu_model"]})
        raise UserError(f"No node has GPUs of the model {model!r}. There are: {', '.join(models) or 'none'}.")
    return cluster.among(partitions, model)


def _licences(text: str | None, rules: Rules) -> Resources:
    wanted = {found[1]: int(found[2] or 1) for found in map(_LICENCE.fullmatch, _listed(text)) if found}
    for name in wanted.keys() - rules.licensed.keys():
        raise UserError(f"There is no licence {name!r}: give it a [[licence]] in the file of --rules.")
    return {licence_resource(name): count for name, count in wanted.items()}


def _moment_s(flag: str, text: str, now: datetime) -> float:
    if found := _FROM_NOW.fullmatch(text.strip().lower()):
        return int(found[1] or 0) * _SECONDS[(found[2] or "s")[0]]
    try:
        if not re.match(r"\s*(19|2[01])[0-9]{2}-[0-9]{2}-", text):
            return time_limit_s(flag, text if re.search("[a-z]", text) else "")
        given = datetime.fromisoformat(text.strip())
        return ((given if given.tzinfo else given.replace(tzinfo=UTC)) - now).total_seconds()
    except (ValueError, UserError):
        raise UserError(
            f"{flag} takes a time from now, such as 12h, or a date, such as 2026-03-01T14:00Z, not {text!r}."
        ) from None


def _known(where: str, nodes: Iterable[str], cluster: Cluster) -> Iterable[str]:
    if unknown := sorted(set(nodes) - cluster.rows.keys()):
        raise UserError(f"{where} names {unknown[0]!r}, which is not a node of this cluster.")
    return nodes


def _listed(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()
