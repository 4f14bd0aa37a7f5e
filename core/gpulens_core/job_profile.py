"""A row of `jobs` in words, for the terminal and the dashboard alike."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from gpulens_core.findings import Finding, cost, counted, some_of
from gpulens_core.scheduling import ENDED, QUEUED, RUNNING
from gpulens_core.text import duration, size

Run = Mapping[str, Any]

_BOTTLENECKS = {
    "gpu": "its GPUs were busy most of the time, and seldom waited for storage, CPUs, memory or the network.",
    "io": "its GPUs waited for storage.",
    "cpu": "its GPUs waited for CPUs.",
    "memory": "its GPUs waited while the host was short of memory.",
    "network": "its GPUs waited for a congested network.",
    "idle": "at least half of its GPU time went without work.",
}
_REMEDIES = {
    "io": "Try a local copy of the data, or larger files.",
    "cpu": "Ask for more, or move preprocessing off the CPU.",
    "memory": "Ask for more, or run fewer loaders.",
}
_ROOM_TO_SPARE = "It used under half of what it asked for, so see what else ran on its nodes."
_NOTABLE_LOSS = 0.01  # of its GPU time
# The kinds of finding that can explain each bad end.
_FATAL = {
    "out_of_memory": ("host_memory_pressure",),
    "failed": ("hardware_fault", "application_fault", "gpu_memory_pressure", "host_memory_pressure", "hang"),
    "node_fail": ("hardware_fault", "telemetry_gap"),
    "timeout": ("hang",),
}
_DYING = timedelta(minutes=5)  # a scheduler learns of a death some time after it
_LONGEST_UNWRITTEN_S = 1200  # the pipeline writes a running job's row more often than this
_percent = "{:.0f}%".format


def is_snapshot(run: Run) -> bool:
    """Nothing will tell what became of it but another import."""
    return bool(run["imported"] and not run["end"])


def time_run_s(run: Run) -> float | None:
    """A running job's row is minutes old. Earlier releases stored only the two times."""
    known: float | None = run["run_s"]
    if not run["start"]:
        return known
    span_s: float = ((run["end"] or datetime.now(UTC)) - run["start"]).total_seconds()
    if known is None:
        return span_s if run["end"] else None
    goes_on = run["state"] == RUNNING and not run["end"] and not run["imported"]
    return span_s if goes_on and 0 < span_s - known < _LONGEST_UNWRITTEN_S else known


def counted_until(run: Run) -> datetime | None:
    """When a running job's figures were taken. Its findings are newer, and may have cost more since."""
    if run["end"] or not run["start"] or run["run_s"] is None:
        return None
    moment: datetime = run["start"] + timedelta(seconds=run["run_s"])
    return moment


def main_finding(run: Run, findings: Iterable[Finding]) -> Finding | None:
    """The one that ended it, else a critical one that goes on, else the costliest that matters."""

    def weight(finding: Finding) -> tuple[bool, bool, float]:
        urgent = _goes_on(run, finding) and finding["severity"] == "critical"
        return _is_fatal(run, finding), urgent, finding["lost_gpu_seconds"] or 0

    def matters(finding: Finding) -> bool:
        warns = _goes_on(run, finding) and finding["severity"] != "info"
        # Other runs may bear most of its cost.
        lost = min(_share(run, each["lost_gpu_seconds"]) for each in (run, finding))
        return warns or _is_fatal(run, finding) or lost >= _NOTABLE_LOSS

    return max(filter(matters, findings), key=weight, default=None)


def _goes_on(run: Run, finding: Finding) -> bool:
    return not (run["end"] or finding["end"])


def _is_fatal(run: Run, finding: Finding) -> bool:
    if not run["end"] or finding["kind"] not in _FATAL.get(run["state"], ()):
        return False
    return bool((finding["end"] or run["end"]) >= run["end"] - _DYING)


def _share(run: Run, lost_s: float | None) -> float:
    time_s = run["gpu_time_s"] or run["gpu_allocated_s"]
    return min(lost_s / time_s, 1.0) if lost_s and time_s else 0.0


