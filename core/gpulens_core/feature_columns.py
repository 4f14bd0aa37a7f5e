"""The measured columns of `features`, with their meanings."""

from gpulens_core.metrics.cgroup import CGROUP_METRICS
from gpulens_core.metrics.gpu import GPU_METRICS
from gpulens_core.metrics.host import HOST_METRICS

# A mask has no mean, and the energy counter becomes the energy of the window.
WINDOWED_GPU_METRICS = tuple(
    metric
    for metric in GPU_METRICS
    if metric.name not in ("clock_reasons", "clock_reasons_known", "energy_j")
)

DERIVED = {
    "sampled_s": "The time that the window's samples stand for: weigh rows by it",
    "sampled_pct": "How much of the window was sampled",
    "energy_used_j": "Mean power times `sampled_s`",
    "temperature_max_c": "Highest core temperature",
    "power_max_w": "Highest power",
    "memory_used_pct": "Highest memory in use, against what can be allocated",
    "loaded_clock_mhz": "Mean SM clock while under load",
    "cool_clock_mhz": "This GPU's own clock under load when it was last cool and not slowed",
    "clock_loss_pct": "`loaded_clock_mhz` below `cool_clock_mhz`",
    "power_drop_pct": "Power under load, below the most that this load has sustained",
    "throttled_thermal_pct": "Share of samples flagged for heat, by software or hardware",
    "throttled_hw_thermal_pct": "Share of samples flagged for heat by hardware",
    "throttled_power_cap_pct": "Share of samples flagged for the ordinary power cap",
    "throttled_power_brake_pct": "Share of samples flagged for the external power brake",
    "throttled_hw_slowdown_pct": "Share of samples flagged for a hardware slowdown",
    "throttled_clock_setting_pct": "Share of samples held down by a clock setting",
    "memory_growth_bytes_per_s": "Steady growth of the run's peak memory, start-up aside",
    "memory_exhaustion_s": "Time until memory is full at that rate; null if it is not growing",
    "wait_pct": "Share of time with no kernel running",
    "usual_wait_pct": "This run's `wait_pct` while nothing on the host stalled",
    "slack_pct": "Work below this run's usual, by SM activity or else by power; negative above it",
    "spin_pct": "The part of `slack_pct` that the GPU spent busy, as one does that waits for its peers",
    "burst_count": "Times that the GPU went from waiting to working",
    "io_stall_pct": "Time stalled on storage: the job's own figure, else the node's, else an estimate",
    "cpu_stall_pct": "Time waiting for a CPU, likewise",
    "memory_stall_pct": "Time stalled on host memory, likewise",
    "wait_io_correlation": "How `wait_pct` has moved with `io_stall_pct` in the last minutes, -1 to 1",
    "wait_cpu_correlation": "The same for `cpu_stall_pct`",
    "wait_memory_correlation": "The same for `memory_stall_pct`",
    "peer_utilization_gap_pct": "Points above the median of the run's GPUs of this model on this node",
    "peer_temperature_gap_c": "Degrees above that median",
    "peer_clock_gap_mhz": "Loaded clock above that median",
    "peer_power_gap_w": "Power above that median",
}


def _summary(kind: type) -> str:
    return "mean" if kind is float else "highest"


FEATURE_DOCS = (
    {m.name: f"{m.doc} ({_summary(m.type)})" for m in WINDOWED_GPU_METRICS}
    | DERIVED
    | {f"host_{m.name}": f"{m.doc} (mean)" for m in HOST_METRICS}
    | {f"job_{m.name}": f"{m.doc} (mean)" for m in CGROUP_METRICS}
)
