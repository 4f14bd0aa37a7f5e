"""A workload's jobs in the form that the engine takes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import polars as pl

from gpulens_core.errors import UserError
from gpulens_planner.replay.amounts import MOST_RESOURCES, pack, unpack
from gpulens_planner.replay.capacity import MOST, Capacities, models_among
from gpulens_planner.replay.engine import Entry, Site
from gpulens_planner.replay.learning import enough
from gpulens_planner.replay.policy import Job
from gpulens_planner.replay.what_if import WHOLE, WhatIf

NO_LIMIT_S = 365 * 86_400  # what Slurm's backfilling assumes of a job without one
_UNLIMITED = 2**90
_USED = {"gpus": "gpus_used", "cpus": "cpus_used", "memory_bytes": "memory_used_bytes"}


def _in_replay_units(jobs: pl.DataFrame) -> pl.DataFrame:
    """Amounts become whole numbers. Use is at most the request, and equal to it where it is unknown."""
    each = {name: pl.lit(float(one)) for name, one in WHOLE.items()}
    each["gpus"] *= pl.col("gpu_share").fill_null(1)
    # However idle a job was, it needs a GPU and a CPU to run at all.
    used = {name: pl.col(column).clip(1) for name, column in _USED.items()}
    used["memory_bytes"] = pl.col("memory_used_bytes").replace(0, None)

    def whole(name: str, amount: pl.Expr) -> pl.Expr:
        return (amount * each[name]).fill_null(0).round().clip(0, MOST).cast(pl.Int64)

    return jobs.with_columns(
        *(whole(name, pl.col(name)).alias(name) for name in WHOLE),
        *(
            whole(name, pl.min_horizontal(pl.col(name).fill_null(0), used[name])).alias(column)
            for name, column in _USED.items()
        ),
    )


def resources_of(main: str, all_capacities: Sequence[Capacities]) -> tuple[str, ...]:
    names = {name for capacities in all_capacities for has in capacities.values() for name in has}
    if len(names) > MOST_RESOURCES:
        raise UserError(f"A replay tells apart at most {MOST_RESOURCES - len(WHOLE)} models of GPU.")
    return (main, *sorted(names - {main}))


def site_of(resources: tuple[str, ...], capacities: Capacities, what_if: WhatIf) -> Site:
    packed = (pack(resources, dict.fromkeys(WHOLE, _UNLIMITED) | has) for has in capacities.values())
    return Site(resources, tuple(packed), what_if.route, what_if.cloud.after_s if what_if.cloud else None)


def with_models(jobs: pl.DataFrame, capacities: Capacities) -> pl.DataFrame:
    """A job is tied to a `model` of GPU if just one of its cluster's will do.

    It is `loose` if that leaves it free to take a GPU that it did not ask for.
    """

    @cache
    def tie(cluster: str, wanted: str | None) -> tuple[str, bool]:
        models = [name for name in capacities[cluster] if ":" in name]
        able = models_among(models, wanted.split("|")) if wanted else models
        return (able[0], False) if wanted and len(able) == 1 else ("", len(able) < len(models))

    asked = jobs.select("cluster", pl.when(pl.col("gpus") > 0).then(pl.col("gpu_models").list.join("|")))
    ties = [tie(*row) for row in asked.iter_rows()]
    return jobs.hstack(pl.DataFrame(ties, {"model": pl.String, "loose": pl.Boolean}, orient="row"))


def entries_of(jobs: pl.DataFrame, resources: tuple[str, ...], capacities: Capacities) -> list[Entry]:
    """From jobs `with_models`."""
    jobs = _in_replay_units(jobs)
    homes = {cluster: number for number, cluster in enumerate(capacities)}
    limit_s = pl.col("time_limit_s").fill_null(NO_LIMIT_S)
    run_s = pl.min_horizontal("run_s", limit_s)
    rows = jobs.select("cluster", "model", "submit_s", limit_s, run_s, "user", "name", "group").iter_rows()
    amounts = zip(jobs.select(*_USED).iter_rows(), jobs.select(*_USED.values()).iter_rows(), strict=True)
    entries: list[Entry] = []
    for (cluster, tie, submit, limit, run, *names), both in zip(rows, amounts, strict=True):
        need, used = (pack(resources, dict(zip(_USED, each, strict=True)) | {tie: each[0]}) for each in both)
        entries.append(Entry(Job(len(entries), submit, need, limit, *names), homes[cluster], run, used))
    return entries


def with_hindsight(entry: Entry, resources: tuple[str, ...], what_if: WhatIf) -> Entry:
    """The request that its user would have made, had they known how the job would turn out."""
    job = entry.job
    if what_if.exact_limits:
        job = replace(job, limit_s=entry.run_s)
    if what_if.right_size and entry.used != job.need:
        needed = enough(unpack(resources, entry.used), unpack(resources, job.need))
        job = replace(job, need=pack(resources, needed))
    return entry if job is entry.job else entry._replace(job=job)
