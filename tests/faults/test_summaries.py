"""No summary is too large to arrive, none can fill the memory, and the first of each partition is awaited."""

import random
import zlib
from functools import cache

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gpulens_core.records import Event, Subject
from gpulens_core.settings import Settings
from gpulens_core.transport.base import Record
from gpulens_core.transport.local import LocalTransport
from gpulens_core.wire import MAX_MESSAGE_BYTES, MalformedMessage
from gpulens_pipeline import summary as summaries
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.pulses import MAX_PULSES, encode_pulses
from gpulens_pipeline.stage import Stamp
from gpulens_pipeline.summary import Summary, decode_summary, encode_summary
from gpulens_pipeline.summary_pieces import Joiner, pieces_of, publish_summary
from support.stages import message, micros, records, saved_and_loaded


@cache
def with_a_finding():
    stage = NodeStage(Settings())
    stage.consume(records([(5, message(0, 5, events=[Event(micros(4), "xid", Subject(gpu=0), code=79)]))]))
    return decode_summary(stage.drain(Stamp("lane", 1, 0)).summary)


def kinds_found(timeline, lanes=()):
    """From (arrival in seconds, value). The stage is rebuilt from its state after each."""
    state, kinds = None, []
    for offset, (arrival_s, value) in enumerate(timeline):
        stage = ClusterStage(Settings(), state, lanes)
        stage.consume([Record(0, offset, micros(arrival_s), value)])
        found = stage.drain(Stamp("cluster", offset, offset)).tables.get("findings")
        kinds += [] if found is None else found["kind"].to_list()
        state = saved_and_loaded(stage.state())
    assert state["pieces"].is_empty()
    return kinds


def test_a_summary_over_the_size_of_a_message_keeps_its_findings():
    (verdict,) = with_a_finding().verdicts
    bulky = replace(verdict, evidence={"bulk": random.Random(0).randbytes(MAX_MESSAGE_BYTES).hex()})
    data = encode_summary(replace(with_a_finding(), verdicts=[bulky]))
    assert len(data) > MAX_MESSAGE_BYTES
    transport, stage = LocalTransport(), ClusterStage(Settings())
    publish_summary(transport, data, "lane", 1)
    subscription = transport.subscribe("summaries")
    subscription.seek(0, 0)
    stage.consume(subscription.poll(0))
    assert stage.drain(Stamp("cluster", 1, 1)).tables["findings"]["kind"].to_list() == ["hardware_fault"]


def test_pieces_outlast_a_restart_and_those_of_a_dead_sender_are_forgotten():
    data = encode_summary(with_a_finding())
    pieces = [*pieces_of(data, "lane", 0, 300)[:1], *pieces_of(data, "lane", 1, 300), b"GP\x01\xc1"]
    assert len(pieces) > 3
    assert kinds_found((0, each) for each in pieces) == ["hardware_fault"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary(min_size=1, max_size=40), st.integers(1, 9), st.integers(1, 9), st.randoms())
def test_one_whole_sending_is_enough_whatever_a_failed_one_mixes_in(data, size, other_size, chance):
    sound = pieces_of(data, "lane", 1, size)
    failed = [each for each in pieces_of(data, "lane", 1, other_size) if chance.random() < 0.7]
    turns = [sound] * len(sound) + [failed] * len(failed)
    joiner = Joiner(None)
    assert {joiner.whole(each.pop(0)) for each in chance.sample(turns, len(turns))} - {None} == {data}


def test_only_a_false_summary_can_expand_past_the_limit(monkeypatch):
    monkeypatch.setattr(summaries, "MAX_EXPANDED_BYTES", 10_000)
    true = Summary("lane", 1, 0, [], [], pulses=bytes(20_000))
    assert decode_summary(encode_summary(true)) == true
    with pytest.raises(MalformedMessage, match="expands past the limit of 10000"):
        decode_summary(b"GS\x01" + zlib.compress(bytes(20_000)))
    with pytest.raises(MalformedMessage, match="cut short"):
        decode_summary(encode_summary(true)[:-2])


def test_too_many_pulses_cost_no_finding(caplog):
    pulses = encode_pulses(pl.select(serving=pl.repeat(False, MAX_PULSES + 1)))
    assert kinds_found([(0, encode_summary(replace(with_a_finding(), pulses=pulses)))]) == ["hardware_fault"]
    assert f"over the limit of {MAX_PULSES}" in caplog.text


@pytest.mark.parametrize("usage", [b"PAR1", encode_pulses(pl.DataFrame({"start_us": ["soon"]}))])
def test_malformed_usage_costs_no_finding(usage, caplog):
    assert kinds_found([(0, encode_summary(replace(with_a_finding(), on_gpus=usage)))]) == ["hardware_fault"]
    assert "Skipped a summary's usage" in caplog.text


def test_a_partition_that_has_yet_to_speak_is_waited_for_until_the_deadline():
    (verdict,) = with_a_finding().verdicts
    first = (0, encode_summary(replace(with_a_finding(), verdicts=[replace(verdict, urgent=False)])))

    def empty(lane, at_s):
        return at_s, encode_summary(Summary(lane, 2, micros(at_s), [], []))

    lanes = ["lane", "slow"]
    assert kinds_found([first, empty("lane", 100)], lanes) == []
    assert kinds_found([first, empty("slow", 100)], lanes) == ["hardware_fault"]
    assert kinds_found([first, empty("lane", 121)], lanes) == ["hardware_fault"]
    assert kinds_found([(0, encode_summary(with_a_finding()))], lanes) == ["hardware_fault"]  # it is urgent


@pytest.mark.parametrize("role", ["aside", "effect"])
def test_what_a_slower_partition_brings_joins_an_incident_that_has_ended(role):
    """In a backlog, one partition may be read to a fault's end before its job's others reach its start."""
    (fault,) = with_a_finding().verdicts
    cause = replace(fault, kind="thermal_throttling", role="brake", lost_s=10, closed_at=fault.opened_at + 9)
    waiting = replace(cause, id="waiting", kind="straggler", role=role, lost_s=70)

    def findings(*turns):
        state, rows = None, {}
        for number, (at_s, verdicts) in enumerate(turns):
            stage = ClusterStage(Settings(), state)
            stage.take(Summary("lane", number, micros(at_s), verdicts, []), micros(at_s))
            stage.settle(micros(at_s))
            for table in stage.drain(Stamp("cluster", 0, 0)).tables.values():
                rows |= {row["id"]: row for row in table.to_dicts()}
            state = saved_and_loaded(stage.state())
        return list(rows.values()), state["cluster"].item()

    (at_once,), _ = findings((0, [cause, waiting]))
    assert at_once["lost_gpu_seconds"] == 80
    begun = replace(waiting, lost_s=5, closed_at=None)
    found, state = findings((0, [cause]), (50, [begun]), (100, [waiting]), (300, []))
    assert found == [at_once]
    assert cause.id.encode() not in state
