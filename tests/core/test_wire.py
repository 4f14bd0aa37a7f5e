"""The wire format."""

import random
import struct

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core import wire
from gpulens_core.metrics import METRICS
from gpulens_core.records import Event, Sample, Subject
from gpulens_pipeline.unpack import Arrival, to_batch
from support.stages import message, micros, records, run_stages

quick = settings(derandomize=True, database=None, deadline=None)


def by_the_book(block=None, **fields):
    """A message made as docs/wire-format.md tells another producer to."""
    block = {
        "table": "gpu_samples",
        "subjects": [{"gpu": 0}, {"gpu": 1, "job": "train"}],
        "subject_index": struct.pack("<2H", 0, 1),
        "ts": struct.pack("<2q", micros(0), micros(0)),
        "fields": [1, 11],
        "values": struct.pack("<4d", 5, 95, float("nan"), 71),
    } | (block or {})
    body = {"type": "samples", "cluster": "c", "node": "n", "agent_run": "r", "sequence": 0, "ts": micros(1)}
    return b"GL\x01" + msgspec.msgpack.encode(body | {"blocks": [block]} | fields)


def stored(data):
    samples = run_stages(records([(1, data)]))["gpu_samples"]
    return samples.select("gpu", "job", "utilization_pct", "temperature_c").rows()


def test_a_message_made_by_the_book_is_read():
    assert stored(by_the_book()) == [(0, None, 5, None), (1, "train", 95, 71)]


def test_what_a_newer_agent_adds_is_skipped():
    newer = by_the_book({"fields": [1, 9999]}, news=True)
    assert stored(newer) == [(0, None, 5, None), (1, "train", 95, None)]
    assert stored(by_the_book({"table": "switch_samples"})) == []


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (by_the_book({"values": b"short"}), "differ in length"),
        (by_the_book({"subject_index": struct.pack("<2H", 0, 2)}), "subject"),
        (by_the_book({"ts": struct.pack("<2q", -1, 0)}), "time"),
        (by_the_book({"ts": struct.pack("<2q", micros(0) * 1000, 0)}), "microseconds"),
        (by_the_book(node=""), "node"),
        (by_the_book(padding=bytes(wire.MAX_MESSAGE_BYTES)), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_with_its_reason(data, reason):
    with pytest.raises(wire.MalformedMessage, match=reason):
        wire.decode(data)


def test_metric_ids_are_unique():
    ids = [metric.id for metrics in METRICS.values() for metric in metrics]
    assert len(ids) == len(set(ids))


_READINGS = st.dictionaries(
    st.sampled_from(["power_w", "fan_pct", "sm_clock_mhz"]), st.floats(allow_nan=False)
)
_SAMPLES = st.builds(Sample, st.integers(0, 2**52), st.builds(Subject, job=st.none() | st.text()), _READINGS)


@quick
@given(st.lists(st.lists(_SAMPLES, min_size=1, max_size=4), min_size=1, max_size=3))
def test_samples_survive_the_wire(groups):
    blocks = [wire.pack_block("gpu_samples", samples) for samples in groups]
    decoded = wire.decode(wire.encode(wire.Message("c", "n", "r", 0, 0, blocks)))
    rows = to_batch([Arrival("c", "n", 0, False, blocks=decoded.blocks)]).tables["gpu_samples"]
    sent = [sample for samples in groups for sample in samples]
    assert rows["ts"].dt.epoch("us").to_list() == [sample.ts for sample in sent]
    for row, sample in zip(rows.iter_rows(named=True), sent, strict=True):
        assert row["job"] == sample.subject.job
        assert {
            k: row[k] for k in ("power_w", "fan_pct", "sm_clock_mhz") if row.get(k) is not None
        } == sample.values


@pytest.mark.parametrize("seed", range(3))
def test_damaged_messages_cost_only_themselves(seed):
    chance = random.Random(seed)

    def damaged(number):
        events = [Event(micros(1), kind, code=79) for kind in ("xid", "oom_kill", "samples_dropped")]
        data = bytearray(wire.encode(message(number, 5 * number, node="n1", events=events)))
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        return bytes(data)

    good = [(number, message(number, 5 * number, node="sound")) for number in range(400)]
    result = run_stages(records(good + [(number, damaged(number)) for number in range(400)]))
    assert result["gpu_samples"].filter(node="sound", late=False).height == 2000


@quick
@given(st.binary(max_size=40))
def test_a_glance_tells_events_from_none_and_takes_any_bytes(junk):
    assert wire.has_events(wire.encode(message(0, 5, events=[Event(micros(5), "xid", code=79)])))
    assert not wire.has_events(wire.encode(message(0, 5)))
    assert not wire.has_events(by_the_book(events=[]))
    assert not wire.has_events(b"GL\x01" + junk.replace(b"events", b""))
