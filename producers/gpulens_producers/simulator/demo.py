"""The cluster that `gpulens up --demo` shows."""

from datetime import datetime, timedelta

from gpulens_producers.simulator.scenario import Fault, Scenario

HISTORY_S = 1800

_FAULTS = (
    # These two are over before the history ends.
    Fault("host_memory_pressure", "host_leak", start_s=120, strength=0.8),
    Fault("io_contention", "disk", start_s=420, duration_s=540),
    # These are still going on. The leak kills its job about ten minutes into the live part.
    Fault("thermal_throttling", "cooling", start_s=780, duration_s=None, strength=0.6, nodes=3),
    Fault("gpu_memory_pressure", "gpu_leak", start_s=900, duration_s=None, strength=0.25),
    Fault("cpu_contention", "cpu_hog", start_s=1320, duration_s=1200),
)


def demo_scenario(cluster: str, now: datetime) -> Scenario:
    """Its first HISTORY_S seconds end at `now`."""
    start = now.replace(microsecond=0) - timedelta(seconds=HISTORY_S)
    return Scenario(seed=1, gpus=64, faults=_FAULTS, start=start, cluster=cluster)
