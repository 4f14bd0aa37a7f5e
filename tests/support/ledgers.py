"""The ledger of jobs, driven by hand with no engine."""

import polars as pl

from gpulens_core import wire
from gpulens_core.scheduling import SchedulerJob
from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.tables import SCHEMAS
from gpulens_pipeline.ledger.book import Ledger
from gpulens_pipeline.packed_rows import encode_rows
from gpulens_pipeline.register import Register
from gpulens_pipeline.released_usage import Usage, usage_frame
from gpulens_pipeline.summary import Summary, decode_summary, encode_summary
from support.stages import micros, saved_and_loaded


def job(state, run_id="r", start=None, end=None, **fields):
    times = {"start": start, "end": end, "submitted": fields.pop("submitted", 0)}
    times = {name: micros(seconds) for name, seconds in times.items() if seconds is not None}
    return SchedulerJob(scheduler="slurm", run_id=run_id, state=state, **times, **fields)


def roster(at_s, *jobs, **fields):
    return wire.Roster("lab", micros(at_s), list(jobs), **fields)


def from_agent(at_s, *jobs):
    return wire.Message("lab", "n1", "a", 0, micros(at_s), jobs=list(jobs))


def usage(start_s, end_s, run_id="r", node="n1", busy=0.9, **fields):
    seconds = end_s - start_s
    return Usage(
        **{"cluster": "lab", "node": node, "run_id": run_id, "job": "train", "user": None, "namespace": None},
        **{"simulated": False, "start_us": micros(start_s), "until_us": micros(end_s), "gpus": ["GPU-0"]},
        **{"gpu_time_s": seconds, "measured_s": seconds, "busy_s": busy * seconds},
        **{"memory_peak_bytes": None, "energy_j": 100 * seconds},
        **fields,
    )


class Books:
    """The ledger is rebuilt from its saved state at every step."""

    def __init__(self):
        self.state, self.rows, self.written = {}, {}, 0

    def step(self, at_s, *inputs, findings=()):
        ledger, register = Ledger(PipelineSettings(), self.state), Register()
        for each in inputs:
            if isinstance(each, wire.Roster):
                register.take_roster(wire.decode(wire.encode(each)))
            elif isinstance(each, wire.Message):
                register.take_message(each)
        used = encode_rows(usage_frame(each for each in inputs if isinstance(each, Usage)))
        summary = Summary("lane", 0, micros(at_s), [], on_gpus=used, hearsay=dict(register.hearsay))
        ledger.take(decode_summary(encode_summary(summary)))
        for finding, charges in findings:
            ledger.charge({"cluster": "lab", "end": None} | finding, charges)
        ledger.end_quiet(micros(at_s))
        rows = SCHEMAS["jobs"].to_frame() if (drained := ledger.drain()) is None else drained
        seconds = (pl.col(pl.Datetime).dt.epoch("us") - micros(0)) / 1e6
        self.rows |= {row["run_id"]: row for row in rows.with_columns(seconds).to_dicts()}
        self.written += rows.height
        self.state = saved_and_loaded(ledger.state())
        return self

    def get(self, *columns, run_id="r"):
        return tuple(self.rows[run_id][name] for name in columns)
