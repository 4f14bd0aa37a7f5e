"""The `findings` table: verdicts that have one cause, told as one incident."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from gpulens_core.findings import SEVERITIES
from gpulens_core.text import printable
from gpulens_pipeline.verdicts import Verdict

Value = TypeVar("Value", int, str)


def group_of(verdict: Verdict) -> tuple[str, ...]:
    return verdict.cluster, verdict.node, verdict.kind, verdict.group


class Incident(msgspec.Struct):
    """It takes the id of the verdict that opened first."""

    id: str
    members: dict[str, Verdict] = {}

    @property
    def ended(self) -> bool:
        return all(member.closed_at is not None for member in self.members.values())

    def takes(self, verdict: Verdict) -> bool:
        """Whether the incident was still open when `verdict` opened."""
        return any(m.closed_at is None or m.closed_at >= verdict.opened_at for m in self.members.values())

    def row(self) -> dict[str, Any]:
        members = sorted(self.members.values(), key=lambda member: (member.opened_at, member.id))
        lead = max(members, key=lambda m: (m.priority, m.level, round(m.lost_s or 0)))
        owner = next((member for member in (lead, *members) if member.job is not None), lead)
        gpus = _distinct([member.gpu for member in members])
        costs = [member.lost_s for member in members if member.lost_s is not None]
        summary = f"{lead.headline} on {_place(lead, gpus)}{_owned_by(owner)}: {lead.detail}."
        return {
            **{
                name: getattr(lead, name)
                for name in ("kind", "cluster", "node", "gpu", "gpu_uuid", "simulated")
            },
            **{name: getattr(owner, name) for name in ("job", "run_id", "user")},
            "id": self.id,
            "severity": SEVERITIES[max(member.level for member in members) - 1],
            "start": min(member.start_us for member in members),
            "end": max(member.until_us for member in members) if self.ended else None,
            "summary": printable(summary),
            "evidence": msgspec.json.encode(lead.evidence).decode(),
            "lost_gpu_seconds": round(sum(costs), 1) if costs else None,
            "action": printable(lead.action),
            "nodes": [lead.node],
            "gpus": gpus,
            "gpu_uuids": _distinct([member.gpu_uuid for member in members]),
            "jobs": _distinct([member.job for member in members]),
        }


def _distinct(values: Sequence[Value | None]) -> list[Value]:
    return sorted({value for value in values if value is not None})


def _place(lead: Verdict, gpus: list[int]) -> str:
    if len(gpus) > 2 and gpus[-1] - gpus[0] == len(gpus) - 1:
        return f"{lead.node}, GPUs {gpus[0]}-{gpus[-1]}"
    if len(gpus) > 1:
        return f"{lead.node}, GPUs {', '.join(map(str, gpus))}"
    name = gpus[0] if gpus else lead.pci_bus_id or lead.gpu_uuid
    return lead.node if name is None else f"{lead.node}, GPU {name}"


def _owned_by(verdict: Verdict) -> str:
    if verdict.job is None:
        return ""
    return f" (job {verdict.job} of {verdict.user})" if verdict.user else f" (job {verdict.job})"
