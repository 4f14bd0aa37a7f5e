"""Both stages over recorded data, with no transport between them."""

from collections.abc import Iterable
from itertools import count, zip_longest

import msgspec
import polars as pl

from gpulens_core.settings import Settings
from gpulens_core.store.models import TimedModel
from gpulens_core.tables import LABELS, SCHEMAS, TIME, conform
from gpulens_pipeline.batch import CLOCK_SCHEMA, NODE, Batch, Mark
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.engine import Engine
from gpulens_pipeline.event_time import closed_until
from gpulens_pipeline.gangs import CLOCKS, Gangs
from gpulens_pipeline.learning.timetable import Timetable
from gpulens_pipeline.ledger import news
from gpulens_pipeline.packed_rows import encode_rows
from gpulens_pipeline.stage import Frames, Stamp
from gpulens_pipeline.summary import Summary
from gpulens_pipeline.usage import HOST_USAGE, USAGE, host_usage_of, usage_of
from gpulens_pipeline.verdicts import Verdict

# A symptom last seen longer than this before its node's log ends is over.
_STILL_THERE_MS = 90_000


class Diagnosis:
    def __init__(self, settings: Settings, models: Iterable[TimedModel] = ()) -> None:
        """Each of the learned `models` applies to the windows that close from its time on.

        `gpulens_core.store.models.models_between` gives a store's. With none, there is no `anomaly`.
        """
        self._timetable = Timetable(models)
        self._settings = settings
        self._engine = Engine(settings)
        self._gangs = Gangs(settings)
        self._verdicts: dict[str, Verdict] = {}
        self._usage = [USAGE.to_frame()]
        self._hosts = [HOST_USAGE.to_frame()]
        self._last_ms: dict[tuple[str, str], int] = {}

    def feed(self, tables: Frames) -> Frames:
        """Take samples and events, and return the tables to store.

        Calls come in time order and never split one timestamp. Any column but `ts`, `cluster` and `node`
        may be missing.
        """
        window_ms = self._settings.pipeline.window_s * 1000
        tables = {table: _complete(rows, table, window_ms) for table, rows in tables.items() if rows.height}
        if not tables:
            return {}
        moment = [*NODE, "clock_ms"]
        moments = pl.concat(
            rows.group_by(moment).agg(last_ms=pl.max("ts").dt.epoch("ms")) for rows in tables.values()
        )
        clock = (
            moments.select(moment).unique().sort("clock_ms", *NODE).with_columns(seq=pl.int_range(pl.len()))
        )
        for cluster, node, last_ms in moments.group_by(NODE).agg(pl.max("last_ms")).sort(NODE).iter_rows():
            self._last_ms[cluster, node] = last_ms
        numbered = {
            table: rows.join(clock, on=moment, maintain_order="left").drop("clock_ms")
            for table, rows in tables.items()
        }
        clock = conform(clock.with_columns(mark=int(Mark.NONE)), CLOCK_SCHEMA)
        return self._step(Batch(clock, numbered, self._timetable.due(clock)))

    def finish(self, revision: int) -> Frames:
        """The last features, and all findings and jobs. The end of the data is no gap."""
        ends = [
            (*key, seq, last_ms, int(Mark.FLUSH)) for seq, (key, last_ms) in enumerate(self._last_ms.items())
        ]
        tables = self._step(Batch(pl.DataFrame(ends, schema=CLOCK_SCHEMA, orient="row"), {}), final=True)
        cluster = ClusterStage(self._settings)
        verdicts = [self._at_end(verdict) for verdict in self._verdicts.values()]
        cluster.take(Summary("import", 0, 0, verdicts), 0)
        numbers = count(1)
        pieces = (pl.concat(parts).iter_slices(news.MAX_USAGE_ROWS) for parts in (self._usage, self._hosts))
        for on_gpus, on_hosts in zip_longest(*(map(encode_rows, each) for each in pieces), fillvalue=b""):
            cluster.take(Summary("import", next(numbers), 0, [], on_gpus=on_gpus, on_hosts=on_hosts), 0)
        # No more of any job will come.
        end_us = round(self._settings.pipeline.job_end_s * 1e6) + 1
        cluster.take(Summary("import", next(numbers), end_us, [], []), 0)
        cluster.settle(0)
        found = cluster.drain(Stamp("import", 0, revision)).tables
        return tables | {
            table: found.get(table, SCHEMAS[table].to_frame()).with_columns(imported=True)
            for table in ("findings", "jobs")
        }

    def _step(self, batch: Batch, final: bool = False) -> Frames:
        output = self._engine.step(batch)
        self._gangs.take(output.pulses, 0)
        of_gangs = self._gangs.judge(self._clocks(live=not final), 0, final=final)
        self._verdicts.update((verdict.id, verdict) for verdict in (*output.verdicts, *of_gangs))
        if "features" in output.tables:
            self._usage.append(usage_of(output.tables["features"], self._settings.pipeline.window_s))
        if "cgroup_samples" in output.tables:
            self._hosts.append(host_usage_of(output.tables["cgroup_samples"]))
        return output.tables

    def _clocks(self, live: bool) -> pl.DataFrame:
        timing, now_ms = self._settings.pipeline, max(self._last_ms.values(), default=0)
        window_ms = timing.window_s * 1000
        rows = [
            (*node, closed_until(last_ms - last_ms % window_ms, timing, live), now_ms - last_ms, live)
            for node, last_ms in self._last_ms.items()
        ]
        return pl.DataFrame(rows, schema=CLOCKS, orient="row")

    def _at_end(self, verdict: Verdict) -> Verdict:
        last_ms = self._last_ms[verdict.cluster, verdict.node]
        over = not verdict.lasting and last_ms - verdict.until_us // 1000 > _STILL_THERE_MS
        if over and verdict.closed_at is None:
            return msgspec.structs.replace(verdict, closed_at=2**62)
        return verdict


def _complete(rows: pl.DataFrame, table: str, window_ms: int) -> pl.DataFrame:
    labels = {name: SCHEMAS[table][name] for name in LABELS[table] if name in rows}
    simulated = pl.col("simulated").fill_null(False) if "simulated" in rows else pl.lit(False)
    # Sorted samples are never late, so a window's can arrive together. Events keep their own moments.
    step_ms = 1 if table == "events" else window_ms
    return rows.cast({"ts": TIME, **labels}).with_columns(  # type: ignore[dict-item]
        clock_ms=pl.col("ts").dt.epoch("ms") // step_ms * step_ms, simulated=simulated
    )
