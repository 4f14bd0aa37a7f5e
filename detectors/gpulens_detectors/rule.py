"""What a detector is made of: rules that pick symptoms out of features or events."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from gpulens_core.records import EventKind

INFO, WARNING, CRITICAL = (pl.lit(level) for level in (1, 2, 3))

Evidence = dict[str, Any]

# How an episode stands to the others of its job:
#   fault    stands alone;
#   brake    slows its GPU, and so every GPU that waits for that one;
#   fatal    takes its GPU out of the job, whose other GPUs may hang;
#   effect   is part of the incident that explains it, if there is one;
#   aside    only adds to an incident, and never makes one.
Role = Literal["fault", "brake", "fatal", "effect", "aside"]

GPU = pl.col("gpu_key")
GPU_AND_RUN = pl.concat_str("gpu_key", "run_id", separator="/", ignore_nulls=True)


@dataclass(frozen=True)
class Figure:
    """One piece of evidence, and how it is summed up over an episode. A mean is weighted by time."""

    value: pl.Expr
    over: Literal["mean", "max", "min", "sum", "first", "last"]

    def parts(self, name: str, seconds: pl.Expr) -> dict[str, pl.Expr]:
        if self.over != "mean":
            return {name: self.value}
        return {name: self.value * seconds, f"{name}_weight": pl.when(self.value.is_not_null()).then(seconds)}

    def merged(self, name: str) -> list[pl.Expr]:
        column = pl.col(name)
        if self.over == "mean":
            return [column.sum(), pl.col(f"{name}_weight").sum()]
        if self.over in ("first", "last"):
            return [getattr(column, self.over)(ignore_nulls=True)]
        return [getattr(column, self.over)()]

    def result(self, name: str, episode: Mapping[str, Any]) -> Any:
        if self.over != "mean":
            return episode.get(name)
        weight = episode.get(f"{name}_weight")
        return episode[name] / weight if weight else None


def figures(over: Literal["mean", "max", "min", "sum", "first", "last"], *names: str) -> dict[str, Figure]:
    """Evidence that is columns under their own names."""
    return {name: Figure(pl.col(name), over) for name in names}


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str  # part of a finding's id, and of the saved state
    kind: str
    headline: str
    when: pl.Expr
    evidence: Mapping[str, Figure]
    explain: Callable[[Evidence], tuple[str, str]]  # why and how bad; then what to do
    clear_s: float | None  # the quiet that ends an episode; None if only a recovery does
    source: Literal["features", "events", "gangs"] = "features"
    severity: pl.Expr = field(default_factory=lambda: WARNING)
    subject: pl.Expr = field(default_factory=lambda: GPU)  # each has its own episodes
    group_by: Literal["node", "run", "subject"] = "node"  # whose episodes make one incident
    priority: int = 0  # in an incident, the highest tells the story
    hold_s: float = 0  # seconds of the symptom that open an episode, or raise its severity
    least_windows: int = 2  # however long each stands for: one sample proves nothing
    least_share: float = 0.3  # a symptom that is rarer than this fades before it gets there
    share: pl.Expr = field(default_factory=lambda: pl.lit(1.0))  # of the window that shows the symptom
    lost_share: pl.Expr = field(default_factory=lambda: pl.lit(None, pl.Float64))  # of the window's GPU time
    recovered: pl.Expr | None = None  # the windows that end an episode at once
    ended_by: tuple[EventKind, ...] = ()  # for their subject; for the whole node if they have none
    per_gpu: bool = True  # whether its figures are about one GPU
    owner_prefix: str = ""
    role: Role = "fault"
    # Episodes of one kind on different nodes that give the same text here are one incident.
    shared: pl.Expr = field(default_factory=lambda: pl.lit(None, pl.String))
    together_s: float | None = None  # but only if they began within this time of each other


def critical_if(condition: pl.Expr, otherwise: pl.Expr = WARNING) -> pl.Expr:
    return pl.when(condition).then(CRITICAL).otherwise(otherwise)


def phrase(template: str, evidence: Evidence) -> str:
    """The template filled in, or nothing where the data lacks one of its figures."""
    try:
        return template.format_map(evidence)
    except KeyError:
        return ""
