"""Which findings become one message, and which are held back."""

import graphlib

import pytest

from gpulens_alerts import tracking
from gpulens_alerts.inhibition import EXPLAINS
from gpulens_core.findings import KINDS
from support.alerting import Timeline
from support.results import at


def test_nine_nodes_under_a_power_brake_are_one_message_and_one_resolution():
    line = Timeline()
    names = [f"n{number}" for number in range(9)]
    for name in names:
        line.open(name, kind="clock_slowdown", severity="critical", node=name, lost_gpu_seconds=10.0)
        line.run(int(name == "n4"))
    line.run(30)
    line.end(*names[:5])
    line.run(10)
    line.end(*names[5:])
    line.run(10)
    assert line.story() == [(2, "new", " ".join(names)), (42, "resolved", " ".join(names))]
    new = line.messages()[0]
    assert (new.title, new.lost_gpu_seconds) == ("Clock slowdown on 9 nodes (9 findings)", 90)


@pytest.mark.parametrize(
    ("kind", "second", "alerts"),
    [
        ("thermal_throttling", {}, 1),
        ("thermal_throttling", {"start": at(600)}, 2),
        ("thermal_throttling", {"start": at(600), "run_id": "r1"}, 1),
        ("thermal_throttling", {"cluster": "other"}, 2),
        ("thermal_throttling", {"simulated": True}, 2),
        ("gpu_memory_pressure", {}, 2),
        ("hardware_fault", {}, 2),
        ("hardware_fault", {"node": "n1", "gpu": 1}, 1),
        ("hardware_fault", {"node": "n1", "gpu": 1, "run_id": "r1", "start": at(600)}, 2),
    ],
)
def test_a_later_finding_joins_an_alert_only_if_it_shares_its_cause(kind, second, alerts):
    line = Timeline()
    line.open("a", kind=kind, run_id="r1")
    line.run(20)
    line.open("b", kind=kind, **{"node": "n2"} | second)
    line.run(60)
    expected = (62, "updated", "a b") if alerts == 1 else (22, "new", "b")
    assert line.story() == [(2, "new", "a"), expected]


def test_a_storm_of_ten_thousand_findings_is_a_few_messages_and_delays_no_page():
    line = Timeline(["chat", "pager"])
    kinds = ("gpu_memory_pressure", "application_fault", "cpu_contention", "host_memory_pressure")
    for wave in range(5):
        for number in range(2000 * wave, 2000 * (wave + 1)):
            line.open(f"f{number}", kind=kinds[number % 4], node=f"n{number}", start=at(line.now - number))
        line.run(60, step=30)
    line.open("xid", kind="hardware_fault", severity="critical", node="m1")
    line.revise("f7", severity="critical")
    line.run(2, step=2)
    line.run(240, step=120)
    line.end(*(f"f{number}" for number in range(10_000)))
    line.run(1)
    assert [(seconds, reason) for seconds, reason, _ in line.story("pager")] == [
        *[(302, "new")] * 2,
        (543, "resolved"),
    ]
    storm = [each for each in line.messages() if each.kind == "storm"]
    assert len(line.messages()) == len(storm) + 3
    assert [(each.reason, each.finding_count) for each in storm] == [
        ("new", 2000),
        ("updated", 4000),
        ("updated", 8000),
        ("updated", 9999),
        ("resolved", 9999),
    ]
    assert storm[0].title.startswith("Storm: 2,000 findings on 2,000 nodes: 500 ")
    assert {len(each.findings) for each in storm} == {10}


def test_a_trickle_becomes_a_storm_only_when_it_is_too_fast_and_not_for_ever():
    line = Timeline(storm_alerts=3, storm_s=60)

    def trickle(stem, gap_s):
        before = len(line.messages())
        for number in range(8):
            line.open(f"{stem}{number}", kind="hardware_fault", node=f"{stem}{number}")
            line.run(gap_s)
        return [each.kind for each in line.messages()[before:] if each.reason == "new"]

    assert trickle("slow", 30) == ["hardware_fault"] * 8
    line.run(60)
    assert trickle("fast", 2) == ["hardware_fault"] * 3 + ["storm"]
    line.run(120)
    assert trickle("calm", 30) == ["hardware_fault"] * 8


XID = {"kind": "hardware_fault", "severity": "critical", "run_id": "r1"}


