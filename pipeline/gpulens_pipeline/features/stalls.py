"""Time stalled on storage, CPU and host memory: the job's own figure, else the node's, else an estimate."""

import polars as pl

from gpulens_core.metrics.model import MIB
from gpulens_core.settings.detectors import Contention, DetectorSettings
from gpulens_pipeline.features.history import History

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


def _node_traffic(direction: str) -> pl.Expr:
    return pl.sum_horizontal(f"host_{store}_{direction}_bytes_per_s" for store in ("disk", "nfs", "lustre"))


def _add_io(history: History, settings: Contention) -> None:
    own_blocked, blocked = pl.col("job_blocked_task_count"), pl.col("host_blocked_task_count")
    slow_disk = _only_if(pl.col("host_disk_latency_s") >= settings.disk_latency_s, _share_pct(blocked))
    # Waits on a network filesystem may not show as pressure. Rate times latency is the requests in flight.
    remote = {
        name: _only_if(
            pl.col(f"host_{name}_latency_s") >= settings.filesystem_latency_s,
            _share_pct(
                pl.max_horizontal(
                    pl.coalesce(own_blocked, blocked),
                    pl.col(f"host_{name}_ops_per_s") * pl.col(f"host_{name}_latency_s"),
                )
            ),
        )
        for name in ("nfs", "lustre")
    }
    own = pl.max_horizontal("job_io_pressure_pct", _share_pct(own_blocked))
    history.add(
        own_io_stall_pct=own,
        io_stall_pct=pl.max_horizontal(pl.coalesce(own, "host_io_pressure_pct", slow_disk), *remote.values()),
        slow_storage=pl.when(remote["lustre"] > 0)
        .then(pl.lit("Lustre"))
        .when(remote["nfs"] > 0)
        .then(pl.lit("NFS"))
        .when(slow_disk > 0)
        .then(pl.lit("local disk")),
        node_traffic_bytes_per_s=_node_traffic("read") + _node_traffic("write"),
    )
    written = pl.coalesce("job_io_write_bytes_per_s", _node_traffic("write"))
    read = pl.coalesce("job_io_read_bytes_per_s", _node_traffic("read"))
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
