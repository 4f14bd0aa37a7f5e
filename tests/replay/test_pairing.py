import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_pipeline.replay.pairing import paired
from support.results import at, finding

OLD = finding("old", end=at(900))


def ids(before, after):
    return {tuple(each and each["id"] for each in pair) for pair in paired(before, after)}


@pytest.mark.parametrize(
    ("fields", "same", "differs"),
    [
        ({"start": at(660), "end": at(900)}, True, False),
        ({"start": at(100), "end": None}, True, False),
        ({"severity": "critical"}, True, True),
        ({"kind": "straggler", "node": "n2", "nodes": ["n1", "n2"]}, True, True),
        ({"start": at(1500)}, False, True),
        ({"gpu": 1}, False, True),
        ({"node": "n2"}, False, True),
        ({"cluster": "other"}, False, True),
        ({"kind": "telemetry_gap", "gpu": None}, False, True),
    ],
)
def test_an_incident_is_known_by_its_place_and_time(fields, same, differs):
    new = finding("new", **fields)
    assert ids([OLD], [new]) == ({("old", "new")} if same else {("old", None), (None, "new")})
    assert {pair.differs for pair in paired([OLD], [new])} == {differs}


def test_one_that_splits_stays_once_and_its_own_kind_comes_first():
    parts = [finding("late", start=at(800)), finding("early", start=at(620)), finding("x", kind="hang")]
    assert ids([OLD], parts) == {("old", "early"), (None, "late"), (None, "x")}


SHAPES = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 1), st.sampled_from(["hang", "straggler"])))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(SHAPES, st.randoms())
def test_new_ids_and_another_order_make_no_difference(shapes, random):
    before, after = (
        [
            finding(f"{side}{n}", start=at(100 * t), gpu=gpu, kind=kind)
            for n, (t, gpu, kind) in enumerate(shapes)
        ]
        for side in "ab"
    )
    random.shuffle(after)
    assert [pair.differs for pair in paired(before, after)] == [False] * len(shapes)
