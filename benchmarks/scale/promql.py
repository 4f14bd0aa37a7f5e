"""The published static rules as PromQL, over the series of `exporter.py`."""

from collections.abc import Iterable
from typing import Any

EVALUATION_S = 30

_REASONS = "gpu_clock_reasons"
_LISTED_XID = 'gpu_xid{err_code=~"48|62|64|74|79|94|95|119|120"}'
# What stands before each signal's threshold. PromQL has no bit operators. Where real exporters give a
# counter, this one gives the agent's rate, so `avg_over_time` stands for `rate`.
CONDITIONS = {
    "temperature_c": "gpu_temperature_c >",
    "over_device_limit_c": "gpu_temperature_c - gpu_temperature_limit_c >",
    "any_throttle_flag": f"floor({_REASONS} / 4) % 64 >",
    "hardware_thermal_or_brake_flag": f"floor({_REASONS} / 64) % 4 >",
    "software_thermal_flag": f"floor({_REASONS} / 32) % 2 >",
    "hardware_slowdown_share_10m": f"avg_over_time(({_REASONS} % 16 >= bool 8)[10m:1m]) >",
    "violation_share_5m": f"count_over_time(({_REASONS} % 256 >= 32 or {_REASONS} % 8 >= 4)[5m:1m]) >",
    "gpu_memory_pct": "100 * gpu_memory_used_bytes / gpu_memory_total_bytes >",
    "host_memory_available_pct": "100 * node_memory_available_bytes / node_memory_total_bytes <",
    "oom_kill": "increase(node_oom_kill_count[30m]) >",
    "major_faults_per_s_5m": "avg_over_time(node_major_faults_per_s[5m]) >",
    "working_set_pct": "100 * container_memory_working_set_bytes / container_memory_limit_bytes >",
    "utilization_pct": "gpu_utilization_pct <",
    "allocated_utilization_pct": 'gpu_utilization_pct{hpc_job!=""} <',
    "xid_gauge": "gpu_xid >",
    "listed_xid": f"({_LISTED_XID} unless {_LISTED_XID} offset 10m) >",
    "iowait_pct_5m": "avg_over_time(node_cpu_iowait_pct[5m]) >",
    "disk_queue_5m": "avg_over_time(node_disk_queue_length[5m]) >",
    "io_pressure_full_pct_1m": "avg_over_time(node_io_pressure_full_pct[1m]) >",
    "cpu_busy_pct_5m": "avg_over_time(node_cpu_busy_pct[5m]) >",
    "load_per_core": "avg_over_time(node_running_task_count[1m]) / node_cpu_count >",
    "cpu_throttled_pct_1m": "avg_over_time(container_cpu_throttled_pct[1m]) >",
    "down": "1 - up >",
}


def rule_group(rule_sets: Iterable[Iterable[Any]]) -> dict[str, Any]:
    """Of `detection.rules.Rule`s. One that is in several sets is evaluated once."""
    rules = [
        {
            "alert": f"{rule.signal}_{number}",
            "expr": f"{CONDITIONS[rule.signal]} {rule.threshold}",
            "for": f"{rule.hold_s}s",
            "keep_firing_for": f"{rule.keep_firing_s}s",
        }
        for number, rule in enumerate(dict.fromkeys(rule for rules in rule_sets for rule in rules))
    ]
    return {"name": "published", "interval": f"{EVALUATION_S}s", "rules": rules}
