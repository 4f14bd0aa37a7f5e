"""What the node stage tells the cluster stage about one episode."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import msgspec
import polars as pl

from gpulens_core.records import EPOCH_MS
from gpulens_detectors.rule import Evidence, Role, Rule

_URGENT_HOLD_S = 15


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """The whole of an episode so far: a later verdict with the same id replaces it."""

    id: str
    kind: str
    group: str  # verdicts of one kind that share it, and overlap in time, are one incident
    priority: int
    level: int  # 1 to 3, into SEVERITIES
    cluster: str
    node: str
    gpu: int | None
    gpu_uuid: str | None
    pci_bus_id: str | None
    job: str | None
    run_id: str | None
    user: str | None
    simulated: bool
    start_us: int
    until_us: int  # when the symptom was last seen, or its recovery
    opened_at: int  # these two are engine time
    closed_at: int | None
    lasting: bool  # quiet does not end it
    per_gpu: bool
    headline: str
    detail: str
    action: str
    evidence: Evidence
    lost_s: float | None
    role: Role = "fault"
    shared: str | None = None
    together_s: float | None = None
    urgent: bool = True  # it waits for no other partition

    @property
    def opened_ms(self) -> int:
        """On the wall clock, by which nodes are compared."""
        return self.opened_at % EPOCH_MS

    @property
    def closed_ms(self) -> float:
        return math.inf if self.closed_at is None else self.opened_ms + self.closed_at - self.opened_at


def verdicts_of(rule: Rule, episodes: pl.DataFrame) -> list[Verdict]:
    """A verdict for each episode that has opened, and changed or ended in this step."""
    if not episodes.height:
        return []
    told = episodes.filter(pl.col("level") > 0, pl.col("changed") | pl.col("closed_at").is_not_null())
    return [_verdict(rule, row) for row in told.iter_rows(named=True)]


def is_news(episodes: pl.DataFrame) -> bool:
    """Whether any episode opened, rose or ended."""
    if not episodes.height:
        return False
    rose = pl.col("level") > pl.col("level_before").fill_null(0)
    return episodes.filter(rose | ((pl.col("level") > 0) & pl.col("closed_at").is_not_null())).height > 0


def _verdict(rule: Rule, row: Mapping[str, Any]) -> Verdict:
    figures = {name: figure.result(f"evidence_{name}", row) for name, figure in rule.evidence.items()}
    evidence: Evidence = {name: _rounded(value) for name, value in figures.items() if value is not None}
    if rule.source == "events":
        evidence["count"] = row["count"]
    elif rule.hold_s:
        evidence["observed_s"] = round(row["seconds"])
    detail, action = rule.explain(evidence)
    identity = msgspec.json.encode([rule.name, row["cluster"], row["node"], row["subject"], row["start_us"]])
    group = {"node": "", "run": row["run_id"] or "", "subject": row["subject"]}[rule.group_by]
    copied = (
        "level",
        "cluster",
        "node",
        "gpu",
        "gpu_uuid",
        "pci_bus_id",
        "job",
        "run_id",
        "user",
        "start_us",
    )
    return Verdict(
        **{name: row[name] for name in (*copied, "closed_at", "lost_s")},
        # An event comes after the windows that closed at the same moment, perhaps in a later batch.
        opened_at=row["opened_at"] + (rule.source == "events"),
        id=hashlib.sha256(identity).hexdigest()[:16],
        kind=rule.kind,
        group=group,
        priority=rule.priority,
        simulated=bool(row["simulated"]),
        until_us=max(row["until_us"], row["recovered_us"] or 0),
        lasting=rule.clear_s is None,
        per_gpu=rule.per_gpu,
        headline=rule.headline,
        detail=detail,
        action=action,
        evidence=evidence,
        role=rule.role,
        shared=row["shared"],
        together_s=rule.together_s,
        urgent=rule.hold_s <= _URGENT_HOLD_S or not (row["shared"] or rule.role == "effect"),
    )


def _rounded(value: Any) -> Any:
    """Whole numbers from 100 up, and three figures below: no more than was measured."""
    if not isinstance(value, float):
        return value
    return round(value) if abs(value) >= 100 or value.is_integer() else float(f"{value:.3g}")
