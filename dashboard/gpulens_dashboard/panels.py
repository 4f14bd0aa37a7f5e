"""Which columns of `features` tell the story of each kind of finding, of a node and of a job."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gpulens_core.findings import evidence_of
from gpulens_core.metrics.model import unit_of

# A column's own unit, with the one shown in its place and the factor between them.
_SHOWN_UNITS = {"bytes": ("GiB", 2**-30), "bytes/s": ("MiB/s", 2**-20), "s": ("ms", 1e3), "": ("count", 1.0)}
_HOST_COLUMNS = ("host_", "job_", "io_stall", "cpu_stall", "memory_stall")
_JOB_COLUMNS = ("job_", "remote_")
# What a kind is about, whether or not its evidence has the figure.
_ABOUT = {"host_memory_pressure": "memory_stall_pct", "cpu_contention": "cpu_stall_pct"}


class Panel(NamedTuple):
    """One chart: columns of one unit, each with its label. A limit is drawn only beside a reading."""

    title: str
    readings: Mapping[str, str]
    limits: Mapping[str, str] = {}

    @property
    def labels(self) -> dict[str, str]:
        return {**self.readings, **self.limits}

    @property
    def unit(self) -> tuple[str, float]:
        own = unit_of(next(iter(self.readings)))
        return _SHOWN_UNITS.get(own, (own, 1.0))

    @property
    def of_host(self) -> bool:
        """Whether the GPUs of one node and job all have the same values."""
        return next(iter(self.readings)).startswith(_HOST_COLUMNS)


_ACTIVITY = Panel(
    "GPU activity",
    {"utilization_pct": "Utilization", "sm_active_pct": "SM active", "engine_active_pct": "Engine active"},
)
_BURSTS = Panel("Bursts of work per window", {"burst_count": "Bursts"})
_TEMPERATURE = Panel(
    "Temperature",
    {"temperature_max_c": "Core", "memory_temperature_c": "Memory"},
    {"temperature_limit_c": "Core limit", "memory_temperature_limit_c": "Memory limit"},
)
_CLOCK = Panel("SM clock", {"sm_clock_mhz": "Clock"}, {"sm_clock_max_mhz": "Card's highest"})
_LOADED_CLOCK = Panel(
    "SM clock under load",
    {"loaded_clock_mhz": "Clock"},
    {"cool_clock_mhz": "Own clock when cool", "sm_clock_max_mhz": "Card's highest"},
)
_POWER = Panel("Power", {"power_w": "Mean", "power_max_w": "Peak"}, {"power_limit_w": "Limit"})
_HEAT_FLAGS = Panel(
    "Samples flagged by the driver", {"throttled_thermal_pct": "Heat", "throttled_power_cap_pct": "Power cap"}
)
_SLOWDOWN_FLAGS = Panel(
    "Samples flagged by the driver",
    {
        "throttled_power_brake_pct": "Power brake",
        "throttled_hw_slowdown_pct": "Hardware slowdown",
        "throttled_clock_setting_pct": "Clock setting",
        "throttled_power_cap_pct": "Power cap",
    },
)
_GPU_MEMORY = Panel("GPU memory", {"memory_used_bytes": "In use"}, {"memory_total_bytes": "Installed"})
_JOB_MEMORY = Panel(
    "The job's host memory per node",
    {"job_memory_working_set_bytes": "Working set", "job_memory_unreclaimable_bytes": "Unreclaimable"},
    {"job_memory_limit_bytes": "Limit"},
)
_HOST_MEMORY = Panel(
    "The node's memory",
    {"host_memory_available_bytes": "Available", "host_swap_used_bytes": "Swap in use"},
    {"host_memory_total_bytes": "Installed"},
)
_STALLS = Panel(
    "Time stalled on the host",
    {"io_stall_pct": "Storage", "cpu_stall_pct": "CPU", "memory_stall_pct": "Memory"},
)
_LATENCY = Panel(
    "Storage latency",
    {"host_disk_latency_s": "Disk", "host_nfs_latency_s": "NFS", "host_lustre_latency_s": "Lustre"},
)
_NODE_TRAFFIC = Panel(
    "Storage traffic",
    {
        "host_disk_read_bytes_per_s": "Disk reads",
        "host_disk_write_bytes_per_s": "Disk writes",
        "host_nfs_read_bytes_per_s": "NFS reads",
        "host_lustre_read_bytes_per_s": "Lustre reads",
    },
)
_TRAFFIC = Panel(
    "Storage traffic per node", {"job_io_read_bytes_per_s": "This job's reads", **_NODE_TRAFFIC.readings}
)
_CPU = Panel(
    "CPU",
    {
        "host_cpu_busy_pct": "Node busy",
        "job_cpu_throttled_pct": "Job throttled",
        "host_cpu_steal_pct": "Stolen",
    },
)
_JOB_CPU = Panel("The job's CPU per node", {"job_cpu_used_cores": "In use"}, {"job_cpu_limit_cores": "Limit"})
_TENANTS = Panel(
    "Sharing", {"tenant_count": "Jobs", "busy_tenant_count": "Busy jobs", "process_count": "Processes"}
)
_ERRORS = Panel(
    "Memory errors",
    {"ecc_uncorrected_count": "Uncorrected", "ecc_corrected_count": "Corrected"},
)
_LINKS = Panel(
    "Links",
    {"pcie_lanes": "PCIe lanes", "pcie_generation": "PCIe generation", "nvlink_up_count": "NVLinks up"},
)
_SAMPLED = Panel("Share of each window sampled", {"sampled_pct": "Sampled"})
_SLACK = Panel("Drop in work from the job's usual", {"slack_pct": "Drop"})
_PACE = Panel(_SLACK.title, {"slack_pct": "In all", "spin_pct": "While busy, but waiting for peers"})
_NODE_NETWORK = Panel(
    "Network traffic",
    {
        "host_ib_tx_bytes_per_s": "InfiniBand sent",
        "host_ib_rx_bytes_per_s": "InfiniBand received",
        "host_network_tx_bytes_per_s": "Ethernet sent",
        "host_network_rx_bytes_per_s": "Ethernet received",
    },
)
_NETWORK = _NODE_NETWORK._replace(title="Network traffic per node")
_FABRIC_WAITS = Panel("InfiniBand waits to send", {"host_ib_wait_ticks_per_s": "Ticks"})
_NETWORK_LOSSES = Panel(
    "Network losses",
    {
        "host_tcp_retransmits_per_s": "TCP retransmits",
        "host_network_drops_per_s": "Drops",
        "host_ib_errors_per_s": "InfiniBand errors",
    },
)
_MEMORY_TRAFFIC = Panel(
    "GPU memory traffic", {"memory_busy_pct": "Memory busy", "dram_active_pct": "DRAM active"}
)
_REMAPS = Panel(
    "Remapped memory rows",
    {"remapped_correctable_count": "Corrected errors", "remapped_uncorrectable_count": "Uncorrected"},
)
_FAN = Panel("Fan", {"fan_pct": "Speed"})
_REMOTE = Panel(
    "On another socket than the GPU",
    {"remote_cpu_pct": "The job's CPUs", "remote_memory_pct": "Its memory nodes"},
)
_SCATTER = Panel("Scattered GPUs: 1 across sockets, 2 without NVLink", {"scatter_level": "Level"})
_GPU_TRAFFIC = Panel(
    "GPU traffic",
    {
        "pcie_rx_bytes_per_s": "PCIe received",
        "pcie_tx_bytes_per_s": "PCIe sent",
        "nvlink_tx_bytes_per_s": "NVLink sent",
    },
)
_SPIN = Panel("Busy, but waiting for peers", {"spin_pct": "Waiting"})
_MEAN_POWER = Panel("Power", {"power_w": "Mean"}, {"power_limit_w": "Limit"})

OVERVIEW = (_ACTIVITY, _GPU_MEMORY, _TEMPERATURE, _CLOCK, _POWER, _CPU, _STALLS)
_GPU_LAYER = (_ACTIVITY, _GPU_MEMORY, _TEMPERATURE, _CLOCK, _MEAN_POWER)
NODE = (*_GPU_LAYER, _CPU, _HOST_MEMORY, _STALLS, _LATENCY, _NODE_TRAFFIC, _NODE_NETWORK)
JOB = (*_GPU_LAYER, _JOB_CPU, _JOB_MEMORY, _STALLS, _LATENCY, _TRAFFIC, _NETWORK)
BY_KIND = {
    "thermal_throttling": (_TEMPERATURE, _LOADED_CLOCK, _HEAT_FLAGS, _POWER, _ACTIVITY),
    "clock_slowdown": (_LOADED_CLOCK, _SLOWDOWN_FLAGS, _POWER, _TEMPERATURE, _ACTIVITY),
    "gpu_memory_pressure": (_GPU_MEMORY, _ACTIVITY),
    "host_memory_pressure": (_JOB_MEMORY, _HOST_MEMORY, _STALLS, _ACTIVITY),
    "io_contention": (_ACTIVITY, _STALLS, _LATENCY, _TRAFFIC),
    "cpu_contention": (_ACTIVITY, _STALLS, _CPU, _JOB_CPU),
    "gpu_contention": (_ACTIVITY, _TENANTS, _GPU_MEMORY),
    "gpu_starvation": (_ACTIVITY, _BURSTS, _POWER, _STALLS, _JOB_CPU),
    "network_contention": (_PACE, _FABRIC_WAITS, _NETWORK_LOSSES, _NETWORK, _ACTIVITY),
    "straggler": (_SLACK, _SPIN, _LOADED_CLOCK, _MEAN_POWER, _ACTIVITY),
    "hang": (_ACTIVITY, _MEAN_POWER, _MEMORY_TRAFFIC, _NETWORK),
    "idle_allocation": (_ACTIVITY, _GPU_MEMORY, _POWER, _JOB_CPU),
    "misplacement": (_REMOTE, _SCATTER, _GPU_TRAFFIC, _ACTIVITY),
    "anomaly": (_ACTIVITY, _POWER, _TEMPERATURE, _CLOCK, _GPU_MEMORY),
    "hardware_fault": (_ACTIVITY, _ERRORS, _LINKS, _TEMPERATURE, _POWER),
    "application_fault": (_ACTIVITY, _GPU_MEMORY),
    "telemetry_gap": (_SAMPLED, _ACTIVITY, _POWER, _CPU),
}
EARLY_WARNINGS = {
    "cooling": (_TEMPERATURE, _MEAN_POWER, _LOADED_CLOCK, _FAN),
    "corrected_errors": (_ERRORS, _REMAPS, _TEMPERATURE, _ACTIVITY),
}
# By what an anomaly's evidence says stood out.
STOOD_OUT = {
    "power_w": _POWER,
    "power_rise_pct": _POWER,
    "power_above_peers_pct": _MEAN_POWER,
    "power_limit_above_peers_pct": Panel("Power limit", {"power_limit_w": "Limit"}),
    "temperature_c": _TEMPERATURE,
    "memory_temperature_c": _TEMPERATURE,
    "fan_pct": _FAN,
    "memory_clock_mhz": Panel("Memory clock", {"memory_clock_mhz": "Clock"}),
    "pcie_replays_per_s": Panel("PCIe replays so far", {"pcie_replay_count": "Replays"}),
}


def panels_of(finding: Mapping[str, Any]) -> tuple[Panel, ...]:
    evidence = evidence_of(finding)
    panels = EARLY_WARNINGS.get(evidence.get("early_warning", "")) or BY_KIND.get(finding["kind"], OVERVIEW)
    if finding["kind"] == "anomaly" and (oddest := STOOD_OUT.get(evidence.get("oddest", ""))):
        return (oddest, *(panel for panel in panels if panel.title != oddest.title))
    if evidence.get("waiting_gpus") and "slack_pct" not in columns_of(panels):
        return (*panels, _SLACK)
    return panels


def telling_columns(finding: Mapping[str, Any]) -> set[str]:
    """Those that the finding rests on. In a chart of several, such a one is set beside the peers'."""
    evidence = evidence_of(finding)
    cited = {name for name, value in evidence.items() if value}
    return cited | {evidence.get("oddest", ""), _ABOUT.get(finding["kind"], "")}


def across_layers(panels: tuple[Panel, ...]) -> tuple[Panel, ...]:
    """With the GPU's, the host's and storage's vital signs after them, to show what is not the cause."""
    return (*panels, *(panel for panel in (_ACTIVITY, _STALLS, _CPU, _LATENCY) if panel not in panels))


def columns_of(panels: Iterable[Panel]) -> set[str]:
    return {column for panel in panels for column in panel.labels}


def is_of_job(column: str) -> bool:
    """Whether it tells of the job that has the GPU at the time."""
    return column.startswith(_JOB_COLUMNS)
