"""The `findings` table: verdicts that have one cause, told as one incident."""

from functools import reduce
from typing import Any, TypeVar

import msgspec

from gpulens_core.findings import SEVERITIES
from gpulens_core.text import printable
from gpulens_pipeline.verdicts import Verdict

Value = TypeVar("Value", int, str)


def group_of(verdict: Verdict) -> tuple[str, ...]:
    return verdict.cluster, verdict.node, verdict.kind, verdict.group


class Span(msgspec.Struct, frozen=True):
    """What some verdicts add up to."""

    lead: Verdict  # the one that tells the story
    owner: Verdict  # the best of those that name a job
    level: int
    start_us: int
    until_us: int
    lost_s: float | None
    gpus: frozenset[int]
    gpu_uuids: frozenset[str]
    jobs: frozenset[str]

    @classmethod
    def of(cls, verdict: Verdict) -> "Span":
        named = (_set_of(verdict.gpu), _set_of(verdict.gpu_uuid), _set_of(verdict.job))
        return cls(
            verdict, verdict, verdict.level, verdict.start_us, verdict.until_us, verdict.lost_s, *named
        )

    def plus(self, other: "Span") -> "Span":
        costs = [cost for cost in (self.lost_s, other.lost_s) if cost is not None]
        return Span(
            lead=min(self.lead, other.lead, key=_rank),
            owner=min(self.owner, other.owner, key=lambda verdict: (verdict.job is None, _rank(verdict))),
            level=max(self.level, other.level),
            start_us=min(self.start_us, other.start_us),
            until_us=max(self.until_us, other.until_us),
            lost_s=sum(costs) if costs else None,
            gpus=self.gpus | other.gpus,
            gpu_uuids=self.gpu_uuids | other.gpu_uuids,
            jobs=self.jobs | other.jobs,
        )


class Incident(msgspec.Struct):
    """It takes the id of the verdict that opened first. Those that have ended are kept only as a sum."""

    id: str
    group: tuple[str, ...]
    open: dict[str, Verdict] = {}
    past: Span | None = None
    closed_at: int = 0  # when the last of those ended

    def takes(self, verdict: Verdict) -> bool:
        """Whether the incident was still open when `verdict` opened."""
        return bool(self.open) or self.closed_at >= verdict.opened_at

    def update(self, verdict: Verdict) -> None:
        self.open[verdict.id] = verdict
        if verdict.closed_at is not None:
            ended = Span.of(self.open.pop(verdict.id))
            self.past = self.past.plus(ended) if self.past else ended
            self.closed_at = max(self.closed_at, verdict.closed_at)

    def row(self) -> dict[str, Any]:
        span = reduce(Span.plus, filter(None, [self.past, *map(Span.of, self.open.values())]))
        lead, gpus = span.lead, sorted(span.gpus)
        whose = (
            f" (figures for GPU {lead.gpu})"
            if len(gpus) > 1 and lead.per_gpu and lead.gpu is not None
            else ""
        )
        summary = f"{lead.headline} on {_place(lead, gpus)}{_owned_by(span.owner)}: {lead.detail}{whose}."
        return {
            **{
                name: getattr(lead, name)
                for name in ("kind", "cluster", "node", "gpu", "gpu_uuid", "simulated")
            },
            **{name: getattr(span.owner, name) for name in ("job", "run_id", "user")},
            "id": self.id,
            "severity": SEVERITIES[span.level - 1],
            "start": span.start_us,
            "end": None if self.open else span.until_us,
            "summary": printable(summary),
            "evidence": msgspec.json.encode(lead.evidence).decode(),
            "lost_gpu_seconds": None if span.lost_s is None else round(span.lost_s, 1),
            "action": printable(lead.action),
            "nodes": [lead.node],
            "gpus": gpus,
            "gpu_uuids": sorted(span.gpu_uuids),
            "jobs": sorted(span.jobs),
        }


def _rank(verdict: Verdict) -> tuple[int, int, int, int, str]:
    return -verdict.priority, -verdict.level, -round(verdict.lost_s or 0), verdict.opened_at, verdict.id


def _set_of(value: Value | None) -> frozenset[Value]:
    return frozenset() if value is None else frozenset([value])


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
