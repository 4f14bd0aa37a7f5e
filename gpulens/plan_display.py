"""What `plan when` found, as text or JSON."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import typer

from gpulens.display import print_labelled, print_table, print_wrapped
from gpulens_core.findings import clock, counted
from gpulens_core.text import duration, size
from gpulens_planner.plan.model import THOUSANDTHS, Obstacle, Request
from gpulens_planner.plan.outlook import Answer
from gpulens_planner.plan.stored import Snapshot

_LAST_S = 1e11  # a date cannot go much further
_RESOURCES = {"gpus": "GPUs", "cpus": "CPUs", "memory_bytes": "memory"}
_REASONS = {
    "size": "too few nodes of its partition and GPU model are large enough",
    "nodes_out": "nodes that it needs are out of service",
    "deadline": "it cannot end by its deadline",
    "begin": "its --begin",
}


def as_json(snapshot: Snapshot, answers: list[Answer], fits_now_s: int | None, notes: list[str]) -> object:
    jobs = [
        {
            "job_id": each.job.job_id,
            "user": each.job.user,
            "start": each.slot and _at(snapshot, each.slot.start_s),
            "end": each.slot and _at(snapshot, each.slot.end_s),
            "wait_s": each.slot and each.slot.start_s,
            "nodes": each.slot and sorted(each.slot.nodes),
            "waits_for": [obstacle._asdict() for obstacle in each.waits_for],
            "after": [job.job_id for job in each.after],
        }
        for each in answers
    ]
    about = {"cluster": snapshot.name, "simulated": snapshot.simulated, "as_of": snapshot.as_of}
    return about | {"stale": snapshot.stale, "jobs": jobs, "fits_now_s": fits_now_s, "assumptions": notes}


def print_heading(snapshot: Snapshot, now: datetime) -> None:
    print_wrapped(f"{snapshot.name}{' (simulated)' * snapshot.simulated}, as of {clock(snapshot.as_of)} UTC.")
    if snapshot.stale:
        age_s = (now - snapshot.as_of).total_seconds()
        age = f"{duration(age_s)} ago" if age_s > 0 else f"{duration(-age_s)} ahead of this clock"
        print_wrapped(f"That is {age}, so this is the plan as it stood then. Is the poller running?")
    typer.echo()


def print_answer(snapshot: Snapshot, answer: Answer, request: Request | None, fits_now_s: int | None) -> None:
    subject = f"Job {answer.job.job_id}" if answer.job.job_id else "The job"
    lines = {"Asks for": request and _request(request)}
    if slot := answer.slot:
        later = f"in {duration(slot.start_s)}, at {clock(_at(snapshot, slot.start_s))} UTC"
        print_wrapped(f"{subject} would start {later if slot.start_s else 'at once'}.")
        after = _some([str(job.job_id) for job in answer.after], 8)
        lines |= {
            "On": _some(sorted(slot.nodes), 32),
            "Ends by": f"{clock(_at(snapshot, slot.end_s))} UTC",
            "Waits for": _obstacles(answer) + (f", held until then by {after}" if after else ""),
        }
    else:
        print_wrapped(f"{subject} has no start: {_obstacles(answer)}.")
        if request and any(kind == "size" for kind, _ in answer.waits_for):
            # It was tried on any number of nodes, so "on 1 node" would mislead.
            lines["Asks for"] = _request(request).replace(" on 1 node,", " in all,")
            lines["There are"] = _nodes(snapshot, request)
    if fits_now_s:
        lines["Sooner"] = (
            f"With --time {fits_now_s // 3600}:{fits_now_s // 60 % 60:02}:00 it would start at once."
        )
    if known := [(label, text) for label, text in lines.items() if text]:
        print_labelled(known)


def print_queue(snapshot: Snapshot, answers: list[Answer]) -> None:
    def cells(answer: Answer) -> list[str]:
        who, slot = [str(answer.job.job_id), answer.job.user or "-"], answer.slot
        if not slot:
            return [*who, "none", "-", "-", _obstacles(answer)]
        start = clock(_at(snapshot, slot.start_s))
        return [*who, start, duration(slot.start_s), _some(sorted(slot.nodes), 3), _obstacles(answer)]

    if answers:
        print_table(("JOB", "USER", "START (UTC)", "IN", "NODES", "WAITS FOR"), map(cells, answers), (3,))
    else:
        typer.echo("No job waits for room.")


def print_notes(notes: list[str]) -> None:
    typer.echo("\nAssumed")
    for note in notes:
        print_wrapped(note, "  - ")


def _request(request: Request) -> str:
    gpus, cpus = (request.each[name] // THOUSANDTHS for name in ("gpus", "cpus"))
    memory = request.each["memory_bytes"]
    parts = [gpus and counted(gpus, "GPU"), counted(cpus, "CPU"), memory and size(memory)]
    where = "1 node" if request.node_count == 1 else f"each of {request.node_count:,} nodes"
    return f"{', '.join(part for part in parts if part)} on {where}, for {duration(request.duration_s)}"


def _nodes(snapshot: Snapshot, request: Request) -> str:
    """Of the job's partition and model."""
    rows = [snapshot.cluster.rows[node] for node in request.among or ()]
    rows = [row for row in rows if row["gpus"] or not request.each["gpus"]]
    gpus, cpus, memory = ([row[name] or 0 for row in rows] or [0] for name in _RESOURCES)
    return (
        f"{counted(len(rows), 'node')} with {counted(sum(gpus), 'GPU')} in all, and at most "
        f"{counted(max(gpus), 'GPU')}, {counted(round(max(cpus)), 'CPU')} and {size(max(memory))} on one"
    )


def _obstacles(answer: Answer) -> str:
    return " and ".join(_obstacle(each, bool(answer.slot)) for each in answer.waits_for)


def _obstacle(obstacle: Obstacle, has_start: bool) -> str:
    kind, name = obstacle
    if name is None:
        return _REASONS[kind]
    if kind == "resource":
        return _RESOURCES[name]
    return f'the {kind} "{name}"' + " leaves no room for it" * (not has_start)


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _at(snapshot: Snapshot, time_s: float) -> datetime:
    return snapshot.as_of + timedelta(seconds=min(time_s, _LAST_S))
