"""The metrics of one job on one node, from its cgroup or, where it has none of its own, its processes."""

from gpulens_core.metrics.model import BYTE_RATE, BYTES, COUNT, PERCENT, RATE, Metric

CORES = (0.0, 100_000.0)

CGROUP_METRICS = (
    Metric(201, "cpu_used_cores", float, CORES, "CPU in use"),
    Metric(202, "cpu_limit_cores", float, CORES, "The lesser of its CPU quota and its CPU set"),
    Metric(203, "cpu_throttled_pct", float, PERCENT, "Share of quota periods that were cut short"),
    Metric(204, "cpu_pressure_pct", float, PERCENT, "Share of time some task waited for a CPU"),
    Metric(205, "memory_working_set_bytes", int, BYTES, "Memory charged, less inactive page cache"),
    Metric(206, "memory_unreclaimable_bytes", int, BYTES, "Anonymous and shared memory: no page cache"),
    Metric(207, "memory_limit_bytes", int, (1, BYTES[1]), "The tightest memory limit on it; null if none"),
    Metric(208, "memory_pressure_pct", float, PERCENT, "Share of time some task stalled on memory"),
    Metric(209, "major_faults_per_s", float, RATE, "Page faults that needed I/O"),
    Metric(210, "oom_kill_count", int, COUNT, "OOM kills since the cgroup was made"),
    Metric(211, "io_read_bytes_per_s", float, BYTE_RATE, "Read from storage"),
    Metric(212, "io_write_bytes_per_s", float, BYTE_RATE, "Written to storage"),
    Metric(213, "io_pressure_pct", float, PERCENT, "Share of time some task stalled on I/O"),
    Metric(214, "blocked_task_count", int, COUNT, "Tasks in uninterruptible sleep"),
)
