"""Which findings are acted on, and what on-call hears."""

import msgspec
import pytest

from gpulens_alerts import asking
from gpulens_alerts.actions.opening import scheduler_to_act_on
from gpulens_alerts.actions.scheduler import NodeState
from gpulens_alerts.folder import Folder
from gpulens_alerts.receivers.message import compose
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.settings.alerts import Match
from support.acting import fault
from support.alerting import publish
from support.results import HOSTILE, at


def test_actions_are_off_until_a_mode_and_a_scheduler_are_set():
    assert scheduler_to_act_on(Settings()) is None
    for actions, complaint in (
        ({"mode": "on"}, "actions.scheduler"),
        ({"mode": "on", "scheduler": "slurm", "exclude_nodes": ["n[1-9]"]}, "range of nodes"),
    ):
        with pytest.raises(UserError, match=complaint):
            scheduler_to_act_on(msgspec.convert({"actions": actions}, Settings))


def test_a_fatal_fault_drains_its_node_once_and_on_call_hears_of_it(start, cluster):
    acting = start().open("f", "n1", nodes=["n1", "n2"])
    acting.look(61).look(61).end("f", "n1").look(3600)
    assert cluster.writes == [("out", "n1")]
    assert acting.steps() == ["acting", "acted"]
    told = f"gpulens has drained n1. To put it back: gpulens actions undo {acting.records()[0].action.id}."
    assert acting.notes() == [("new", None), ("updated", told), ("resolved", told)]
    assert told in compose(acting.inbox.messages[1]).body()


OTHERS = [
    fault("simulated", "n1", simulated=True),
    fault("imported", "n2", imported=True),
    fault("elsewhere", "n3", cluster="other"),
    fault("application", "n4", kind="application_fault", evidence={"xid": 31}),
    fault("hot", "n5", kind="thermal_throttling"),
    fault("over", "n6", end=at(0)),
    fault("early", "n7", evidence={"early_warning": "cooling"}),
    fault("contained", "n8", severity="warning", evidence={"xid": 94}),
    fault("link", "n9", severity="warning", evidence={"pcie_lanes": 8}),
    fault("unknown", "n10", severity="info", evidence={"xid": 7}),
]


@pytest.mark.parametrize(
    ("settings", "out"),
    [
        ({}, []),
        ({"xids": [94, 31]}, ["n8"]),
        ({"severity": "warning"}, ["n8", "n9"]),
        ({"early_warnings": True}, ["n7"]),
    ],
)
def test_only_chosen_faults_of_real_hardware_count(start, cluster, settings, out):
    acting = start(max_out_pct=100, **settings).see(*OTHERS).look(61)
    assert cluster.out == out
    assert len(acting.steps()) == 2 * len(out)


def test_a_fault_in_old_data_that_turns_out_to_be_over_is_left_alone(start, cluster):
    acting = start().see(fault("f", "n1", detected=at(-3600)))
    acting.end("f", "n1").look(61)
    assert not cluster.writes


def test_a_dry_run_changes_nothing_and_foretells_the_real_one(start, cluster):
    dry = start(mode="dry-run").see(*(fault(f"f{n}", f"n{n}") for n in (1, 2, 3))).look(61).look(61)
    assert not cluster.writes
    assert dry.steps() == ["would_act", "would_act", "refused"]
    assert "Dry run: gpulens would drain n1." in [note for _, note in dry.notes()]
    assert start().steps()[3:] == ["acting", "acted"] * 2
    assert cluster.out == ["n1", "n2"]


def test_the_cap_counts_gpu_nodes_that_others_took_out_or_that_are_down(start, cluster):
    cluster.state |= {f"cpu{n}": NodeState(f"cpu{n}", has_gpus=False) for n in range(80)}
    cluster.drain("n18", "new fans")
    cluster.state["n19"] = NodeState("n19", unavailable=True)
    acting = start().open("f", "n1").look(61).look(61)
    assert acting.steps() == ["refused"]
    why = "gpulens did NOT drain n1: 3 of 20 GPU nodes would be out, over actions.max_out_pct (10%)."
    assert acting.notes()[-1] == ("updated", why)
    cluster.resume("n18")
    acting.look(61)
    assert cluster.out == ["n1"]


def test_a_flood_of_faults_stops_at_the_cap_and_is_told_in_one_alert(start, cluster):
    acting = start().see(*(fault(f"f{n}", f"n{n}") for n in range(20)))
    assert len(cluster.out) == 2
    assert [reason for reason, _ in acting.notes()] == ["new", "updated"]
    assert acting.notes()[-1][1].startswith("gpulens did NOT drain")
    assert acting.notes()[-1][1].endswith("For 17 more, see: gpulens actions.")


def test_excluded_silenced_and_unknown_nodes_are_refused(start, cluster, store):
    acting = start(exclude_nodes=["n1*"])
    asking.silence(Folder(store), [], Match(nodes=("n2",)), "1h", "work", acting.clock())
    acting.see(fault("a", "n11"), fault("b", "n2"), fault("c", HOSTILE + "{by}"))
    assert [record.cause for record in acting.records()] == ["excluded", "silenced", "unknown"]
    assert all(note.isprintable() for _, note in acting.notes() if note)
    assert not cluster.writes
    acting.look(3600)
    assert cluster.out == ["n2"]


def test_a_hung_scheduler_delays_no_alert(start, cluster, store):
    acting = start()
    cluster.answering.clear()
    try:
        for name in "ab":
            publish(store, [fault(name, f"n{ord(name) % 10}", acting.seconds)], seconds=acting.seconds)
            acting.look(wait=False).look(3, wait=False)
        assert acting.inbox.story() == [("new", "a"), ("new", "b")]
    finally:
        cluster.answering.set()
    acting.look().look()
    assert cluster.out == ["n7", "n8"]


def test_a_scheduler_that_fails_is_told_of_once_and_tried_ever_more_seldom(start, cluster):
    acting = start()
    cluster.list_error = "no controller"
    acting.open("f", "n1").look(61)
    cluster.list_error, cluster.error = None, "not allowed"
    for _ in range(16):
        acting.look(61)
    assert acting.steps() == ["refused", *["acting", "failed"] * 5]
    assert [note for _, note in acting.notes()] == [
        None,
        "gpulens did NOT drain n1: no controller.",
        "gpulens could NOT drain n1: not allowed.",
    ]


def test_an_idle_process_leaves_the_scheduler_alone(start, cluster):
    start().look(61).look(61)
    assert cluster.lists == 1
