"""Time stalled on storage, CPU and host memory: the job's own figure, else the node's, else an estimate."""

import polars as pl

from gpulens_core.metrics.model import MIB
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_core.settings.waiting import Contention
from gpulens_pipeline.features.history import History, faded_mean
from gpulens_pipeline.features.shared import FILESYSTEMS, add_filesystems, is_slow

CHECKPOINT_BYTES_PER_S = 20 * MIB
THRASHING_FAULTS_PER_S = 500


def add_stalls(history: History, settings: DetectorSettings) -> None:
    _add_io(history, settings.contention)
    _add_cpu(history)
    _add_memory(history, settings)


def _share_pct(tasks: pl.Expr) -> pl.Expr:
    """A mean count of waiting tasks as a share of time: one task or more is all of it."""
    return tasks.clip(0, 1) * 100


def _only_if(condition: pl.Expr, value: pl.Expr) -> pl.Expr:
    """`value` or 0, and unknown where the condition is."""
    return pl.when(condition).then(value).when(~condition).then(0.0)


def _traffic(direction: str, *stores: str) -> pl.Expr:
    return pl.sum_horizontal(f"host_{store}_{direction}_bytes_per_s" for store in stores)


def _add_io(history: History, settings: Contention) -> None:
    # A healthy loader with many workers always has one blocked, so they count only on slow storage.
    ranks = pl.len().over("moment", "run_id")
    if history.has("job_blocked_task_count", "blocked_tasks"):
        # The count is a snapshot, so it takes several to tell a stall from the odd read.
        count = pl.col("job_blocked_task_count")
        history.scope("snapshots", pl.col("another_run"), longest_step_s=pl.col("moments"))
        faded_mean(history, "blocked_tasks", count, pl.col("moments"), 4, "snapshots")
        own_blocked = _share_pct(
            pl.when(count.is_not_null()).then(pl.min_horizontal(count, "blocked_tasks")) / ranks
        )
    else:
        own_blocked = pl.lit(None, pl.Float64)
    blocked = pl.coalesce(own_blocked, _share_pct(pl.col("host_blocked_task_count")))
    slow_disk = is_slow(history, "disk", settings.disk_latency_s)
    add_filesystems(history, settings)
    slow = {name: pl.col(f"{name}_slow") for name in FILESYSTEMS}
    # Rate times latency is the requests in flight, of which read-ahead makes several for each reader.
    in_flight = {
        name: pl.col(f"host_{name}_ops_per_s") * pl.col(f"host_{name}_latency_s") for name in FILESYSTEMS
    }
    node = pl.col("host_io_pressure_pct")
    local = pl.coalesce(
        "job_io_pressure_pct",
        pl.when(node.is_not_null()).then(pl.min_horizontal(node, own_blocked)),
        _only_if(slow_disk, blocked),
    )
    # Waits on a network filesystem may not show as pressure.
    remote = [
        _only_if(slow[name], pl.max_horizontal(blocked, _share_pct(in_flight[name] / (8 * ranks))))
        for name in FILESYSTEMS
    ]
    history.add(
        io_stall_pct=pl.max_horizontal(local, *remote),
        own_io_stall_pct=pl.max_horizontal(
            "job_io_pressure_pct", _only_if(pl.any_horizontal(slow_disk, *slow.values()), own_blocked)
        ),
        slow_storage=pl.when(slow["lustre"])
        .then(pl.lit("Lustre"))
        .when(slow["nfs"])
        .then(pl.lit("NFS"))
        .when(slow_disk)
        .then(pl.lit("local disk")),
        node_traffic_bytes_per_s=_traffic("read", "disk", *FILESYSTEMS)
        + _traffic("write", "disk", *FILESYSTEMS),
    )
    # A cgroup counts block devices only, so what goes to a network filesystem may be this job's too.
    read, written = (
        pl.coalesce(f"job_io_{way}_bytes_per_s", _traffic(way, "disk")) + _traffic(way, *FILESYSTEMS)
        for way in ("read", "write")
    )
    history.add(writing=(written >= CHECKPOINT_BYTES_PER_S) & (written > read))


def _add_cpu(history: History) -> None:
    running, cpus = pl.col("host_running_task_count"), pl.col("host_cpu_count")
    queued = _only_if(pl.col("host_cpu_busy_pct") >= 90, ((1 - cpus / running.clip(1)) * 100).clip(0, 100))
    history.add(own_cpu_stall_pct=pl.max_horizontal("job_cpu_pressure_pct", "job_cpu_throttled_pct"))
    others = pl.coalesce("job_cpu_pressure_pct", "host_cpu_pressure_pct", queued)
    history.add(cpu_stall_pct=pl.max_horizontal(others, "job_cpu_throttled_pct"))


def _add_memory(history: History, settings: DetectorSettings) -> None:
    # Page cache is left out of both: it is given back on demand.
    history.add(
        node_memory_pct=(1 - pl.col("host_memory_available_bytes") / pl.col("host_memory_total_bytes")) * 100,
        job_memory_pct=pl.col("job_memory_unreclaimable_bytes") / pl.col("job_memory_limit_bytes") * 100,
    )
    # Memory-mapped data sets fault all the time, so faults count only where memory is short.
    nearly_full = settings.host_memory.full_pct - 5
    thrashing = [
        _only_if(pl.col(fullness) >= nearly_full, _share_pct(pl.col(faults) / THRASHING_FAULTS_PER_S))
        for fullness, faults in (
            ("job_memory_pct", "job_major_faults_per_s"),
            ("node_memory_pct", "host_major_faults_per_s"),
        )
    ]
    # The node's pressure includes a neighbour that thrashes within its own limit, which harms no one else.
    node = pl.when(pl.col("run_id").is_null() | (pl.col("node_memory_pct") >= nearly_full)).then(
        "host_memory_pressure_pct"
    )
    history.add(
        memory_stall_pct=pl.coalesce(
            "job_memory_pressure_pct", node, pl.max_horizontal(thrashing), "host_memory_pressure_pct"
        )
    )
