"""Both stages, driven by hand over a list of records."""

from collections import defaultdict
from itertools import pairwise

import polars as pl

from gpulens_core import wire
from gpulens_core.records import Sample, Subject
from gpulens_core.settings import Settings
from gpulens_core.tables import REVISED_TABLES, SCHEMAS
from gpulens_core.transport.base import Record
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.stage import Stamp

START_S = 1_800_000_000


def micros(seconds):
    return round((START_S + seconds) * 1e6)


def message(sequence, end_s, node="n1", run="a", values=None, owner=None, **fields):
    """Five samples of one GPU, up to `end_s`."""
    gpu = Subject(gpu=0, gpu_uuid=f"GPU-{node}", job=owner, run_id=owner)
    samples = [Sample(micros(end_s - age), gpu, values or {"power_w": 100}) for age in range(5, 0, -1)]
    blocks = [wire.pack_block("gpu_samples", samples)]
    return wire.Message("lab", node, run, sequence, micros(end_s), blocks, **fields)


def steady(start_s, end_s, **options):
    """(arrival, message) every five seconds."""
    return [(s, message(s // 5, s, **options)) for s in range(start_s + 5, end_s + 1, 5)]


def ticks(start_s, end_s):
    return [(second, wire.Tick()) for second in range(start_s, end_s, 5)]


def records(timeline):
    """From (arrival in seconds, message or bytes), in order of arrival."""
    return [
        Record(0, offset, micros(arrival_s), value if isinstance(value, bytes) else wire.encode(value))
        for offset, (arrival_s, value) in enumerate(sorted(timeline, key=lambda entry: entry[0]))
    ]


def saved_and_loaded(state):
    return {name: pl.read_ipc(frame.write_ipc(None).getvalue()) for name, frame in state.items()}


def run_stages(log, cuts=(), settings=None):
    """All tables, with the latest revisions. Both stages are rebuilt from their state at every cut."""
    settings = settings or Settings()
    edges = sorted({0, *cuts, len(log)})
    node_state = cluster_state = None
    tables = defaultdict(list)
    for number, (start, end) in enumerate(pairwise(edges)):
        stamp = Stamp("lane", number, number)
        node, cluster = NodeStage(settings, node_state), ClusterStage(settings, cluster_state)
        node.consume(log[start:end])
        drained = node.drain(stamp)
        cluster.consume([Record(0, number, 0, drained.summary)] * 2)  # a new owner sends it again
        for name, rows in (drained.tables | cluster.drain(stamp).tables).items():
            tables[name].append(rows)
        node_state, cluster_state = saved_and_loaded(node.state()), saved_and_loaded(cluster.state())
    whole = {name: pl.concat([schema.to_frame(), *tables[name]]) for name, schema in SCHEMAS.items()}
    latest = {name: whole[name].unique("id", keep="last").sort("start", "id") for name in REVISED_TABLES}
    return (
        whole
        | {name: rows.drop("revision") for name, rows in latest.items()}
        | {"state": node_state, "cluster_state": cluster_state}
    )
