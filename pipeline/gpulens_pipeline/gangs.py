"""Brings the pulses of a job's GPUs together, whichever partitions hold its nodes, and judges them.

A moment is judged once every node of the job has closed it, so the order of the summaries changes nothing.
"""

import polars as pl

from gpulens_core.settings import Settings
from gpulens_detectors import all_rules, hang, straggler, victims
from gpulens_detectors.gang import GANG, MOMENT
from gpulens_pipeline import episodes
from gpulens_pipeline.batch import NODE
from gpulens_pipeline.pulses import PULSES
from gpulens_pipeline.stage import Frames
from gpulens_pipeline.verdicts import Verdict, verdicts_of

_KEY = ["cluster", "gang"]
_NEVER_MS = 2**62
_ASSEMBLY_MS = 30_000  # for all the nodes of a new job to be heard of
_NOTHING = pl.DataFrame()
_MEMBERS = pl.Schema(
    dict.fromkeys((*_KEY, "node"), pl.String())
    | dict.fromkeys(("first", "last", "sighted_us", "judged"), pl.Int64())
)
# `closed_ms` is the end of a node's last closed window, and `behind_ms` how long ago that is.
CLOCKS = pl.Schema(
    dict.fromkeys(NODE, pl.String())
    | {"closed_ms": pl.Int64(), "behind_ms": pl.Int64(), "live": pl.Boolean()}
)


