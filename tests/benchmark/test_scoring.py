"""The scorer, on incidents and alarms made by hand."""

import math
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from detection.deployment import alarms_in
from detection.figures import delays
from detection.recordings import breaches
from detection.scoring import GRACE_S, Alarm, Sign, mark
from gpulens_producers.simulator import Truth

HEAT, BRAKE = "thermal_throttling", "clock_slowdown"


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def truth(kind=HEAT, node="a", **fields):
    """From 1,000 s to 2,000 s, on one GPU of a job that also runs on the node "peer"."""
    places = {"nodes": (node,), "job_nodes": (node, "peer"), "run_ids": ("run",), "driver_flagged": True}
    one = Truth(
        kind,
        "cause",
        0.5,
        "lab",
        node,
        (0,),
        (f"{node}0",),
        "job",
        "run",
        "user",
        None,
        at(1000),
        at(2000),
        **places,
    )
    return replace(one, **fields)


def alarm(*kinds, time_s=1030, nodes=("a",), gpus=()):
    return Alarm(kinds or (HEAT,), (Sign(time_s, nodes, gpus),))


def blunders(marks):
    return [blunder for _, blunder, _ in marks.false]


@pytest.mark.parametrize(
    "right",
    [
        alarm(gpus=("a0",)),
        alarm(),
        alarm(BRAKE, HEAT),
        alarm(nodes=("a", "peer")),
        alarm(time_s=2000 + GRACE_S),
        Alarm((HEAT,), (Sign(10, ("a",), ("a1",)), Sign(1500, ("a",), ("a0",)))),
    ],
)
def test_an_alarm_of_the_right_kind_place_and_time_finds_the_incident(right):
    assert mark([truth()], [right]).f1 == 1


@pytest.mark.parametrize(
    ("wrong", "blunder", "noticed"),
    [
        (alarm(BRAKE), "wrong cause", True),
        (alarm(gpus=("a1",)), "wrong place or time", True),
        (alarm(nodes=("peer",)), "wrong place or time", True),
        (alarm(nodes=("a", "x", "y")), "wrong place or time", True),
        (alarm(time_s=900), "wrong place or time", False),
        (alarm(time_s=2001 + GRACE_S), "wrong place or time", False),
        (alarm(nodes=("x",)), "no fault", False),
    ],
)
def test_any_other_is_false_and_the_incident_is_missed(wrong, blunder, noticed):
    marks = mark([truth()], [wrong])
    assert (marks.found, blunders(marks), marks.outcomes[0].noticed) == (0, [blunder], noticed)


def test_a_second_alarm_is_false_and_the_first_gives_the_delay():
    marks = mark([truth()], [alarm(time_s=1300), alarm(time_s=1020)])
    assert blunders(marks) == ["duplicate"]
    assert (marks.precision, marks.recall, marks.f1) == (0.5, 1, pytest.approx(2 / 3))
    assert marks.forgiving_duplicates().f1 == 1
    assert marks.outcomes[0].raised_s == 1020


def test_one_alarm_finds_one_incident_at_most():
    marks = mark([truth(), truth(node="b")], [alarm(nodes=("a", "b"))])
    assert (marks.precision, marks.recall) == (1, 0.5)


def test_an_alarm_that_fits_two_incidents_goes_to_the_one_that_has_no_other():
    assert mark([truth(), truth(node="b")], [alarm(nodes=("a", "b")), alarm(time_s=1500)]).f1 == 1


def test_a_wrong_cause_costs_both_kinds():
    marks = mark([truth(), truth(BRAKE, "b")], [alarm(BRAKE), alarm(BRAKE, nodes=("b",))])
    assert (marks.of_kinds([HEAT]).recall, marks.of_kinds([BRAKE]).precision) == (0, 0.5)


def test_a_miss_counts_as_never_in_the_median_delay():
    truths = [truth(node=node, harm_start=at(1015)) for node in "abc"]
    two_found = delays(mark(truths, [alarm(time_s=1020), alarm(time_s=1040, nodes=("b",))]))["driver-flagged"]
    assert (two_found["from_cause_s"], two_found["from_harm_s"]) == (40, 25)
    assert mark(truths, []).outcomes[0].raised_s == math.inf
    assert delays(mark(truths, [alarm()]))["driver-flagged"]["from_cause_s"] is None


def revision(name, committed_s, kind, severity):
    row = dict.fromkeys(("gpu", "gpus", "gpu_uuid", "gpu_uuids", "evidence", "lost_gpu_seconds", "summary"))
    times = {"revision": committed_s * 1_000_000, "detected": at(5)}
    return row | times | {"id": name, "kind": kind, "severity": severity, "node": "a", "nodes": ["a"]}


def test_a_finding_is_timed_when_it_first_notifies_with_its_final_kind():
    revisions = [
        revision("quiet", 10, HEAT, "info"),
        revision("loud", 10, HEAT, "info"),
        revision("loud", 20, "straggler", "warning"),
        revision("loud", 30, HEAT, "warning"),
        revision("loud", 40, HEAT, "critical"),
    ]
    (only,) = alarms_in(revisions, when_committed=True)
    assert (only.kinds, only.signs[0].time_s, only.pages) == ((HEAT,), 30, True)
    assert alarms_in(revisions)[0].signs[0].time_s == 5


def test_on_a_recording_an_alarm_means_the_wanted_kind_if_it_can():
    assert breaches({"must": BRAKE, "never": HEAT}, [alarm(HEAT, BRAKE)]) == ([], [])
    assert breaches({"must": BRAKE, "never": HEAT}, [alarm(HEAT)]) == ([BRAKE], [HEAT])
    assert breaches({"must": "", "never": "*"}, [alarm(HEAT, BRAKE)]) == ([], [HEAT])
