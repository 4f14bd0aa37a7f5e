"""Findings as people and scripts see them."""

from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any

import msgspec
import polars as pl

from gpulens_core.metrics.model import unit_of
from gpulens_core.text import duration, size

KINDS = (
    "thermal_throttling",
    "clock_slowdown",
    "gpu_memory_pressure",
    "host_memory_pressure",
    "io_contention",
    "cpu_contention",
    "network_contention",
    "gpu_contention",
    "gpu_starvation",
    "straggler",
    "hang",
    "idle_allocation",
    "hardware_fault",
    "application_fault",
    "telemetry_gap",
    "anomaly",
    "misplacement",
)
SEVERITIES = ("info", "warning", "critical")
# A lost GPU or a job about to die has no price yet, and must not sink below all that have one.
URGENT = pl.col("lost_gpu_seconds").is_null() & (pl.col("severity") == "critical")
Finding = Mapping[str, Any]
_NOT_ENDED = pl.col("end").is_null()
_MOST_NAMED = 4
_COST = "_gpu_seconds"
_ACRONYMS = {
    word.lower(): word for word in ("GPU", "GPUs", "CPU", "CPUs", "SM", "ECC", "PCI", "PCIe", "NUMA")
}


def runbook_of(kind: str) -> str:
    return f"docs/runbooks/{kind}.md"


def finding_json(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of `findings` as `--json` prints it."""
    return row_json(row) | {"evidence": evidence_of(row)}


def row_json(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of a revised table, with RFC 3339 times and without its revision."""
    return {
        name: value.astimezone(UTC).isoformat().replace("+00:00", "Z")
        if isinstance(value, datetime)
        else value
        for name, value in row.items()
        if name != "revision"
    }


def evidence_of(finding: Mapping[str, Any]) -> dict[str, Any]:
    return msgspec.json.decode(finding["evidence"] or "{}", type=dict[str, Any])


def worst_first(findings: pl.DataFrame) -> pl.DataFrame:
    """Open before ended, then by severity, cost and recency."""
    rank = pl.col("severity").replace_strict({name: n for n, name in enumerate(SEVERITIES)}, default=None)
    return findings.sort(
        pl.col("end").is_null(), rank, "lost_gpu_seconds", "start", "id", descending=True, nulls_last=True
    )


def members(finding: Mapping[str, Any], field: str) -> list[Any]:
    """The nodes, GPUs or jobs of a finding, whether it has one (`node`) or several (`nodes`)."""
    return [value for value in finding[f"{field}s"] or [finding[field]] if value is not None]


def place(finding: Mapping[str, Any]) -> str:
    """Such as "node7, GPUs 0, 1"."""
    nodes, gpus = members(finding, "node"), members(finding, "gpu")
    if len(nodes) != 1:
        return some_of(nodes, "nodes") if nodes else f"cluster {finding['cluster']}"
    if not gpus:
        return str(nodes[0])
    label = "GPU " if len(gpus) == 1 else "GPUs " if len(gpus) <= _MOST_NAMED else ""
    return f"{nodes[0]}, {label}{some_of(gpus, 'GPUs')}"


def some_of(names: list[Any], plural: str) -> str:
    return ", ".join(map(str, names)) if len(names) <= _MOST_NAMED else f"{len(names):,} {plural}"


def clock(moment: datetime, zone: tzinfo = UTC) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}"


def zoned_clock(moment: datetime, zone: tzinfo) -> str:
    return f"{clock(moment, zone)} {moment.astimezone(zone):%Z}"


def period(finding: Mapping[str, Any], zone: tzinfo = UTC) -> str:
    start, end = finding["start"], finding["end"]
    if end is None:
        state = "open when the log ends" if finding["imported"] else "still open"
        return f"since {zoned_clock(start, zone)}, {state}"
    return f"{zoned_clock(start, zone)}, ended after {duration((end - start).total_seconds())}"


def cost(lost_gpu_seconds: float | None) -> str:
    if lost_gpu_seconds is None:
        return "not estimated"
    if lost_gpu_seconds < 60:
        return f"{lost_gpu_seconds:.0f} GPU-seconds"
    if lost_gpu_seconds < 3600:
        return f"{lost_gpu_seconds / 60:.1f} GPU-minutes"
    return f"{lost_gpu_seconds / 3600:,.1f} GPU-hours"


def facts(finding: Mapping[str, Any]) -> dict[str, str]:
    """What goes under a finding's summary, by label."""
    jobs = some_of(members(finding, "job"), "jobs")
    owner = [jobs, finding["user"] and f"user {finding['user']}"]
    lines = {
        "Where": place(finding),
        "Job": ", ".join(filter(None, owner)),
        "When": period(finding),
        "Cost": cost(finding["lost_gpu_seconds"]),
    }
    return {label: text for label, text in lines.items() if text}


def figures(finding: Mapping[str, Any]) -> dict[str, str]:
    """A finding's evidence under its own names, rounded for reading."""
    return {name: _figure(name, value) for name, value in evidence_of(finding).items()}


def label_of(name: str) -> str:
    """A figure's name in words, less the unit that its value shows."""
    if unit := unit_of(name):
        name = name.rsplit("_", {"bytes/s": 3, "1/s": 2}.get(unit, 1))[0]
    return " ".join(_ACRONYMS.get(word, word) for word in name.removesuffix(_COST).split("_"))


def _figure(name: str, value: object) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(_figure(name, each) for each in value) or "none"
    if isinstance(value, int | float):
        return cost(value) if name.endswith(_COST) else quantity(value, unit_of(name))
    return str(value)


def quantity(value: float, unit: str) -> str:
    if unit.startswith("bytes") and value >= 10 * 2**20:
        return size(value) + unit.removeprefix("bytes")
    if unit == "s" and value >= 90:
        return duration(value)
    if unit == "s" and 0 < value < 0.1:
        return quantity(value * 1000, "ms")
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("", "%") else f"{number} {unit.removeprefix('1')}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(findings: pl.DataFrame, is_open: pl.Expr = _NOT_ENDED) -> str:
    """One sentence that counts the findings by state and severity."""
    if findings.is_empty():
        return "No findings."
    counts = ((name, (findings["severity"] == name).sum()) for name in reversed(SEVERITIES))
    severities = ", ".join(f"{count:,} {name}" for name, count in counts if count)
    return f"{counted(findings.height, 'finding')} ({findings.filter(is_open).height:,} open): {severities}."
