"""An incident: verdicts that have one cause."""

from typing import TypeVar

import msgspec

from gpulens_pipeline.verdicts import Verdict

Value = TypeVar("Value", int, str)

CAUSE = "cause"


def layer_of(verdict: Verdict) -> str:
    """An incident sums its cause apart from each kind of effect."""
    return f"{verdict.role} {verdict.kind}" if verdict.role in ("effect", "aside") else CAUSE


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
    nodes: frozenset[str] = frozenset()
    waited_s: float = 0  # the part of `lost_s` that other GPUs lost by waiting
    opened_ms: int | None = None
    lost_by_run: dict[str, float] = {}  # "" is no run

    @classmethod
    def of(cls, verdict: Verdict) -> "Span":
        return cls(
            *(verdict, verdict, verdict.level, verdict.start_us, verdict.until_us, verdict.lost_s),
            *(_set_of(verdict.gpu), _set_of(verdict.gpu_uuid), _set_of(verdict.job), _set_of(verdict.node)),
            waited_s=verdict.evidence.get("waiting_gpu_seconds", 0),
            opened_ms=verdict.opened_ms,
            lost_by_run={verdict.run_id or "": verdict.lost_s or 0},
        )

    @classmethod
    def sum(cls, spans: list["Span"]) -> "Span":
        costs = sorted(span.lost_s for span in spans if span.lost_s is not None)
        return cls(
            lead=min((span.lead for span in spans), key=_rank),
            owner=min((span.owner for span in spans), key=lambda each: (each.job is None, _rank(each))),
            level=max(span.level for span in spans),
            start_us=min(span.start_us for span in spans),
            until_us=max(span.until_us for span in spans),
            lost_s=sum(costs) if costs else None,
            gpus=frozenset().union(*(span.gpus for span in spans)),
            gpu_uuids=frozenset().union(*(span.gpu_uuids for span in spans)),
            jobs=frozenset().union(*(span.jobs for span in spans)),
            nodes=frozenset().union(*(span.nodes or [span.lead.node] for span in spans)),
            waited_s=sum(span.waited_s for span in spans),
            opened_ms=min(span.opened_ms or span.lead.opened_ms for span in spans),
            lost_by_run=losses_by_run(spans),
        )


def losses_by_run(spans: list[Span]) -> dict[str, float]:
    losses: dict[str, float] = {}
    for span in spans:
        # An earlier release saved none.
        for run_id, lost_s in (span.lost_by_run or {span.owner.run_id or "": span.lost_s or 0}).items():
            losses[run_id] = losses.get(run_id, 0) + lost_s
    return losses


class Incident(msgspec.Struct):
    """It takes the id of the verdict that opened first. Those that have ended are kept only as sums."""

    id: str
    open: dict[str, Verdict] = {}
    past: Span | None = None  # of its cause
    past_layers: dict[str, Span] = {}  # of the rest

    @property
    def is_open(self) -> bool:
        return any(verdict.role != "aside" for verdict in self.open.values())

    @property
    def has_cause(self) -> bool:
        return self.past is not None or CAUSE in map(layer_of, self.open.values())

    def update(self, verdict: Verdict) -> None:
        self.open[verdict.id] = verdict
        if verdict.closed_at is not None:
            self._add_past(Span.of(self.open.pop(verdict.id)))

    def _add_past(self, span: Span) -> None:
        layer = layer_of(span.lead)
        if layer == CAUSE:
            self.past = Span.sum([span, *filter(None, [self.past])])
        else:
            self.past_layers[layer] = Span.sum([span, *filter(None, [self.past_layers.get(layer)])])

    def layers(self) -> list[Span]:
        spans: dict[str, list[Span]] = {}
        for span in (
            *filter(None, [self.past]),
            *self.past_layers.values(),
            *map(Span.of, self.open.values()),
        ):
            spans.setdefault(layer_of(span.lead), []).append(span)
        return [Span.sum(spans[layer]) for layer in sorted(spans)]


def _rank(verdict: Verdict) -> tuple[int, int, int, int, str]:
    weight = verdict.evidence.get("load_bytes", verdict.lost_s or 0)
    named = verdict.role == "aside" and "competing_job" in verdict.evidence
    return -verdict.priority, -verdict.level, -round(weight) - named, verdict.opened_at, verdict.id


def _set_of(value: Value | None) -> frozenset[Value]:
    return frozenset() if value is None else frozenset([value])
