"""What static rules can look at: each is the PromQL expression of one series, before its threshold."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from gpulens_core.metrics.clock_reasons import ClockReason
from gpulens_core.records import EventKind

Source = Literal["gpu_samples", "host_samples", "cgroup_samples", "up", "events"]

LONGEST_RANGE_S = 600
# Exporters give these as counters, so a scrape sees their mean since the one before, not one reading.
COUNTERS = {
    "cpu_busy_pct", "cpu_iowait_pct", "cpu_pressure_pct", "cpu_throttled_pct", "disk_latency_s",
    "disk_queue_length", "ib_errors_per_s", "ib_wait_ticks_per_s", "io_pressure_full_pct", "lustre_latency_s",
    "major_faults_per_s", "network_drops_per_s", "nfs_latency_s", "tcp_retransmits_per_s",
}  # fmt: skip


@dataclass(frozen=True)
class Signal:
    source: Source
    value: pl.Expr  # over rows in order of `series` and `t`; for events, whether one counts
    kinds: tuple[str, ...]  # all that an alert on it could be taken to mean
    thresholds: tuple[float, ...] = ()  # that tuning tries
    below: bool = False  # whether low values are the bad ones
    lasts_s: float = 0  # how long an event keeps it set

    @property
    def pages(self) -> bool:
        """Rules about efficiency only notify, so that they cost no false page."""
        return self.kinds[0] in _PAGING


def _mean(value: str | pl.Expr, seconds: int) -> pl.Expr:
    """avg_over_time, or rate of a counter."""
    column = pl.col(value) if isinstance(value, str) else value
    return column.cast(pl.Float64).rolling_mean_by("t", f"{seconds}i").over("series")


def _rise(column: pl.Expr, seconds: int) -> pl.Expr:
    """How far a value is above its lowest of late: increase, for a counter."""
    return column - column.rolling_min_by("t", f"{seconds}i").over("series")


def _flagged(mask: int) -> pl.Expr:
    return (pl.col("clock_reasons").cast(pl.Int64) & int(mask) > 0).cast(pl.Float64)


def _in_job(value: pl.Expr) -> pl.Expr:
    return pl.when(pl.col("job").is_not_null()).then(value)


def _while_busy(column: str) -> pl.Expr:
    return pl.when(_mean("utilization_pct", 60) > 90).then(_mean(column, 60))


def _from_peers(column: str) -> pl.Expr:
    """How far a GPU's one-minute mean is from the median of its job's, in percent."""
    value = _in_job(_mean(column, 60))
    peers = value.median().over("job", "t")
    return pl.when(peers > 0).then(100 * (value - peers).abs() / peers)


def _seconds_left(used: str, limit: str) -> pl.Expr:
    """As predict_linear tells it: the means over five and ten minutes lie 150 s apart."""
    slope = (_mean(used, 300) - _mean(used, 600)) / 150
    return pl.when(slope > 0).then((pl.col(limit) - pl.col(used)) / slope)


def _percent(part: str, whole: str) -> pl.Expr:
    return 100 * pl.col(part) / pl.col(whole)


def _xid(*codes: int) -> pl.Expr:
    return (pl.col("kind") == EventKind.XID) & (pl.col("code").cast(pl.Int64).is_in(codes) if codes else True)


_PAGING = (
    "thermal_throttling", "clock_slowdown", "gpu_memory_pressure", "host_memory_pressure", "hardware_fault",
    "hang",
)  # fmt: skip
_HEAT = ("thermal_throttling", "hardware_fault")
_THROTTLE = ("thermal_throttling", "clock_slowdown")
_SLOW = ("clock_slowdown", "thermal_throttling", "straggler")
_IDLE = ("idle_allocation", "gpu_starvation", "hang")
_XID = ("hardware_fault", "application_fault")
_GPU_MEMORY, _HOST_MEMORY = ("gpu_memory_pressure",), ("host_memory_pressure",)
_IO, _CPU, _NETWORK = ("io_contention",), ("cpu_contention",), ("network_contention",)
_HARDWARE, _STRAGGLER, _HANG = ("hardware_fault",), ("straggler",), ("hang",)

_THERMAL = ClockReason.SW_THERMAL_SLOWDOWN | ClockReason.HW_THERMAL_SLOWDOWN
_BRAKES = ClockReason.HW_THERMAL_SLOWDOWN | ClockReason.HW_POWER_BRAKE_SLOWDOWN
_VIOLATIONS = _THERMAL | _BRAKES | ClockReason.SW_POWER_CAP
_SHARES, _STALLS = (0.01, 0.2, 0.6), (5, 10, 20, 30, 45, 60, 75)
_LATENCIES_S, _LEFT_S = (0.005, 0.01, 0.02, 0.035, 0.05, 0.08), (300, 600, 1200, 3600)
_APART = (3, 6, 10, 15, 25, 40)
_GPU: Source = "gpu_samples"
_HOST: Source = "host_samples"
_JOB: Source = "cgroup_samples"
_FOR_EVER_S = 1e9

# fmt: off
SIGNALS = {
    # What the published rules look at.
    "temperature_c": Signal(_GPU, pl.col("temperature_c"), _HEAT, (76, 78, 80, 82, 84, 86)),
    "over_device_limit_c": Signal(_GPU, pl.coalesce(pl.col("temperature_c") - pl.col("temperature_limit_c"),
                                                    -pl.col("thermal_margin_c")), _HEAT),
    "any_throttle_flag": Signal(_GPU, _flagged(0xFC), _THROTTLE),
    "hardware_thermal_or_brake_flag": Signal(_GPU, _flagged(_BRAKES), _THROTTLE),
    "software_thermal_flag": Signal(_GPU, _flagged(ClockReason.SW_THERMAL_SLOWDOWN), _THROTTLE),
    "hardware_slowdown_share_10m": Signal(_GPU, _mean(_flagged(ClockReason.HW_SLOWDOWN), 600), _THROTTLE),
    "violation_share_5m": Signal(_GPU, _mean(_flagged(_VIOLATIONS), 300), _THROTTLE),
    "gpu_memory_pct": Signal(_GPU, _percent("memory_used_bytes", "memory_total_bytes"), _GPU_MEMORY,
                             (90, 93, 95, 96, 97, 98)),
    "host_memory_available_pct": Signal(_HOST, _percent("memory_available_bytes", "memory_total_bytes"),
                                        _HOST_MEMORY, (10, 20, 30, 40, 50, 65), below=True),
    "oom_kill": Signal("events", pl.col("kind") == EventKind.OOM_KILL, _HOST_MEMORY, (0,), lasts_s=1800),
    "major_faults_per_s_5m": Signal(_HOST, _mean("major_faults_per_s", 300), _HOST_MEMORY, (100, 500, 1000)),
    "working_set_pct": Signal(_JOB, _percent("memory_working_set_bytes", "memory_limit_bytes"), _HOST_MEMORY,
                              (70, 75, 80, 90, 95)),
    "utilization_pct": Signal(_GPU, pl.col("utilization_pct"), _IDLE, below=True),
    "allocated_utilization_pct": Signal(_GPU, _in_job(pl.col("utilization_pct")), _IDLE, (0.5, 10),
                                        below=True),
    "xid_gauge": Signal("events", _xid(), _XID, (0,), lasts_s=_FOR_EVER_S),
    "listed_xid": Signal("events", _xid(48, 62, 64, 74, 79, 94, 95, 119, 120), _XID, (0,), lasts_s=600),
    "iowait_pct_5m": Signal(_HOST, _mean("cpu_iowait_pct", 300), _IO, (2, 5, 10, 20, 30)),
    "disk_queue_5m": Signal(_HOST, _mean("disk_queue_length", 300), _IO, (5, 10, 30, 100)),
    "io_pressure_full_pct_1m": Signal(_HOST, _mean("io_pressure_full_pct", 60), _IO, _STALLS),
    "cpu_busy_pct_5m": Signal(_HOST, _mean("cpu_busy_pct", 300), _CPU, (60, 80, 90)),
    "load_per_core": Signal(_HOST, _mean(pl.col("running_task_count") / pl.col("cpu_count"), 60), _CPU,
                            (1, 2, 3)),
    "cpu_throttled_pct_1m": Signal(_JOB, _mean("cpu_throttled_pct", 60), _CPU, _STALLS),
    "down": Signal("up", pl.col("down"), ("telemetry_gap",), (0,)),
    # Peer outliers.
    "activity_from_peers_pct": Signal(_GPU, _from_peers("sm_active_pct"), _STRAGGLER, _APART),
    "utilization_from_peers_pct": Signal(_GPU, _from_peers("utilization_pct"), _STRAGGLER, _APART),
    "power_from_peers_pct": Signal(_GPU, _from_peers("power_w"), _STRAGGLER, _APART),
    "clock_from_peers_pct": Signal(_GPU, _from_peers("sm_clock_mhz"), _STRAGGLER, _APART),
    # What a site could add for the kinds that no published rule covers, or covers badly.
    "recent_xid": Signal("events", _xid(), _XID, (0,), lasts_s=600),
    "temperature_c_1m": Signal(_GPU, _mean("temperature_c", 60), _HEAT, (76, 78, 80, 82, 84, 86)),
    "thermal_flag_share_1m": Signal(_GPU, _mean(_flagged(_THERMAL), 60), _THROTTLE, _SHARES),
    "slowdown_flag_share_1m": Signal(_GPU, _mean(_flagged(_BRAKES | ClockReason.HW_SLOWDOWN), 60),
                                     _THROTTLE[::-1], _SHARES),
    "busy_clock_mhz_1m": Signal(_GPU, _while_busy("sm_clock_mhz"), _SLOW, (1000, 1200, 1400, 1600, 1700),
                                below=True),
    "gpu_memory_left_s": Signal(_GPU, _seconds_left("memory_used_bytes", "memory_total_bytes"), _GPU_MEMORY,
                                _LEFT_S, below=True),
    "job_memory_left_s": Signal(_JOB, _seconds_left("memory_unreclaimable_bytes", "memory_limit_bytes"),
                                _HOST_MEMORY, _LEFT_S, below=True),
    "job_memory_pct": Signal(_JOB, _percent("memory_unreclaimable_bytes", "memory_limit_bytes"), _HOST_MEMORY,
                             (40, 60, 80, 90)),
    "allocated_utilization_pct_5m": Signal(_GPU, _in_job(_mean("utilization_pct", 300)), _IDLE,
                                           (1, 5, 15, 25, 35, 45), below=True),
    "busy_activity_pct_1m": Signal(_GPU, _while_busy("sm_active_pct"), _HANG, (5, 10, 15, 25), below=True),
    "busy_memory_activity_pct_1m": Signal(_GPU, _while_busy("memory_busy_pct"), _HANG, (1, 3, 8), below=True),
    "busy_power_w_1m": Signal(_GPU, _while_busy("power_w"), _HANG, (150, 175, 200, 250), below=True),
    "busy_tenants_1m": Signal(_GPU, _mean("busy_tenant_count", 60), ("gpu_contention",), (1.2, 1.8)),
    "disk_latency_s_1m": Signal(_HOST, _mean("disk_latency_s", 60), _IO, _LATENCIES_S),
    "nfs_latency_s_1m": Signal(_HOST, _mean("nfs_latency_s", 60), _IO, _LATENCIES_S),
    "lustre_latency_s_1m": Signal(_HOST, _mean("lustre_latency_s", 60), _IO, _LATENCIES_S),
    "cpu_pressure_pct_1m": Signal(_HOST, _mean("cpu_pressure_pct", 60), _CPU, _STALLS),
    "ib_wait_ticks_per_s_1m": Signal(_HOST, _mean("ib_wait_ticks_per_s", 60), _NETWORK,
                                     (1e8, 2e8, 4e8, 6e8, 1e9, 1.4e9)),
    "ib_errors_per_s_1m": Signal(_HOST, _mean("ib_errors_per_s", 60), _NETWORK, (0.1, 1, 10, 100)),
    "network_drops_per_s_1m": Signal(_HOST, _mean("network_drops_per_s", 60), _NETWORK,
                                     (10, 30, 100, 300, 1000)),
    "tcp_retransmits_per_s_1m": Signal(_HOST, _mean("tcp_retransmits_per_s", 60), _NETWORK,
                                       (10, 30, 100, 300, 1000, 3000)),
    "corrected_errors_10m": Signal(_GPU, _rise(pl.col("ecc_corrected_count"), 600), _HARDWARE,
                                   (2, 10, 100, 1000)),
    "pcie_lanes_lost": Signal(_GPU, pl.col("pcie_lanes_max") - pl.col("pcie_lanes"), _HARDWARE, (0,)),
    "pcie_replays_5m": Signal(_GPU, _rise(pl.col("pcie_replay_count"), 300), ("anomaly", *_HARDWARE),
                              (10, 100, 1000)),
    "busy_memory_clock_mhz_1m": Signal(_GPU, _while_busy("memory_clock_mhz"), ("anomaly", "clock_slowdown"),
                                       (1500, 2000, 2500), below=True),
}
# fmt: on
