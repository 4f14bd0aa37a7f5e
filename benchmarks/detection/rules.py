"""The static rule sets: three after those that operators publish, and those that tuning found."""

from pathlib import Path
from typing import Literal

import msgspec

Grouping = Literal["node", "job", "cluster"]

TUNED_FILE = Path(__file__).with_name("tuned.json")
SCRAPE_S = 30


class Rule(msgspec.Struct, frozen=True, omit_defaults=True):
    family: str  # the alerts of a family are grouped together
    signal: str
    threshold: float
    hold_s: int = 0  # `for`
    group_by: Grouping = "node"
    keep_firing_s: int = 0  # `keep_firing_for`


RuleSets = dict[str, tuple[Rule, ...]]


class Tuning(msgspec.Struct):
    size: float  # this and the next say what the search saw of the tuning seeds
    parts: list[str]
    by_period: dict[int, RuleSets]  # by the seconds between evaluations


PUBLISHED: RuleSets = {
    "Common": (
        Rule("heat", "temperature_c", 85, 300),
        Rule("throttle", "any_throttle_flag", 0, 300),
        Rule("GPU memory", "gpu_memory_pct", 95, 300),
        Rule("host memory", "host_memory_available_pct", 10, 120),
        Rule("idle", "utilization_pct", 10, 1800),
        Rule("Xid", "xid_gauge", 0),
        Rule("I/O", "iowait_pct_5m", 10),
        Rule("CPU", "cpu_busy_pct_5m", 80, 600),
        Rule("silence", "down", 0, 300),
    ),
    "Careful": (
        Rule("heat", "over_device_limit_c", 0),
        Rule("throttle", "hardware_thermal_or_brake_flag", 0, 300),
        Rule("throttle", "software_thermal_flag", 0, 1800),
        Rule("throttle", "hardware_slowdown_share_10m", 0.599),
        Rule("host memory", "oom_kill", 0),
        Rule("host memory", "major_faults_per_s_5m", 500, 900),
        Rule("idle", "allocated_utilization_pct", 0.5, 1800),
        Rule("Xid", "listed_xid", 0),
        Rule("I/O", "disk_queue_5m", 10, 1800),
        Rule("CPU", "load_per_core", 2, 900),
        Rule("silence", "down", 0, 300),
    ),
    "Sensitive": (
        Rule("heat", "temperature_c", 80, 120),
        Rule("throttle", "violation_share_5m", 0, 60, keep_firing_s=600),
        Rule("GPU memory", "gpu_memory_pct", 90, 300),
        Rule("host memory", "working_set_pct", 80, 120),
        Rule("idle", "utilization_pct", 30, 600),
        Rule("Xid", "xid_gauge", 0),
        Rule("I/O", "io_pressure_full_pct_1m", 10, 300),
        Rule("CPU", "cpu_throttled_pct_1m", 25, 300),
        Rule("silence", "down", 0, 120),
    ),
}


def read_tuning() -> Tuning:
    return msgspec.json.decode(TUNED_FILE.read_bytes(), type=Tuning)


def rule_sets(period_s: int) -> RuleSets:
    """With the rules that were tuned for the nearest period."""
    tuned = read_tuning().by_period
    return PUBLISHED | tuned[min(tuned, key=lambda tuned_s: abs(tuned_s - period_s))]
