"""Brings the pulses of a job's GPUs together, whichever partitions hold its nodes, and judges them.

A moment is judged once every node of the job has closed it, so the order of the summaries changes nothing.
"""

from collections.abc import Sequence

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
_MEMBER = [*_KEY, "node"]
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
        self._arrived: list[tuple[pl.DataFrame, int]] = []

    def state(self) -> Frames:
        self._admit()
        state = self._state | {"gangs.pulses": self._pulses, "gangs.members": self._members}
        return {name: frame for name, frame in state.items() if frame.height}

    def take(self, pulses: pl.DataFrame, read_to_us: int) -> None:
        """`read_to_us` is the watermark of the partition that they come from."""
        if pulses.height:
            self._arrived.append((pulses, read_to_us))

    def _admit(self) -> None:
        """Work on frames has a fixed cost, so it is done for all the summaries since the last time."""
        arrived, self._arrived = self._arrived, []
        if not arrived:
            return
        pulses = self._in_moments(pl.concat([each for each, _ in arrived], how="diagonal_relaxed"))
        sighted_us = pl.concat(
            pl.Series([at_us], dtype=pl.Int64).new_from_index(0, each.height) for each, at_us in arrived
        )
        seen = (
            pulses.lazy()
            .with_columns(sighted_us=sighted_us)
            .group_by(_MEMBER)
            .agg(pl.min("sighted_us"), first=pl.min("known"), last=pl.max("known"))
        )
        judged = self._members.group_by(_KEY).agg(pl.max("judged"))
        in_time = pulses["known"] > _looked_up(pulses, judged, _KEY)["judged"].fill_null(0)
        self._pulses = pl.concat([self._pulses, pulses.filter(in_time)], how="diagonal_relaxed")
        self._members = (
            pl.concat([self._members.lazy(), seen], how="diagonal")
            .group_by(_MEMBER)
            .agg(pl.min("first"), pl.max("last"), pl.min("sighted_us"), pl.max("judged"))
            .collect(engine="in-memory")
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
        self._admit()
        if not self._members.height:
            return []
        # A gang whose time has jumped back is dropped, which ends its episodes, and forms anew.
        members = self._with_frontier(clocks, horizon_us, final).filter(~pl.col("jumped"))
        frontiers = members.filter(members["number"].is_first_distinct()).select(*_KEY, watermark="judged")
        pulses = self._pulses
        own = _looked_up(pulses, members.select(*_MEMBER, "judged", "ahead"), _MEMBER)
        known_member = own["ahead"].is_not_null()
        due = known_member & ((pulses["known"] <= own["judged"]).fill_null(False) | final)
        self._pulses = pulses.filter(known_member & ~due & ~own["ahead"])
        verdicts = self._advance(self._compared(pulses, due, members), frontiers)
        gone = (pl.col("last") + self._kept_ms < pl.col("judged")) & ~pl.col("silent")
        self._members = members.filter(~gone.fill_null(False)).select(_MEMBERS.names())
        return verdicts

    def _with_frontier(self, clocks: pl.DataFrame, horizon_us: int, final: bool) -> pl.DataFrame:
        """The members, with `judged` moved up to the last moment that their whole gang has closed."""
        # A node with a wrong clock, or with a long backlog, is not waited for.
        behind, gang = pl.col("behind_ms"), "number"
        nearest = pl.when(behind.abs() == behind.abs().min().over(gang)).then(behind).min().over(gang)
        deadline_ms = self._timing.cluster_deadline_s * 1000
        awaited = pl.col("live") & (pl.col("astray_ms").abs() <= deadline_ms)
        closed = pl.when(pl.col("astray_ms") >= -deadline_ms).then("closed_ms")
        frontier, judged = pl.col("frontier"), pl.col("judged")
        assembled = (frontier >= pl.min("first").over(gang) + _ASSEMBLY_MS) & (
            pl.min("sighted_us").over(gang) <= horizon_us
        )
        return (
            self._members.lazy()
            .join(clocks.lazy(), on=NODE, how="left")
            .with_row_index(gang)  # windows over one number are quicker than over two names
            .with_columns(pl.min(gang).over(_KEY))
            .with_columns(judged.max().over(gang), astray_ms=behind - nearest)
            .with_columns(
                frontier=pl.coalesce(
                    pl.when(awaited).then(closed).min().over(gang), closed.max().over(gang), _NEVER_MS
                )
            )
            .with_columns(
                judged=pl.max_horizontal(judged, pl.when(assembled | final).then(frontier)),
                jumped=(judged - frontier > self._timing.clock_jump_s * 1000).fill_null(False),
                silent=pl.col("live").eq_missing(False) & (not final),
                ahead=(pl.col("astray_ms") < -deadline_ms).fill_null(False),
            )
            .collect(engine="in-memory")
        )

    def _compared(self, pulses: pl.DataFrame, due: pl.Series, members: pl.DataFrame) -> pl.DataFrame:
        worth = straggler.worth_comparing(self._limits) | victims.WORTH_COMPARING | hang.WORTH_COMPARING
        judged = pulses[list({*MOMENT, *worth.meta.root_names()})].filter(due)
        moments = judged.lazy().group_by(MOMENT).agg(worth=worth).filter("worth").collect(engine="in-memory")
        if not moments.height:
            return _NOTHING
        known = pl.col("known")
        belongs = (pl.col("first") <= known) & ((known <= pl.col("last") + self._kept_ms) | pl.col("silent"))
        sizes = moments.join(members, on=_KEY).group_by(MOMENT).agg(job_nodes=belongs.sum())
        job_nodes = _looked_up(pulses, sizes, MOMENT)["job_nodes"]
        rows = (
            pulses.with_columns(job_nodes)
            .filter(due & job_nodes.is_not_null())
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


def _looked_up(rows: pl.DataFrame, table: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """The table's row for each of `rows`. A join of the whole would copy all their columns."""
    return rows[list(key)].join(table, on=key, how="left", maintain_order="left")
