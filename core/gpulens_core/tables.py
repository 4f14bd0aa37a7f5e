"""The tables of the store. Columns are only ever added."""

from collections.abc import Iterable

import polars as pl

from gpulens_core.feature_columns import FEATURE_DOCS, WINDOWED_GPU_METRICS
from gpulens_core.hourly import HOURLY, HOURLY_COLUMNS
from gpulens_core.metrics import METRICS
from gpulens_core.metrics.model import Metric

TIME = pl.Datetime("us", "UTC")
_TEXT = pl.String()

GPU_LABELS = ("gpu", "gpu_uuid", "gpu_model", "pci_bus_id", "parent_uuid")
OWNER_LABELS = ("job", "run_id", "user", "namespace")
LABELS = {
    "gpu_samples": (*GPU_LABELS, *OWNER_LABELS, "other_jobs", "command"),
    "host_samples": (),
    "cgroup_samples": ("cgroup", *OWNER_LABELS),
    "events": ("gpu", "gpu_uuid", "pci_bus_id", "cgroup", *OWNER_LABELS),
}

Columns = dict[str, pl.DataType]


def _labels(names: Iterable[str]) -> Columns:
    return {name: pl.Int32() if name == "gpu" else _TEXT for name in names}


def _where(table: str) -> Columns:
    return {"ts": TIME, **_labels(("cluster", "node", *LABELS[table])), "simulated": pl.Boolean()}


def _values(metrics: Iterable[Metric]) -> Columns:
    return {metric.name: pl.Int64() if metric.type is int else pl.Float64() for metric in metrics}


_SAMPLES = {
    table: _where(table) | _values(metrics) | {"late": pl.Boolean(), "invalid": _TEXT}
    for table, metrics in METRICS.items()
}
_EVENTS = _where("events") | {"kind": _TEXT, "source": _TEXT, "code": pl.Int64(), "detail": _TEXT}
_FEATURES = _where("gpu_samples") | dict.fromkeys(FEATURE_DOCS, pl.Float64()) | _values(WINDOWED_GPU_METRICS)
_FINDINGS: Columns = {
    **_labels(("id", "kind", "severity", "cluster", "node", "gpu", "gpu_uuid", "job", "run_id", "user")),
    "start": TIME,
    "end": TIME,
    "summary": _TEXT,
    "evidence": _TEXT,  # a JSON object
    "lost_gpu_seconds": pl.Float64(),
    "action": _TEXT,
    "nodes": pl.List(_TEXT),
    "gpus": pl.List(pl.Int32()),
    "gpu_uuids": pl.List(_TEXT),
    "jobs": pl.List(_TEXT),
    "simulated": pl.Boolean(),
    "imported": pl.Boolean(),  # from a log, not from a live node
    "revision": pl.Int64(),  # when it was written, in microseconds; the greatest is the latest
    "detected": TIME,  # when, in the data, the evidence sufficed
    "runbook": _TEXT,
}
_JOBS: Columns = {
    **_labels(("id", "cluster", *OWNER_LABELS)),
    "start": TIME,
    "end": TIME,
    "nodes": pl.List(_TEXT),
    "gpus": pl.Int64(),
    "gpu_time_s": pl.Float64(),
    "utilization_pct": pl.Float64(),
    "gpu_memory_peak_bytes": pl.Int64(),
    "energy_j": pl.Float64(),
    "simulated": pl.Boolean(),
    "imported": pl.Boolean(),
    "revision": pl.Int64(),
    # The scheduler's word.
    **_labels(("scheduler", "job_id", "account", "partition", "state", "reason")),
    "submitted": TIME,
    "wait_s": pl.Float64(),
    "run_s": pl.Float64(),
    "time_limit_s": pl.Float64(),
    "node_count": pl.Int64(),
    "cpus": pl.Float64(),
    "memory_requested_bytes": pl.Int64(),
    "container": pl.Boolean(),
    # The profile.
    "gpu_model": _TEXT,
    "gpu_allocated_s": pl.Float64(),
    "gpus_used": pl.Int64(),
    "sm_active_pct": pl.Float64(),
    "sm_active_peak_pct": pl.Float64(),
    "gpu_memory_total_bytes": pl.Int64(),
    "power_peak_w": pl.Float64(),
    "power_limit_w": pl.Float64(),
    "power_capped_pct": pl.Float64(),
    "cpu_used_cores": pl.Float64(),
    "host_memory_peak_bytes": pl.Int64(),
    "io_read_bytes": pl.Int64(),
    "io_write_bytes": pl.Int64(),
    "bottleneck": _TEXT,
    "findings": pl.List(_TEXT),
    "lost_gpu_seconds": pl.Float64(),
}
_NODES: Columns = {
    **_where("host_samples"),
    "schedulable": pl.Boolean(),
    "reason": _TEXT,
    "partitions": pl.List(_TEXT),
    "gpu_model": _TEXT,
    **dict.fromkeys(("gpus", "gpus_allocated", "memory_bytes", "memory_allocated_bytes"), pl.Int64()),
    **dict.fromkeys(("cpus", "cpus_allocated"), pl.Float64()),
}
_TOPOLOGY: Columns = {
    **_where("host_samples"),
    **_labels(("gpu", "gpu_uuid", "pci_bus_id")),
    "numa_node": pl.Int32(),
    "local_cpus": _TEXT,
    "pcie_path": pl.List(_TEXT),
    "nvlink_peers": pl.List(_TEXT),
}

SCHEMAS = {
    table: pl.Schema(columns)
    for table, columns in (
        _SAMPLES
        | {"events": _EVENTS, "features": _FEATURES, "findings": _FINDINGS, "jobs": _JOBS}
        | {"nodes": _NODES, "topology": _TOPOLOGY, HOURLY: HOURLY_COLUMNS}
    ).items()
}
# These hold revisions of an `id`, and are filed under the date of their `start` (a queued job's `submitted`).
REVISED_TABLES = ("findings", "jobs")


def conform(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """The frame with exactly the schema's columns; those that it lacks are null."""
    present = frame.schema
    return frame.with_columns(
        pl.col(name).cast(dtype) if name in present else pl.repeat(None, pl.len(), dtype=dtype).alias(name)
        for name, dtype in schema.items()
        if present.get(name) != dtype
    ).select(schema.names())
