"""The [detectors.*] sections about GPUs that wait: for a layer of their node, or for each other."""

from gpulens_core.settings.model import Percent, Positive, Section


class Contention(Section, frozen=True):
    io_stall_pct: Percent = 20.0
    cpu_stall_pct: Percent = 25.0
    extra_wait_pct: Percent = 15.0
    lost_work_pct: Percent = 6.0
    wait_pct: Percent = 40.0
    disk_latency_s: Positive = 0.01
    filesystem_latency_s: Positive = 0.03
    checkpoint_s: Positive = 300.0
    hold_s: Positive = 40.0
    clear_s: Positive = 180.0


class Network(Section, frozen=True):
    excess: Positive = 10.0
    slack_pct: Percent = 5.0
    hold_s: Positive = 40.0
    clear_s: Positive = 180.0


class Straggler(Section, frozen=True):
    slack_pct: Percent = 5.0
    hold_s: Positive = 40.0
    clear_s: Positive = 300.0


class Hang(Section, frozen=True):
    hold_s: Positive = 45.0
    critical_s: Positive = 300.0
    clear_s: Positive = 120.0
