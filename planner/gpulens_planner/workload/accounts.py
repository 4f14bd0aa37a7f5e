"""A store's `jobs` and `nodes`, and sacct's output, which is read as `jobs import` reads it."""

from collections.abc import Iterable, Sequence
from datetime import UTC, timedelta, tzinfo

import polars as pl

from gpulens_core.findings import counted
from gpulens_core.job_rows import accounted_cores, durations, said_columns
from gpulens_core.scheduling import UNFINISHED
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.read import day_of, read, reading, scan_files
from gpulens_core.tables import SCHEMAS
from gpulens_planner.workload.cleaning import assemble, from_epoch, kinds_of_node
from gpulens_planner.workload.model import NODES, Workload
from gpulens_producers.slurm.sacct_records import Accounts, Record

_NODE_HOLDS = timedelta(minutes=30)  # a row of `nodes`


def read_store(store: Store, zone: tzinfo | None = None) -> Workload:
    return _from_jobs(read(store, "jobs").sort("id"), _latest_nodes(store), zone or UTC, [])


def from_sacct(files: Sequence[Accounts], zone: tzinfo | None) -> Workload:
    """Exports of adjoining periods both list the jobs that ran across the boundary."""
    rows = pl.DataFrame([_row(record) for file in files for record in file.records], schema=SCHEMAS["jobs"])
    rows = rows.sort("run_s", maintain_order=True).unique(["cluster", "run_id"], keep="last")
    notes = []
    if rows["start"].count() and not rows["gpus"].sum():
        notes.append(
            "No job has GPUs. That takes the field AllocTRES, and gres/gpu in AccountingStorageTRES."
        )
    if rejected := [reason for file in files for reason in file.rejected]:
        notes.append(f"Left out {counted(len(rejected), 'row')} that cannot be read, as at {rejected[0]}.")
    if zone is None and any(file.has_local_times for file in files):
        notes.append("Its times name no zone, and were taken as UTC.")
    return _from_jobs(rows.sort("cluster", "run_id"), NODES.to_frame(), zone or UTC, notes)


def _row(record: Record) -> dict[str, object]:
    row = said_columns(record.job) | {"cluster": record.cluster}
    row |= durations(row, record.job.end)
    if "start" in row and record.elapsed_s is not None:
        row["run_s"] = float(record.elapsed_s)
    run_s = row.get("run_s")
    return row | {"cpu_used_cores": accounted_cores(record.job, run_s if isinstance(run_s, float) else None)}


def _latest_nodes(store: Store) -> pl.DataFrame:
    """As the poller last saw them, those that were down included."""
    with reading(store):
        files = store.files("nodes")
        days = sorted({day for file in files if (day := day_of(file))})[-2:]
        rows = scan_files(whole([file for file in files if day_of(file) in (None, *days)]), "nodes")
        rows = rows.filter(pl.col("ts") >= pl.col("ts").max().over("cluster") - _NODE_HOLDS)
        return kinds_of_node(rows.sort("ts").unique(["cluster", "node"], keep="last").collect())


def _from_jobs(jobs: pl.DataFrame, nodes: pl.DataFrame, zone: tzinfo, notes: Iterable[str]) -> Workload:
    model, started = pl.col("gpu_model"), pl.col("start").is_not_null()
    node_count = pl.coalesce("node_count", pl.col("nodes").list.len().replace(0, None))
    # The driver's name for a GPU is not the scheduler's, and would fit no node.
    is_known = model.is_in(nodes["gpu_model"].drop_nulls().to_list()) if nodes.height else model.is_not_null()
    rows = jobs.with_columns(
        id=pl.coalesce("job_id", "run_id"),
        submit_s=pl.coalesce("submitted", "start").dt.epoch("us") / 1e6,
        run_s=pl.when(started).then(pl.col("run_s").fill_null(0)),
        node_count=node_count,
        memory_bytes="memory_requested_bytes",
        gpu_models=pl.when(is_known).then(pl.concat_list(model)),
        group=pl.coalesce("account", "namespace"),
        name="job",
        unfinished=started & pl.col("state").is_in(UNFINISHED),
        cpus_used="cpu_used_cores",
        memory_used_bytes=pl.col("host_memory_peak_bytes").cast(pl.Float64) * node_count.fill_null(1),
        gpu_memory_used_pct=100
        * pl.col("gpu_memory_peak_bytes")
        / pl.col("gpu_memory_total_bytes").replace(0, None),
    ).drop_nulls("submit_s")
    if running := rows.filter("unfinished").height:
        notes = [*notes, f"Took the run time so far for {counted(running, 'job')} that had not ended."]
    if simulated := rows.filter("simulated").height:
        share = "All these jobs are" if simulated == rows.height else f"{simulated:,} of these jobs are"
        notes = [f"{share} simulated.", *notes]
    rows, origin = from_epoch(rows, zone)
    return assemble(rows, nodes, origin, notes)
