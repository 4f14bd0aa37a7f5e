"""What most held a run back. docs/jobs.md gives these rules in words."""

from collections.abc import Iterable, Mapping
from typing import Any

from gpulens_pipeline.ledger.job import Charge
from gpulens_pipeline.usage import Usage

_LAYER_OF_KIND = {
    "io_contention": "io",
    "cpu_contention": "cpu",
    "host_memory_pressure": "memory",
    "network_contention": "network",
    "hang": "idle",
}
_LEAST_MEASURED_S = 30
# Shares of the run's measured time.
_IDLE, _STALLED, _BUSY = 0.5, 0.1, 0.7
_ALL_ITS_CPUS = 0.9


def bottleneck_of(usage: Usage, charges: Iterable[Charge], row: Mapping[str, Any]) -> str | None:
    if usage.measured_s < _LEAST_MEASURED_S:
        return None
    found = dict.fromkeys(_LAYER_OF_KIND.values(), 0.0)
    for charge in charges:
        if layer := _LAYER_OF_KIND.get(charge.kind):
            found[layer] += charge.lost_s
    hung_s = found.pop("idle")
    # A GPU that a finding shows to be stalled outright looks idle too.
    if usage.idle_s + hung_s - sum(found.values()) >= _IDLE * usage.measured_s:
        return "idle"
    stalled = {"io": usage.io_stalled_s, "cpu": usage.cpu_stalled_s, "memory": usage.memory_stalled_s}
    lost_s, layer = max((max(lost_s, stalled.get(layer, 0)), layer) for layer, lost_s in found.items())
    if lost_s >= _STALLED * usage.measured_s:
        return layer
    if usage.busy_s >= _BUSY * usage.measured_s:
        return "gpu"
    # As many loaders as cores keep them all busy, and none ever queues.
    cpus, used = row.get("cpus"), row.get("cpu_used_cores")
    return "cpu" if cpus and used and used >= _ALL_ITS_CPUS * cpus else None
