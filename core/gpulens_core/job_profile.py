"""A row of `jobs` in words, for the terminal and the dashboard alike."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from gpulens_core.findings import cost, counted, some_of
from gpulens_core.scheduling import ENDED, QUEUED, RUNNING
from gpulens_core.text import duration, size

Run = Mapping[str, Any]

_BOTTLENECKS = {
    "gpu": "its GPUs were busy most of the time, and seldom waited for storage, CPUs, memory or the network.",
    "io": "its GPUs waited for storage. Try a local copy of the data, or larger files.",
    "cpu": "its GPUs waited for CPUs. Ask for more, or move preprocessing off the CPU.",
    "memory": "its GPUs waited while the host was short of memory. Ask for more, or run fewer loaders.",
    "network": "its GPUs waited for a congested network.",
    "idle": "at least half of its GPU time went without work.",
}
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


def profile(run: Run, when: Callable[[datetime], str]) -> dict[str, str]:
    """What is known of it, by label. `when` spells a time, with its zone."""

    def part(template: str, **columns: Callable[[Any], str]) -> str:
        """Nothing unless all its columns are known."""
        if any(run[name] is None for name in columns):
            return ""
        return template.format(**{name: show(run[name]) for name, show in columns.items()})

    few, cores = "{:,}".format, "{:,.1f}".format
    lines = {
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
        ],
        "Host memory": [
            part("{host_memory_peak_bytes} at most on one node", host_memory_peak_bytes=size),
            part("{memory_requested_bytes} requested in all", memory_requested_bytes=size),
        ],
        "Storage": [
            part("{io_read_bytes} read", io_read_bytes=size),
            part("{io_write_bytes} written", io_write_bytes=size),
        ],
        "Bottleneck": [_bottleneck(run)],
        "Lost": [part("{lost_gpu_seconds}", lost_gpu_seconds=cost) + _findings(run)],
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


def _bottleneck(run: Run) -> str:
    if name := run["bottleneck"]:
        return f"{name}: {_BOTTLENECKS[name]}" if name in _BOTTLENECKS else str(name)
    if run["utilization_pct"] is not None:
        return "unknown: the data does not show what held it back."
    return "unknown: no activity of its GPUs was measured." if run["gpus"] and run["start"] else ""


def _findings(run: Run) -> str:
    if run["lost_gpu_seconds"] is None or run["findings"] is None:
        return ""
    return f", to {counted(len(run['findings']), 'finding')}" if run["findings"] else ", with no findings"