@pytest.mark.parametrize(
    ("cause", "effect", "held"),
    [
        (XID, {"kind": "hang", "severity": "critical", "node": "n2", "run_id": "r1"}, True),
        (XID, {"kind": "application_fault"}, True),
        (XID, {"kind": "telemetry_gap", "gpu": None}, True),
        (XID, {"kind": "telemetry_gap", "gpu": None, "nodes": ["n1", "n2"]}, False),
        (XID, {"kind": "application_fault", "gpu": 5, "run_id": "r2"}, False),
        (XID, {"kind": "application_fault", "node": "n2"}, False),
        (XID, {"kind": "application_fault", "cluster": "other"}, False),
        (XID, {"kind": "application_fault", "start": at(-600)}, False),
        (XID, {"kind": "application_fault", "start": at(3600)}, False),
        (XID, {"kind": "gpu_memory_pressure"}, False),
        (XID | {"evidence": '{"early_warning": "cooling"}'}, {"kind": "straggler"}, False),
        (XID | {"severity": "warning"}, {"kind": "hang", "severity": "critical"}, False),
        ({"kind": "io_contention"}, {"kind": "gpu_starvation", "start": at(3600)}, True),
    ],
)
def test_what_a_larger_incident_explains_is_held_back(cause, effect, held):
    line = Timeline()
    line.open("effect", **effect)
    line.open("cause", **cause)
    line.run(5)
    assert sorted(names for *_, names in line.story()) == (["cause"] if held else ["cause", "effect"])
    if held:
        assert line.messages()[0].note == f"It also explains: 1 {effect['kind']}."


def test_an_effect_is_told_only_if_it_outlasts_its_cause_by_a_while():
    line = Timeline()
    line.open("cause", **XID)
    line.open("brief", kind="application_fault")
    line.open("lasting", kind="hang")
    line.run(60)
    line.end("cause")
    line.run(120)
    line.end("brief")
    line.run(600)
    assert line.story() == [(2, "new", "cause"), (61, "resolved", "cause"), (361, "new", "lasting")]


def test_a_receiver_that_does_not_get_the_cause_gets_the_effect():
    line = Timeline(["chat", "owner"], routes=[{"kinds": ["hang"], "receivers": ["owner"]}])
    unheld = Timeline(hold_back=False)
    for each in (line, unheld):
        each.open("cause", **XID)
        each.open("effect", kind="hang")
        each.run(5)
    assert (line.story(), line.story("owner")) == ([(2, "new", "cause")], [(2, "new", "effect")])
    assert len(unheld.story()) == 2


def test_kinds_never_explain_each_other_in_a_circle():
    assert set(graphlib.TopologicalSorter(EXPLAINS).static_order()) <= set(KINDS)


def test_a_collector_that_has_long_been_failing_explains_nothing_new():
    line = Timeline()
    line.open("gap", kind="telemetry_gap", gpu=None)
    line.run(3600, step=600)
    line.open("idle", kind="idle_allocation")
    line.run(2)
    assert line.story() == [(600, "new", "gap"), (3602, "new", "idle")]


def test_a_silence_for_one_node_does_not_hide_what_its_fault_does_to_others():
    line = Timeline()
    line.silence(1000, kinds=["hardware_fault"], nodes=["n1"])
    line.open("cause", **XID)
    line.open("local", kind="application_fault")
    line.open("wide", kind="hang", severity="critical", nodes=["n1", "n2"], run_id="r1")
    line.run(5)
    assert line.story() == [(2, "new", "wide")]


def test_an_alert_that_never_ends_keeps_a_bounded_past_and_its_whole_cost(monkeypatch):
    monkeypatch.setattr(tracking, "MOST_ENDED", 3)
    line = Timeline()
    line.open("lasting", run_id="r1", lost_gpu_seconds=1.0)
    for number in range(20):
        line.open(f"f{number}", run_id="r1", lost_gpu_seconds=10.0)
        line.run(60, step=60)
        line.end(f"f{number}")
        line.run(600, step=300)
    assert len(line.state.findings) == 4
    line.end("lasting")
    line.run(600, step=300)
    *_, updated, resolved = line.messages()
    assert updated.note == "Already ended: 20 findings."
    assert (resolved.start, resolved.lost_gpu_seconds) == (at(0), 201)
    assert (resolved.finding_count, resolved.note) == (4, "Already ended: 17 findings.")
    assert line.leftovers() == []
