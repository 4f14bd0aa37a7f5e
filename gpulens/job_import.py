"""Accounting's records into `jobs`. Only rows that it adds to are written, so a repeat changes nothing."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.job_rows import accounted_cores, durations, job_id, said_columns
from gpulens_core.scheduling import ENDED, QUEUED, RUNNING, SUSPENDED
from gpulens_core.store.commit import Import
from gpulens_core.store.layout import Store
from gpulens_core.store.read import reading, scan
from gpulens_core.tables import SCHEMAS, TIME
from gpulens_core.text import duration
from gpulens_producers.slurm.sacct_records import Record

Row = dict[str, Any]  # without its nulls, and with times in microseconds

_PROGRESS = {None: 0, QUEUED: 1, RUNNING: 2, SUSPENDED: 2, ENDED: 3}  # any outcome is further
_COURSE = ("state", "reason", "start", "end", "wait_s", "run_s")
_BETTER_MEASURED = ("gpu_model", "cpu_used_cores", "host_memory_peak_bytes")
_ZONE_STEP_US, _WIDEST_ZONES_US = 900 * 10**6, 26 * 3600 * 10**6


class Outcome(NamedTuple):
    rows: list[Row]  # one for each run in the files, as it now stands
    new: int
    updated: int


def import_records(
    store: Store, records: Sequence[Record], cluster: str | None, default: str | None, *, zone_known: bool
) -> Outcome:
    """With no `cluster`, a run that the store has stays where it is, and `default` goes before the file's."""
    stored = _stored(store, records, cluster)
    before = {row["id"]: row for row in stored}
    moved = _in_another_zone(records, stored, may_move=zone_known)
    stored = [moved.get(row["id"], row) for row in stored]
    known = {row["id"]: row for row in stored}
    homes = {row["run_id"]: row["cluster"] for row in stored}
    # Without JobIDRaw, an array's task has another run id than it has elsewhere.
    aliases = {_alias(row): row["id"] for row in stored}
    homes |= {_alias(row)[1:]: row["cluster"] for row in stored}
    watched = _watched_as(records, stored)
    rows: dict[str, Row] = {}
    for record in sorted(records, key=lambda record: not record.has_raw_id):
        job = record.job
        home = homes.get(job.run_id) or homes.get((job.job_id, job.submitted))
        home = cluster or home or default or watched.get(record.cluster) or record.cluster
        row = _row(record, home or "default")
        name: str = row["id"]
        if name not in known and name not in rows:
            name = aliases.get(_alias(row), name)
        aliases.setdefault(_alias(row), name)
        rows[name] = merged(old, row) if (old := rows.get(name) or known.get(name)) else row
    changed = [row for name, row in rows.items() if row != before.get(name)]
    _write(store, changed)
    new = len(rows.keys() - known.keys())
    return Outcome(list(rows.values()), new, len(changed) - new)


def _watched_as(records: Sequence[Record], stored: list[Row]) -> dict[str | None, str]:
    """The agents' name for each of Slurm's clusters. Under two names, a job's history would be cut in two."""
    live = {row["run_id"]: row["cluster"] for row in stored if not row.get("imported")}
    return {record.cluster: live[record.job.run_id] for record in records if record.job.run_id in live}


def merged(old: Row, new: Row) -> Row:
    """The one that has got further tells the course, and the other only fills gaps."""
    if _progress(new) > _progress(old) or (old.get("imported") and _outlasts(new, old)):
        kept = ("id", "run_id", "imported", "simulated", *(() if old.get("imported") else _BETTER_MEASURED))
        row = _without_course(old) | new | {name: old[name] for name in kept if name in old}
    else:
        row = _without_course(new) | old
    row["nodes"] = sorted({*old.get("nodes", ()), *new.get("nodes", ())})
    if not row.get("gpus") and (gpus := old.get("gpus") or new.get("gpus")):
        row["gpus"] = gpus  # accounting may not track them
    return _with_gpu_time(row)


def _progress(row: Row) -> int:
    return _PROGRESS.get(row.get("state"), 4)


def _outlasts(new: Row, old: Row) -> bool:
    return "end" not in old and _progress(new) == _progress(old) and new.get("run_s", 0) > old.get("run_s", 0)


def _without_course(row: Row) -> Row:
    return {name: value for name, value in row.items() if name not in _COURSE}


def _with_gpu_time(row: Row) -> Row:
    return row | {"gpu_allocated_s": row["gpus"] * row["run_s"]} if "gpus" in row and "run_s" in row else row


def _row(record: Record, cluster: str) -> Row:
    job = record.job
    row: Row = {"id": job_id(cluster, job.run_id), "cluster": cluster, "imported": True, "simulated": False}
    row |= {"nodes": []} | said_columns(job)
    row |= durations(row, job.end)
    if "start" in row and record.elapsed_s is not None:
        row["run_s"] = float(record.elapsed_s)
    if cores := accounted_cores(job, row.get("run_s")):
        row["cpu_used_cores"] = cores
    return _with_gpu_time(row)


def _alias(row: Row) -> tuple[Any, ...]:
    return row["cluster"], row.get("job_id"), row.get("submitted")


def _stored(store: Store, records: Sequence[Record], cluster: str | None) -> list[Row]:
    run_ids, job_ids = ([getattr(record.job, name) for record in records] for name in ("run_id", "job_id"))
    with reading(store):
        rows = scan(store, "jobs").filter(pl.col("run_id").is_in(run_ids) | pl.col("job_id").is_in(job_ids))
        rows = rows.filter(cluster=cluster) if cluster else rows
        found = rows.with_columns(pl.col(TIME).dt.epoch("us")).sort("id").collect()
    return [{name: value for name, value in row.items() if value is not None} for row in found.to_dicts()]


def _in_another_zone(records: Sequence[Record], stored: list[Row], *, may_move: bool) -> dict[str, Row]:
    """A run's id holds its time of submission, so read in two zones it would be there twice.

    Returns the stored rows that an earlier import got wrong, cleared of their times.
    """
    namesakes: dict[tuple[Any, ...], list[Row]] = {}
    for row in stored:
        namesakes.setdefault((row.get("job_id"), row.get("user")), []).append(row)
    pairs = []
    for job in (record.job for record in records):
        rows = namesakes.get((job.job_id, job.user), ())
        offsets = [(abs(row.get("submitted", 0) - (job.submitted or 0)), at) for at, row in enumerate(rows)]
        if offsets and (nearest := min(offsets))[0] <= _WIDEST_ZONES_US:
            pairs.append((nearest[0], rows[nearest[1]], job))
    if not pairs or not all(offset and offset % _ZONE_STEP_US == 0 for offset, _, _ in pairs):
        return {}
    if not (may_move and all(row.get("imported") for _, row, _ in pairs)):
        raise UserError(
            f"Nothing was imported: the store has {len(pairs):,} of these jobs, with times that differ by "
            f"{duration(pairs[0][0] / 1e6)}. Name the zone that sacct ran in, as in --timezone Europe/Berlin."
        )
    return {
        row["id"]: _without_course(row) | {"submitted": job.submitted, "run_id": job.run_id}
        for _, row, job in pairs
    }


def _write(store: Store, rows: list[Row]) -> None:
    if not rows:
        return
    now_us = time.time_ns() // 1000
    # The pipeline's clock may be ahead of this one.
    revised = [row | {"revision": max(now_us, row.get("revision", 0) + 1)} for row in rows]
    with Import(store, f"jobs {time.time_ns()}") as change:
        change.add({"jobs": pl.DataFrame(revised, schema=SCHEMAS["jobs"])})
