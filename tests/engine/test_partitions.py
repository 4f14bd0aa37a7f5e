"""Findings that span nodes are the same whichever partitions hold the nodes, and whichever lags."""

import random
from datetime import UTC, datetime
from functools import cache
from itertools import chain

import msgspec
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from gpulens_core.settings import Settings
from gpulens_core.transport.base import Record
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.pulses import encode_pulses
from gpulens_pipeline.stage import Stamp
from gpulens_pipeline.summary import decode_summary, encode_summary
from gpulens_producers.simulator import Fault, Scenario, Simulator
from support.stages import START_S, micros, records, saved_and_loaded

SECONDS, COMMITS = 720, 4
FAULTS = (
    Fault("straggler", "slow_node", start_s=300, nodes=3),
    Fault("hang", "stuck_rank", start_s=330, nodes=3),
    Fault("thermal_throttling", start_s=280, nodes=3),
    Fault("io_contention", "shared_nfs", start_s=320, nodes=3),
)


@cache
def simulated():
    start = datetime.fromtimestamp(START_S, UTC)
    simulator = Simulator(Scenario(2, 8 * Scenario.nodes_needed(FAULTS), FAULTS, start, interval_s=5))
    timeline = [(each.ts / 1e6 - START_S, each) for each in simulator.messages(SECONDS)]
    return timeline, {truth.kind: truth for truth in simulator.truth}


def commits_of(lane, timeline, commits):
    stage, log = NodeStage(Settings()), records(timeline)
    for number in range(commits):
        since, until = (micros(SECONDS * each / commits) for each in (number, number + 1))
        stage.consume([record for record in log if since < record.arrived_us <= until])
        yield stage.drain(Stamp(lane, number, until)).summary


@cache
def lanes(count, commits=COMMITS):
    """Each partition's summaries. Neighbouring nodes are in different ones."""
    timeline, _ = simulated()
    shares = ([each for each in timeline if int(each[1].node[-2:]) % count == lane] for lane in range(count))
    return [list(commits_of(f"lane-{lane}", share, commits)) for lane, share in enumerate(shares)]


def findings_of(summaries, apart_s=1):
    """The cluster stage is rebuilt from its state after each summary."""
    state, revisions = None, []
    for number, summary in enumerate(summaries):
        stage = ClusterStage(Settings(), state)
        stage.consume([Record(0, number, micros(number * apart_s), summary)])
        revisions += (
            stage.drain(Stamp("cluster", number, number)).tables.get("findings", pl.DataFrame()).to_dicts()
        )
        state = saved_and_loaded(stage.state())
    found = pl.DataFrame(revisions, infer_schema_length=None).unique("id", keep="last")
    return found.filter(pl.col("severity") != "info").drop("revision").sort("kind")


@cache
def from_one_partition():
    return findings_of(lanes(1, commits=1)[0])


def test_each_fault_is_one_finding():
    assert from_one_partition()["kind"].to_list() == sorted(fault.kind for fault in FAULTS)


@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_the_partitions_changes_nothing(seed):
    first, *rest = zip(*lanes(3), strict=True)
    turns = [lane for lane in range(3) for _ in rest]
    random.Random(seed).shuffle(turns)
    remaining = [iter(each[1:]) for each in lanes(3)]
    assert_frame_equal(
        findings_of([*first, *(next(remaining[lane]) for lane in turns)]), from_one_partition()
    )


def test_a_partition_that_stops_is_waited_for_only_until_the_deadline():
    summaries = [
        *(each[0] for each in lanes(3)),
        *chain(*zip(*(each[1:] for each in lanes(3)[:2]), strict=True)),
    ]
    assert "io_contention" not in findings_of(summaries, apart_s=1)["kind"]
    assert {"io_contention", "hang"} <= set(findings_of(summaries, apart_s=40)["kind"])


@pytest.mark.parametrize("hours", [-3, 3])
def test_a_node_with_a_wrong_clock_does_not_hide_its_jobs_hang(hours):
    hang = simulated()[1]["hang"]
    astray = next(node for node in hang.job_nodes if node != hang.node)
    lane = int(astray[-2:]) % 3
    shifted = [_shifted(each, hours * 3_600_000) for each in lanes(3)[lane]]
    others = (each for number, each in enumerate(lanes(3)) if number != lane)
    found = findings_of(chain(*zip(shifted, *others, strict=True))).filter(kind="hang")
    assert found["node"].to_list() == [hang.node]
    assert astray not in found["nodes"][0]


def _shifted(summary, by_ms):
    summary = decode_summary(summary)
    pulses = pl.read_parquet(summary.pulses).with_columns(pl.col("window") + by_ms)
    clocks = [msgspec.structs.replace(each, closed_ms=each.closed_ms + by_ms) for each in summary.clocks]
    return encode_summary(msgspec.structs.replace(summary, pulses=encode_pulses(pulses), clocks=clocks))
