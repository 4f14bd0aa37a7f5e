"""What the terminal, the report and the dashboard put under a finding's summary."""

from collections.abc import Mapping
from typing import Any

from gpulens_core.findings import cost, counted, evidence_of, facts, members, place, some_of


def details(finding: Mapping[str, Any], *, in_full: bool = False) -> dict[str, str]:
    """Its facts by label, with its reach, whose time was lost, and who is to blame."""
    evidence, nodes = evidence_of(finding), members(finding, "node")
    lines = {}
    for label, text in facts(finding).items():
        lines[label] = text
        if label == "Where" and len(nodes) > 1:
            lines[label] += _reach(finding)
            if in_full and ", ".join(nodes) != place(finding):
                lines["Nodes"] = ", ".join(nodes)
    if len(jobs := members(finding, "job")) > 1:  # `user` is the owner of only one of them
        lines["Job"] = ", ".join(jobs) if in_full else some_of(jobs, "jobs")
    if waiting := evidence.get("waiting_gpus"):
        lines["Cost"] += _waiting_share(
            waiting, evidence.get("waiting_gpu_seconds"), finding["lost_gpu_seconds"]
        )
    if rival := evidence.get("competing_job"):
        lines["Cause"] = f"the competing job {rival}"
    elif evidence.get("cause_known") is False:
        lines["Cause"] = "the data does not settle it"
    return lines


def has_focus(finding: Mapping[str, Any]) -> bool:
    """Whether `node` and `gpu` mean something. All of a hung job's nodes are alike, unless a rank is odd."""
    return bool(finding["kind"] != "hang" or finding["gpu"] is not None)


def _reach(finding: Mapping[str, Any]) -> str:
    # Indexes repeat from node to node, so only UUIDs can be counted.
    uuids = finding["gpu_uuids"]
    text = f" ({counted(len(uuids), 'GPU')})" if uuids else ""
    if not has_focus(finding):
        return text
    worst = finding["node"] + ("" if finding["gpu"] is None else f", GPU {finding['gpu']}")
    return f"{text}; {'the odd one is' if finding['kind'] == 'hang' else 'worst on'} {worst}"


def _waiting_share(gpus: int, waited_s: float | None, lost_s: float | None) -> str:
    others = counted(gpus, "other GPU")
    if not (waited_s and lost_s):
        return f"; {others} waited"
    return f", of which {cost(waited_s)} ({waited_s / lost_s:.0%}) on {others} that waited"
