"""Which findings a larger incident explains."""

from collections import defaultdict
from collections.abc import Iterable

from gpulens_alerts.notification import Finding
from gpulens_alerts.state import RANK

_WAITING = ("straggler", "gpu_starvation", "anomaly")
_STOPPED = (*_WAITING, "idle_allocation")
# No kind explains itself, even by way of others, so the first cause is always told.
EXPLAINS = {
    "hardware_fault": (*_STOPPED, "hang", "application_fault", "telemetry_gap"),
    "telemetry_gap": (*_STOPPED, "hang"),
    "hang": _STOPPED,
    "thermal_throttling": _WAITING,
    "clock_slowdown": _WAITING,
    "host_memory_pressure": (*_WAITING, "io_contention"),
    "io_contention": _WAITING,
    "cpu_contention": _WAITING,
    "network_contention": _WAITING,
    "gpu_contention": _WAITING,
    "straggler": ("gpu_starvation", "anomaly"),
}
_EXPLICABLE = {kind for kinds in EXPLAINS.values() for kind in kinds}
_MOST_SUSPECTS = 20  # of one kind in one place, or a storm in one huge job would take quadratic time
_EARLIER_S = 120  # a symptom may show a little before its cause does
_LASTING = ("hardware_fault", "telemetry_gap")  # open for days, and not to blame for all that happens in them
_AFTERMATH_S = 900


class Causes:
    def __init__(self, findings: Iterable[Finding]) -> None:
        self._near: dict[tuple[str, str, str], list[Finding]] = defaultdict(list)
        for finding in findings:
            if finding.kind in EXPLAINS and not finding.evidence.get("early_warning"):
                for where in _whereabouts(finding):
                    self._near[finding.cluster, finding.kind, where].append(finding)

    def of(self, effect: Finding) -> Iterable[Finding]:
        if effect.kind not in _EXPLICABLE:
            return ()
        return (
            cause
            for kind, effects in EXPLAINS.items()
            if effect.kind in effects
            for where in _whereabouts(effect)
            for cause in self._near.get((effect.cluster, kind, where), [])[-_MOST_SUSPECTS:]
            if _explains(cause, effect)
        )


def _whereabouts(finding: Finding) -> list[str]:
    return [f"node {node}" for node in finding.nodes] + ([f"run {finding.run_id}"] if finding.run_id else [])


def _explains(cause: Finding, effect: Finding) -> bool:
    """A page is never held back by something that wakes no one."""
    return (
        RANK[cause.severity] >= RANK[effect.severity]
        and cause.simulated == effect.simulated
        and _follows(cause, effect)
        and _touches(cause, effect)
    )


def _follows(cause: Finding, effect: Finding) -> bool:
    later_s = (effect.start - cause.start).total_seconds()
    if later_s < -_EARLIER_S or (cause.end and effect.start > cause.end):
        return False
    return cause.kind not in _LASTING or later_s <= _AFTERMATH_S


def _touches(cause: Finding, effect: Finding) -> bool:
    """They are known to share a run or a node. On a node, another job's GPUs are another matter."""
    if cause.run_id and cause.run_id == effect.run_id:
        return effect.kind != "telemetry_gap" or {*effect.nodes} <= {*cause.nodes}
    if effect.kind == "telemetry_gap":
        return {*effect.nodes} <= {*cause.nodes}
    return not cause.gpus or not effect.gpus or not {*cause.gpus}.isdisjoint(effect.gpus)
