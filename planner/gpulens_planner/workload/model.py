"""The one form that every trace is read into."""

from dataclasses import dataclass, field, replace
from datetime import datetime

import polars as pl

from gpulens_core.errors import UserError

# Amounts are totals over a job's nodes. Null is unknown.
JOB = pl.Schema(
    {
        "id": pl.String(),
        "submit_s": pl.Float64(),  # since the workload's origin; never null
        "run_s": pl.Float64(),  # never null
        "wait_s": pl.Float64(),  # as it really waited
        "time_limit_s": pl.Float64(),
        "node_count": pl.Int64(),
        "cpus": pl.Float64(),
        "memory_bytes": pl.Float64(),
        "gpus": pl.Int64(),
        "gpu_share": pl.Float64(),  # of each of them, up to 1
        "gpu_models": pl.List(pl.String()),  # any of these
        "cluster": pl.String(),
        "partition": pl.String(),
        "user": pl.String(),
        "group": pl.String(),  # its account or namespace
        "name": pl.String(),  # which the runs of a recurring job share
        # What it turned out to use, which a policy may know only once it has been seen.
        "cpus_used": pl.Float64(),
        "memory_used_bytes": pl.Float64(),
        "gpus_used": pl.Int64(),
        "utilization_pct": pl.Float64(),
        "gpu_memory_used_pct": pl.Float64(),
        "unfinished": pl.Boolean(),  # `run_s` is its time so far; no CSV has this
    }
)
# A row for each kind of node. A trace that gives only a count of processors is one large node.
NODES = pl.Schema(
    {
        "cluster": pl.String(),
        "count": pl.Int64(),
        "cpus": pl.Float64(),
        "memory_bytes": pl.Float64(),
        "gpus": pl.Int64(),
        "gpu_model": pl.String(),
    }
)


@dataclass(frozen=True)
class Workload:
    jobs: pl.DataFrame  # JOB, in order of submission
    nodes: pl.DataFrame = field(default_factory=NODES.to_frame)  # empty if the source does not say
    origin: datetime | None = None  # in the site's time zone; None if the source has no calendar
    notes: tuple[str, ...] = ()  # what was left out or assumed, and why
    # JOB, with a `run_s` of 0: those that were cancelled in the queue, or still wait.
    unstarted: pl.DataFrame = field(default_factory=JOB.to_frame)

    def clusters(self) -> list[str]:
        """Those in which a job ran."""
        return self.jobs["cluster"].drop_nulls().unique().sort().to_list()

    def of_cluster(self, name: str) -> "Workload":
        if name not in (known := self.clusters()):
            raise UserError(f"No job ran in a cluster {name!r}. The jobs name {', '.join(known) or 'none'}.")
        jobs, nodes, unstarted = (
            rows.filter(cluster=name) for rows in (self.jobs, self.nodes, self.unstarted)
        )
        notes = tuple("Over all clusters: " * (len(known) > 1) + note for note in self.notes)
        return replace(self, jobs=jobs, nodes=nodes, notes=notes, unstarted=unstarted)
