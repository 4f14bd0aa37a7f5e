"""The node stage: one partition's messages in; samples, features and a summary out."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from gpulens_core.settings import Settings
from gpulens_core.transport.base import Record
from gpulens_pipeline.batch import Mark
from gpulens_pipeline.engine import Engine
from gpulens_pipeline.event_time import closed_until
from gpulens_pipeline.intake import SECOND, Intake, IntakeState
from gpulens_pipeline.packed_rows import encode_rows
from gpulens_pipeline.pulses import encode_pulses
from gpulens_pipeline.register import Register
from gpulens_pipeline.stage import Drained, Frames, Stamp
from gpulens_pipeline.summary import NodeClock, Summary, encode_summary, from_frame, to_frame
from gpulens_pipeline.unpack import to_batch
from gpulens_pipeline.usage import host_usage_of, usage_of
from gpulens_pipeline.verdicts import Verdict


class NodeStage:
    def __init__(self, settings: Settings, state: Frames | None = None) -> None:
        saved = dict(state or {})
        self._timing = settings.pipeline
        self._intake = Intake(settings.pipeline, from_frame(saved.pop("intake", None), IntakeState))
        self._engine = Engine(settings, saved)
        self._begin_output()

    def _begin_output(self) -> None:
        self._tables: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        self._verdicts: dict[str, Verdict] = {}
        self._pulses: list[pl.DataFrame] = []
        self._reported_us = self._intake.arrived_us
        self._intake.register = Register()
        self._node_stopped = False
        self.urgent = False

    def consume(self, records: Sequence[Record]) -> None:
        arrivals = list(self._intake.read(records))
        if not arrivals:
            return
        self._node_stopped |= any(arrival.mark == Mark.FLUSH for arrival in arrivals)
        batch = to_batch(arrivals)
        del arrivals  # as large as the batch
        output = self._engine.step(batch)
        for table, rows in output.tables.items():
            self._tables[table].append(rows)
        self._verdicts.update((verdict.id, verdict) for verdict in output.verdicts)
        self._pulses += [output.pulses] if output.pulses.height else []
        self.urgent |= output.urgent or self._node_stopped

    @property
    def has_output(self) -> bool:
        # Even with all its nodes silent, the cluster stage needs this partition's watermark to move.
        overdue = abs(self._intake.arrived_us - self._reported_us) > self._timing.job_end_s * SECOND
        found = bool(self._tables or self._verdicts or self._intake.register)
        return found or (overdue and self._intake.expects_nodes)

    def drain(self, stamp: Stamp) -> Drained:
        tables = {table: pl.concat(parts) for table, parts in self._tables.items()}
        tables |= self._intake.register.tables()
        features, cgroups = tables.get("features"), tables.get("cgroup_samples")
        summary = Summary(
            lane=stamp.lane,
            number=stamp.number,
            watermark_us=self._intake.arrived_us,
            verdicts=list(self._verdicts.values()),
            on_gpus=b"" if features is None else encode_rows(usage_of(features, self._timing.window_s)),
            node_stopped=self._node_stopped,
            clocks=[
                NodeClock(
                    node.cluster, node.name, closed_until(node.clock_us // 1000, self._timing, live), live
                )
                for node in self._intake.state().nodes
                if node.status != "forgotten"
                for live in [node.status == "live"]
            ],
            pulses=encode_pulses(pl.concat(self._pulses)) if self._pulses else b"",
            on_hosts=b"" if cgroups is None else encode_rows(host_usage_of(cgroups)),
            hearsay=dict(self._intake.register.hearsay),
        )
        self._begin_output()
        return Drained(tables, encode_summary(summary))

    def state(self) -> Frames:
        return self._engine.state() | {"intake": to_frame(self._intake.state())}