def profile(run: Run, when: Callable[[datetime], str], main: Finding | None = None) -> dict[str, str]:
    """What is known of it, by label. `when` spells a time, with its zone. `main` is its `main_finding`."""

    def part(template: str, **columns: Callable[[Any], str]) -> str:
        """Nothing unless all its columns are known."""
        if any(run[name] is None for name in columns):
            return ""
        return template.format(**{name: show(run[name]) for name, show in columns.items()})

    few, cores = "{:,}".format, "{:,.1f}".format
    lines = {
        "Main finding": [_told(run, main) if main else ""],
        "Next step": [main["action"] if main else ""],
        "Run": [run["run_id"], part("cluster {cluster}", cluster=str)],
        "Owner": [
            f"{name} {run[name]}" for name in ("user", "account", "namespace", "partition") if run[name]
        ],
        "Submitted": [part("{submitted}", submitted=when), _waited(run)],
        "Started": [part("{start}", start=when), _ran(run)],
        "Time limit": [part("{time_limit_s}", time_limit_s=duration)],
        "Nodes": [some_of(run["nodes"] or [], "nodes") or part("{node_count}", node_count=few)],
        "GPUs": [
            part("{gpus}", gpus=few) + part(" x {gpu_model}", gpus=few, gpu_model=str),
            part("{gpus_used} did real work", gpus_used=few),
        ],
        "GPU time": [
            part("{gpu_allocated_s} allocated", gpu_allocated_s=cost) if run["gpus"] else "",
            part("{gpu_time_s} sampled", gpu_time_s=cost),
        ],
        "Activity": [
            part("busy {utilization_pct} of the time", utilization_pct=_percent),
            part("{sm_active_pct} of SMs active", sm_active_pct=_percent),
        ],
        "GPU memory": [
            part("{gpu_memory_peak_bytes} at most", gpu_memory_peak_bytes=size),
            part("of {gpu_memory_total_bytes} a GPU", gpu_memory_total_bytes=size),
        ],
        "Energy": [
            part("{energy_j} kWh", energy_j=lambda joules: f"{joules / 3.6e6:,.2f}"),
            part("at the power cap {power_capped_pct} of the time", power_capped_pct=_percent),
        ],
        "CPUs": [
            part("{cpu_used_cores} used on average", cpu_used_cores=cores),
            part("{cpus} requested", cpus="{:,g}".format),
            "over all its nodes" if run["cpu_used_cores"] is not None and _node_count(run) > 1 else "",
        ],
        "Host memory": [
            part("{host_memory_peak_bytes} at most on one node", host_memory_peak_bytes=size),
            part("{memory_requested_bytes} requested in all", memory_requested_bytes=size),
        ],
        "Storage": [
            part("{io_read_bytes} read", io_read_bytes=size),
            part("{io_write_bytes} written", io_write_bytes=size),
        ],
        "Bottleneck": [_bottleneck(run, main)],
        "Lost": [_lost(run, when)],
    }
    return {label: ", ".join(filter(None, parts)) for label, parts in lines.items() if any(parts)}


def name_of(run: Run) -> str:
    return " ".join(filter(None, (run["job_id"], run["job"]))) or str(run["run_id"])


def state_of(run: Run) -> str:
    state: str = run["state"] or (ENDED if run["end"] else RUNNING)
    if run["state"] == ENDED:
        return "ended (the scheduler did not say how)"
    when = " when it was imported" if is_snapshot(run) else ""
    return state + when + (f" ({run['reason']})" if run["reason"] else "")


def _waited(run: Run) -> str:
    if run["state"] == QUEUED and run["submitted"] and not run["imported"]:
        return f"waiting for {duration(max((datetime.now(UTC) - run['submitted']).total_seconds(), 0))}"
    return "" if run["wait_s"] is None else f"waited {duration(run['wait_s'])}"


def _ran(run: Run) -> str:
    run_s = time_run_s(run)
    return "" if run_s is None else f"ran for {duration(run_s)}{'' if run['end'] else ' so far'}"


def _told(run: Run, finding: Finding) -> str:
    end = f" The run ended as {run['state']}." if _is_fatal(run, finding) else ""
    return f"{finding['summary']}{end}"


def _bottleneck(run: Run, main: Finding | None) -> str:
    name, lost = run["bottleneck"], _share(run, run["lost_gpu_seconds"])
    if name == "gpu" and lost >= _NOTABLE_LOSS:  # one that is slowed, or waits for one that is, looks busy
        return f"gpu: its GPUs looked busy most of the time, but its findings cost {lost:.0%} of their time."
    if name in _REMEDIES and lost < _NOTABLE_LOSS and not main:  # a finding has a better next step
        return f"{name}: {_BOTTLENECKS[name]} {_ROOM_TO_SPARE if _has_room(run, name) else _REMEDIES[name]}"
    if name:
        return f"{name}: {_BOTTLENECKS[name]}" if name in _BOTTLENECKS else str(name)
    if run["utilization_pct"] is not None:
        return "unknown: the data does not show what held it back."
    return "unknown: no activity of its GPUs was measured." if run["gpus"] and run["start"] else ""


def _has_room(run: Run, layer: str) -> bool:
    """Whether to ask for more would be of no use."""
    peak_bytes = run["host_memory_peak_bytes"]
    used, asked = {
        "cpu": (run["cpu_used_cores"], run["cpus"]),
        "memory": (peak_bytes and peak_bytes * _node_count(run), run["memory_requested_bytes"]),
    }.get(layer, (None, None))
    return bool(used and asked and used < asked / 2)


def _node_count(run: Run) -> int:
    return run["node_count"] or len(run["nodes"] or []) or 1


def _lost(run: Run, when: Callable[[datetime], str]) -> str:
    if run["lost_gpu_seconds"] is None:
        return ""
    parts = [cost(run["lost_gpu_seconds"])]
    if (ids := run["findings"]) is not None:
        parts.append(f"to {counted(len(ids), 'finding')}" if ids else "with no findings")
    if moment := counted_until(run):
        parts.append(f"as of {when(moment)}")
    return ", ".join(parts)
