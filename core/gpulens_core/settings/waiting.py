"""The [detectors.*] sections about GPUs that wait: for a layer of their node, or for each other."""

from gpulens_core.settings.model import Percent, Positive, Section


class Contention(Section, frozen=True):
    io_stall_pct: Percent = 20.0
    cpu_stall_pct: Percent = 25.0
    extra_wait_pct: Percent = 15.0
    wait_pct: Percent = 40.0
    disk_latency_s: Positive = 0.01
    filesystem_latency_s: Positive = 0.03
    checkpoint_s: Positive = 300.0
    hold_s: Positive = 40.0
    clear_s: Positive = 180.0


class Network(Section, frozen=True):
    slack_pct: Percent = 10.0
    hold_s: Positive = 40.0
    clear_s: Positive = 180.0


class Straggler(Section, frozen=True):
    slack_pct: Percent = 8.0
    hold_s: Positive = 40.0
    clear_s: Positive = 180.0


class Hang(Section, frozen=True):
    hold_s: Positive = 45.0
    critical_s: Positive = 300.0
    clear_s: Positive = 120.0