class Gangs:
    def __init__(self, settings: Settings, state: Frames | None = None) -> None:
        self._timing, self._limits = settings.pipeline, settings.detectors
        self._rules = [rule for rule in all_rules(self._limits) if rule.source == "gangs"]
        self._kept_ms = 1000 * max(rule.clear_s or 0 for rule in self._rules)
        self._state = {name: frame for name, frame in (state or {}).items() if name.startswith("gangs.")}
        self._pulses = self._state.pop("gangs.pulses", self._in_moments(PULSES.to_frame()))
        self._members = self._state.pop("gangs.members", _MEMBERS.to_frame())

    def state(self) -> Frames:
        state = self._state | {"gangs.pulses": self._pulses, "gangs.members": self._members}
        return {name: frame for name, frame in state.items() if frame.height}

    def take(self, pulses: pl.DataFrame, read_to_us: int) -> None:
        """`read_to_us` is the watermark of the partition that they come from."""
        if not pulses.height:
            return
        judged = self._members.group_by(_KEY).agg(pl.max("judged"))
        pulses = self._in_moments(pulses).join(judged, on=_KEY, how="left", maintain_order="left")
        in_time = pulses.filter(pl.col("known") > pl.col("judged").fill_null(0)).drop("judged")
        self._pulses = pl.concat([self._pulses, in_time], how="diagonal_relaxed")
        seen = pulses.group_by(*_KEY, "node").agg(
            first=pl.min("known"), last=pl.max("known"), sighted_us=pl.lit(read_to_us, pl.Int64)
        )
        self._members = (
            pl.concat([self._members, seen], how="diagonal")
            .group_by(*_KEY, "node")
            .agg(pl.min("first"), pl.max("last"), pl.min("sighted_us"), pl.max("judged"))
        )

    def _in_moments(self, pulses: pl.DataFrame) -> pl.DataFrame:
        """Nodes that are sampled slowly report different windows, so a moment spans a whole interval."""
        window_s = self._timing.window_s
        span_s = ((pl.col("sampled_s") - 1) / window_s).ceil().clip(1).cast(pl.Int64) * window_s
        return pulses.with_columns(
            gang=GANG,
            known=(pl.col("window") // (span_s * 1000) + 1) * span_s * 1000,
            sampled_s=pl.when(span_s > window_s).then(span_s).otherwise("sampled_s").cast(pl.Float64),
        )

    def judge(self, clocks: pl.DataFrame, horizon_us: int, *, final: bool = False) -> list[Verdict]:
        """Every partition has been read to `horizon_us`. If `final`, no more pulses will come."""
        if not self._members.height:
            return []
        # A gang whose time has jumped back is dropped, which ends its episodes, and forms anew.
        members = self._with_frontier(clocks, horizon_us, final).filter(~pl.col("jumped"))
        frontiers = members.group_by(_KEY).agg(watermark=pl.max("judged"))
        pulses = self._pulses.join(
            members.select(*_KEY, "node", "judged", "ahead"), on=[*_KEY, "node"], maintain_order="left"
        )
        due = (pl.col("known") <= pl.col("judged")).fill_null(False) | final
        self._pulses = pulses.filter(~due, ~pl.col("ahead")).drop("judged", "ahead")
        verdicts = self._advance(self._compared(pulses.filter(due), members), frontiers)
        gone = (pl.col("last") + self._kept_ms < pl.col("judged")) & ~pl.col("silent")
        self._members = members.filter(~gone.fill_null(False)).select(_MEMBERS.names())
        return verdicts

    def _with_frontier(self, clocks: pl.DataFrame, horizon_us: int, final: bool) -> pl.DataFrame:
        """The members, with `judged` moved up to the last moment that their whole gang has closed."""
        # A node with a wrong clock, or with a long backlog, is not waited for.
        behind = pl.col("behind_ms")
        astray_ms = behind - behind.sort_by(behind.abs(), behind, nulls_last=True).first().over(_KEY)
        deadline_ms = self._timing.cluster_deadline_s * 1000
        awaited = pl.col("live") & (pl.col("astray_ms").abs() <= deadline_ms)
        closed = pl.when(pl.col("astray_ms") >= -deadline_ms).then("closed_ms")
        frontier = pl.coalesce(pl.when(awaited).then(closed).min(), closed.max(), _NEVER_MS).over(_KEY)
        assembled = (frontier >= pl.min("first").over(_KEY) + _ASSEMBLY_MS) & (
            pl.min("sighted_us").over(_KEY) <= horizon_us
        )
        return (
            self._members.join(clocks, on=NODE, how="left")
            .with_columns(astray_ms=astray_ms)
            .with_columns(
                judged=pl.max_horizontal(
                    pl.max("judged").over(_KEY), pl.when(assembled | final).then(frontier)
                ),
                jumped=(pl.max("judged").over(_KEY) - frontier > self._timing.clock_jump_s * 1000).fill_null(
                    False
                ),
                silent=pl.col("live").eq_missing(False) & (not final),
                ahead=(pl.col("astray_ms") < -deadline_ms).fill_null(False),
            )
        )

    def _compared(self, pulses: pl.DataFrame, members: pl.DataFrame) -> pl.DataFrame:
        worth = straggler.worth_comparing(self._limits) | victims.WORTH_COMPARING | hang.WORTH_COMPARING
        moments = pulses.group_by(MOMENT).agg(worth=worth).filter("worth")
        if not moments.height:
            return _NOTHING
        known = pl.col("known")
        belongs = (pl.col("first") <= known) & ((known <= pl.col("last") + self._kept_ms) | pl.col("silent"))
        sizes = moments.join(members, on=_KEY).group_by(MOMENT).agg(job_nodes=belongs.sum())
        rows = (
            pulses.join(sizes, on=MOMENT, maintain_order="left")
            .unique([*MOMENT, "node", "gpu_key"], keep="first")
            .sort(*MOMENT, "node", "gpu_key")
            .with_columns(pl.col(pl.Float32).cast(pl.Float64))
            .with_columns(job_gpus=pl.len().over(MOMENT).cast(pl.Int64), order=pl.lit(0, pl.Int64))
        )
        return hang.compare(victims.compare(straggler.compare(rows, self._limits)), self._limits)

    def _advance(self, rows: pl.DataFrame, frontiers: pl.DataFrame) -> list[Verdict]:
        verdicts = []
        for rule in self._rules:
            name = f"gangs.episodes.{rule.name}"
            found = episodes.accumulate(rule, {"gangs": rows}, self._state.get(name, _NOTHING))
            if found.height:
                found = found.with_columns(gang=GANG).join(
                    frontiers, on=_KEY, how="left", maintain_order="left"
                )
                found = found.with_columns(pl.col("watermark").fill_null(_NEVER_MS)).drop("gang")
                found = episodes.close(rule, found)
            self._state[name] = episodes.still_open(found)
            verdicts += verdicts_of(rule, found)
        return verdicts
