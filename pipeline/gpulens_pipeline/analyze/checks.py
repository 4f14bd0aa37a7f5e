"""The checks that a log does not allow, and the command that records one that would."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from gpulens_core.metrics.clock_reasons import ClockReason
from gpulens_core.metrics.gpu import GPU_METRICS
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_core.text import duration
from gpulens_detectors.coverage import UnmadeCheck, unmade_checks

XID_GAUGE = "xid_gauge"  # among a node's sources: it has Xids, though not the rest of a kernel log
_FLAGS_NEEDED = {
    "thermal_throttling": ClockReason.SW_THERMAL_SLOWDOWN | ClockReason.HW_THERMAL_SLOWDOWN,
    "clock_slowdown": ClockReason.HW_SLOWDOWN | ClockReason.HW_POWER_BRAKE_SLOWDOWN,
}
# The spellings that old and new drivers both accept.
_ALWAYS_ASKED = (
    *("timestamp", "index", "uuid", "pci.bus_id", "name", "utilization.gpu", "memory.used", "memory.total"),
    *("utilization.memory", "temperature.gpu", "clocks.sm", "clocks.max.sm", "power.draw", "power.limit"),
    "clocks_throttle_reasons.active",
)


class Unchecked(NamedTuple):
    kinds: tuple[str, ...]
    reason: str
    gpus: int  # how many it holds for
    metrics: tuple[str, ...]


def unchecked(
    gpus: pl.DataFrame,
    sources_of_node: Mapping[str, set[str]],
    findings: pl.DataFrame,
    settings: DetectorSettings,
) -> list[Unchecked]:
    """`sources_of_node` names the tables that each node has."""
    checks: Counter[UnmadeCheck] = Counter()
    if gpus.is_empty():
        sources = set().union(*sources_of_node.values())
        checks.update(check._replace(reason="no GPU metrics") for check in unmade_checks(sources))
    throttled = findings.filter(kind="thermal_throttling")["node"].implode()
    hot = (pl.col("temperature_c") >= settings.thermal.hot_c) & ~pl.col("node").is_in(throttled)
    gpus = gpus.with_columns(hot=hot)
    for gpu in _kinds_of_gpu(gpus, sources_of_node, settings).iter_rows(named=True):
        checks.update(dict.fromkeys(_for_gpu(gpu, settings), gpu["len"]))
    counts: Counter[tuple[str, str]] = Counter()
    for check, count in checks.items():
        counts[check.kind, check.reason] += count
    alike = defaultdict(list)
    for check in checks:
        alike[check.reason, counts[check.kind, check.reason]].append(check)
    return [
        Unchecked(
            kinds=tuple(dict.fromkeys(check.kind for check in group)),
            reason=reason,
            gpus=count,
            metrics=tuple(name for check in group for name in check.metrics),
        )
        for (reason, count), group in alike.items()
    ]


def better_command(checks: Sequence[Unchecked]) -> str | None:
    """The nvidia-smi command whose log would allow those of the checks that nvidia-smi can."""
    wanted = {name for check in checks for name in check.metrics}
    if not wanted:
        return None
    extra = [
        next(iter(metric.smi))
        for metric in GPU_METRICS
        if metric.name in wanted and metric.smi and not metric.smi.keys() & set(_ALWAYS_ASKED)
    ]
    return f"nvidia-smi --query-gpu={','.join([*_ALWAYS_ASKED, *extra])} --format=csv -l 1 > gpus.csv"


def _kinds_of_gpu(
    gpus: pl.DataFrame, sources_of_node: Mapping[str, set[str]], settings: DetectorSettings
) -> pl.DataFrame:
    """GPUs whose logs allow the same checks, with their number in `len`: a fleet has few such kinds."""
    sources = {node: " ".join(sorted(names)) for node, names in sources_of_node.items()}
    long_enough_s = max(
        *_time_needed(settings, set()).values(), *_time_needed(settings, set(_FLAGS_NEEDED)).values()
    )
    traits = gpus.select(
        "reasons_known",
        "hot",
        pl.col([metric.name for metric in GPU_METRICS]).is_not_null(),
        sources=pl.col("node").replace_strict(sources, default="", return_dtype=pl.String),
        span_s=(pl.col("end") - pl.col("start"))
        .dt.total_seconds()
        .cast(pl.Float64)
        .clip(None, long_enough_s),
    )
    return traits.group_by(traits.columns, maintain_order=True).len()


def _for_gpu(gpu: Mapping[str, Any], settings: DetectorSettings) -> Iterator[UnmadeCheck]:
    sources = set(gpu["sources"].split())
    columns = {metric.name for metric in GPU_METRICS if gpu[metric.name]} | sources
    # A log with the flag for the power cap alone says nothing of heat.
    unflagged = {kind for kind, flags in _FLAGS_NEEDED.items() if not gpu["reasons_known"] & flags}
    checks = [check for check in unmade_checks(columns) if check.kind not in unflagged]
    checks += [check for check in unmade_checks(columns - {"clock_reasons"}) if check.kind in unflagged]
    if gpu["hot"] and "thermal_throttling" in unflagged - {check.kind for check in checks}:
        reason = "it ran hot, and without throttle flags a loss that began before the log cannot be ruled out"
        checks.append(UnmadeCheck("thermal_throttling", reason, ("clock_reasons",)))
    if XID_GAUGE in sources:
        checks = [check for check in checks if check.kind not in ("hardware_fault", "application_fault")]
    for check in checks:
        hint = "; --memory-total supplies it" if check.metrics == ("memory_total_bytes",) else ""
        yield check._replace(reason=check.reason + hint)
    for kind, needed_s in _time_needed(settings, unflagged).items():
        if gpu["span_s"] < needed_s and kind not in {check.kind for check in checks}:
            reason = f"the log is too short: it takes at least {duration(needed_s)}"
            yield UnmadeCheck(kind, reason, ("utilization_pct",))


def _time_needed(settings: DetectorSettings, unflagged: set[str]) -> dict[str, float]:
    heat, slow = settings.thermal, settings.slowdown
    return {
        "thermal_throttling": heat.inferred_hold_s if "thermal_throttling" in unflagged else heat.hold_s,
        "clock_slowdown": slow.inferred_hold_s if "clock_slowdown" in unflagged else slow.hold_s,
        "gpu_memory_pressure": settings.gpu_memory.growing_s,
        "gpu_starvation": settings.starvation.hold_s,
    }
