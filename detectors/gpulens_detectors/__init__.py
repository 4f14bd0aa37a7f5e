"""A file per kind of finding: features and events in, symptoms out."""

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors import (
    anomaly,
    application_fault,
    clock_slowdown,
    cpu_contention,
    gpu_contention,
    gpu_memory_pressure,
    gpu_starvation,
    hang,
    hardware_fault,
    host_memory_pressure,
    idle_allocation,
    io_contention,
    misplacement,
    network_contention,
    straggler,
    telemetry_gap,
    thermal_throttling,
    victims,
)
from gpulens_detectors.rule import Rule

_DETECTORS = (
    thermal_throttling.rules,
    clock_slowdown.rules,
    gpu_memory_pressure.rules,
    host_memory_pressure.rules,
    io_contention.rules,
    cpu_contention.rules,
    network_contention.rules,
    gpu_contention.rules,
    gpu_starvation.rules,
    straggler.rules,
    victims.rules,
    hang.rules,
    idle_allocation.rules,
    misplacement.rules,
    hardware_fault.rules,
    application_fault.rules,
    telemetry_gap.rules,
    anomaly.rules,
)


def all_rules(settings: DetectorSettings) -> list[Rule]:
    return [rule for detector in _DETECTORS for rule in detector(settings)]
