"""Whatever the decoder is given, it refuses it or the pipeline can store it."""

import random
import struct
from contextlib import suppress

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import inspect
from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.records import YEAR_2200_US, Subject
from support.stages import message, records, run_stages

quick = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
_WORDS = [
    "a",
    "b",
    "../a",
    "queued",
    "running",
    "completed",
    "xid",
    "oom_kill",
    "samples_dropped",
    "\0\N{ROCKET}",
]


def valid(kind):
    """Values of a wire type, mostly at the edges of what it allows. So new fields are covered too."""
    match kind:
        case inspect.StructType(cls=wire.Block):
            return st.sampled_from(message(0, 5, owner="a").blocks)
        case inspect.StructType():
            fields = {field.name: valid(field.type) for field in kind.fields}
            return st.fixed_dictionaries(fields).map(lambda values: kind.cls(**values))
        case inspect.UnionType():
            return st.one_of(*map(valid, kind.types))
        case inspect.ListType() | inspect.VarTupleType():
            items = st.lists(valid(kind.item_type), min_size=1, max_size=2)
            return items if isinstance(kind, inspect.ListType) else items.map(tuple)
        case inspect.DictType():
            return st.dictionaries(valid(kind.key_type), valid(kind.value_type), max_size=2)
        case inspect.IntType() | inspect.FloatType():
            most = kind.lt - 1 if kind.le is None else kind.le
            edges = st.sampled_from([kind.ge, 1, min(most, 1_800_000_000_000_000), most])
            return edges.map(int if isinstance(kind, inspect.IntType) else float)
        case inspect.StrType():
            return st.sampled_from([*_WORDS, "a" * (kind.min_length or 0), "a" * kind.max_length])
    return {inspect.BoolType: st.booleans(), inspect.NoneType: st.none()}[type(kind)]


PAYLOADS = valid(inspect.type_info(wire.Message | wire.Roster))
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def places(tree):
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    return [each for key in keys for each in [(tree, key), *places(tree[key])]]


def test_samples_rosters_jobs_and_topology_are_stored_or_refused_whatever_they_hold():
    log, chance = [], random.Random(0)

    @settings(quick, max_examples=80)
    @given(PAYLOADS, ANYTHING)
    def gather(payload, stray):
        if isinstance(payload, wire.Message):
            payload = replace(payload, sequence=len(log))
        data = wire.encode(payload)
        assert wire.decode(data) == payload
        tree = msgspec.msgpack.decode(data[3:])
        holder, key = chance.choice(places(tree))
        holder[key] = stray
        cut = chance.randrange(len(data))
        log.extend(
            [
                data,
                data[:3] + msgspec.msgpack.encode(tree),
                data[:cut] + chance.randbytes(1) + data[cut + 1 :],
            ]
        )

    gather()
    refused = len(log)
    for data in log:
        with suppress(wire.MalformedMessage):
            wire.decode(data)
            refused -= 1
    sound = [wire.encode(message(number, 5 * number, node="sound")) for number in range(2)]
    result = run_stages(records(enumerate([sound[0], *log, sound[1]])), cuts=[len(log) // 2])
    assert result["events"].filter(kind="message_rejected").height == refused > 20
    assert result["gpu_samples"].filter(node="sound").height == 10
    assert min(result[table].height for table in ("jobs", "nodes", "topology")) > 0


_TIMES = st.sampled_from([0, 0x19 << 48, YEAR_2200_US - 1, YEAR_2200_US, 1 << 56, 2**64 - 1]) | st.integers(
    0, 2**54
)
_PLACES = st.sampled_from([0, 1, 2, 255, 256, 257, 65_535])


@settings(quick, max_examples=300)
@given(st.lists(st.tuples(_PLACES, _TIMES), max_size=3), _PLACES.filter(lambda count: count < 300))
def test_a_block_is_refused_exactly_if_a_row_is_out_of_range(rows, subjects):
    index = b"".join(struct.pack("<H", place) for place, _ in rows)
    times = b"".join(struct.pack("<Q", ts) for _, ts in rows)
    made = None
    with suppress(ValueError):
        made = wire.Block("gpu_samples", [Subject()] * subjects, index, times, (), b"")
    assert (made is not None) == all(place < subjects and ts < YEAR_2200_US for place, ts in rows)
