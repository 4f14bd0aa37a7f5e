"""Undoing only what gpulens did, whatever people do meanwhile and wherever it is killed."""

import random
from contextlib import suppress
from itertools import count

import pytest

from gpulens_alerts.actions.actor import CHECK_S, QUIET_S, UNDO_GRACE_S, Actor
from gpulens_alerts.actions.asking import undo
from gpulens_alerts.actions.audit import HELD, Audit
from gpulens_alerts.actions.deciding import Fault
from gpulens_alerts.actions.scheduler import SchedulerError
from gpulens_alerts.journal import Overtaken
from gpulens_alerts.tracking import _finding
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.settings.actions import ActionSettings
from gpulens_core.store import disk
from gpulens_core.store.layout import Store
from support.acting import Cluster, fault


def test_after_an_undo_only_a_new_finding_drains_again(start, cluster):
    acting = start().see(fault("a", "n1"), fault("b", "n1", gpu=1))
    assert acting.undo("n1").step == "undone"
    acting = start().look(61)
    assert (acting.steps("a"), acting.steps("b")) == (["acting", "acted", "undoing", "undone"], ["skipped"])
    assert not cluster.out
    with pytest.raises(UserError, match="nothing to undo"):
        acting.undo("a")
    acting.open("c", "n1")
    assert cluster.out == ["n1"]


def test_a_node_that_was_out_before_is_never_touched(start, cluster):
    cluster.drain("n1", "new fans")
    acting = start(undo_when_resolved=True).open("f", "n1")
    assert acting.notes()[-1][1] == "gpulens did not drain n1: it is out of service already (new fans)."
    with pytest.raises(UserError, match="nothing to undo"):
        acting.undo("n1")
    cluster.resume("n1")
    acting.look(61).look(61)
    assert not cluster.writes


@pytest.mark.parametrize("reason", [None, "waits for its RMA"])
def test_what_a_person_has_done_since_stands(start, cluster, reason):
    acting = start().open("f", "n1")
    cluster.drain("n1", reason) if reason else cluster.resume("n1")
    assert acting.undo("f").step == "released"
    acting.look(61).look(61)
    assert cluster.writes == [("out", "n1")]
    assert "has let go of n1: someone else" in acting.notes()[-1][1]


def test_an_undo_against_another_clusters_scheduler_forgets_nothing(start, cluster):
    acting = start().open("f", "n1")
    with pytest.raises(UserError, match="may not be that of cluster lab"):
        undo(Audit(acting.store), "f", None, "default", lambda _: Cluster(), acting.clock)
    assert acting.undo("f", cluster="default").step == "undone"


def test_an_undo_that_is_refused_says_so_and_can_be_tried_again(start, cluster):
    acting = start().open("f", "n1")
    cluster.error = "not allowed"
    with pytest.raises(UserError, match="could NOT be put back in service: not allowed"):
        acting.undo("n1")
    cluster.error = None
    assert acting.undo("n1").step == "undone"


def test_a_node_is_put_back_once_all_its_faults_have_stayed_away(start, cluster):
    acting = start(undo_when_resolved=True).see(fault("a", "n1"), fault("b", "n1", gpu=1))
    acting.end("a", "n1").look(QUIET_S).end("b", "n1").look(QUIET_S / 2)
    acting.open("c", "n1").look(QUIET_S).end("c", "n1").look(QUIET_S / 2)
    assert cluster.out == ["n1"]
    acting.look(QUIET_S / 2)
    assert cluster.writes == [("out", "n1"), ("back", "n1")]


def test_a_drain_that_takes_effect_after_its_time_out_is_not_orphaned(start, cluster):
    cluster.error = "no answer"
    acting = start().open("f", "n1").end("f", "n1")
    cluster.error = None
    cluster.drain("n1", acting.records()[0].action.mark)
    assert acting.look(61).steps() == ["acting", "failed", "acted"]


def test_a_node_that_the_scheduler_drops_for_a_while_can_still_be_undone(start, cluster):
    acting = start().open("f", "n1")
    node = cluster.state.pop("n1")
    assert acting.look(61).steps()[-1] == "released"
    cluster.state["n1"] = node
    assert acting.undo("n1").step == "undone"


def test_with_a_damaged_audit_nothing_is_done_and_alerts_go_on(start, cluster, store):
    start().open("a", "n1")
    (Audit(store).folder.root / "log/000000000001.json").unlink()
    acting = start().open("b", "n2")
    assert cluster.out == ["n1"]
    assert "can take NO action" in acting.notes()[-1][1]


def test_an_audit_that_cannot_be_written_stops_the_act_and_floods_no_scheduler(start, cluster, store):
    acting, in_the_way = start(), Audit(store).folder.root
    in_the_way.touch()
    acting.open("f", "n1").look(1).look(1).look(1)
    assert (cluster.lists, cluster.writes) == (2, [])
    assert "can take NO action" in acting.notes()[-1][1]
    in_the_way.unlink()
    assert acting.look(61).steps() == ["acting", "acted"]


class Killed(BaseException):
    pass


class Rig:
    """The actor alone, killed just before or just after a write to the store or the scheduler."""

    def __init__(self, folder, monkeypatch, nodes=10):
        self.store, self.cluster, self.now, self.fuse = Store.create(str(folder)), Cluster(nodes), 0.0, None
        monkeypatch.setattr(disk, "sync", lambda _: None)
        monkeypatch.setattr("os.fsync", lambda _: None)
        for owner, name in ((disk, "create"), (self.cluster, "take_out"), (self.cluster, "put_back")):
            monkeypatch.setattr(owner, name, self._mined(getattr(owner, name)))

    def actor(self, **actions):
        settings = Settings(cluster="lab", actions=ActionSettings(mode="on", scheduler="slurm", **actions))
        return Actor(settings, Audit(self.store), self.cluster, "test", lambda: self.now)

    def undo(self, name):
        return undo(Audit(self.store), name, None, "lab", lambda _: self.cluster, lambda: self.now)

    def held(self):
        audit = Audit(self.store)
        audit.catch_up()
        return sorted(each.action.node for each in audit.latest.values() if each.step in HELD)

    def _mined(self, write):
        def mined(*arguments):
            self._burn()
            result = write(*arguments)
            self._burn()
            return result

        return mined

    def _burn(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                self.fuse = None
                raise Killed


def open_fault(name, node):
    return Fault(_finding(fault(name, node), None))


def test_a_kill_at_any_point_neither_repeats_nor_orphans_a_drain(tmp_path):
    faults = [open_fault("f", "n1")]
    for fuse in count():
        with pytest.MonkeyPatch.context() as monkeypatch:
            rig = Rig(tmp_path / str(fuse), monkeypatch)
            rig.fuse = fuse
            with suppress(Killed):
                rig.actor().act(faults)
            rig.actor().act(faults)
            assert (rig.cluster.writes, rig.held()) == ([("out", "n1")], ["n1"])
            with suppress(Killed):
                rig.undo("n1")
            was_killed, rig.fuse = rig.fuse is None, None
            asked = Audit(rig.store).folder.stems("log")
            rig.now += UNDO_GRACE_S
            rig.actor().act(faults)
            if rig.cluster.out:  # it was killed before it wrote anything
                assert Audit(rig.store).folder.stems("log") == asked[:2]
                rig.undo("n1")
            rig.actor().act(faults)
            assert (rig.cluster.writes, rig.held()) == ([("out", "n1"), ("back", "n1")], [])
        if not was_killed:
            break
    assert fuse >= 12


def test_of_two_that_both_believe_they_lead_only_one_fills_the_cap(tmp_path, monkeypatch):
    rig = Rig(tmp_path, monkeypatch)
    first, second, listed = rig.actor(), rig.actor(), rig.cluster.nodes

    def overtaken_while_listing():
        nodes = listed()
        monkeypatch.setattr(rig.cluster, "nodes", listed)
        second.act([open_fault("b", "n2")])
        return nodes

    monkeypatch.setattr(rig.cluster, "nodes", overtaken_while_listing)
    with pytest.raises(Overtaken):
        first.act([open_fault("a", "n1")])
    first.act([open_fault("a", "n1")])
    assert rig.cluster.out == ["n2"]


@pytest.mark.parametrize("seed", range(12))
def test_under_random_faults_people_and_kills(tmp_path, monkeypatch, seed):
    chance, rig, faults = random.Random(seed), Rig(tmp_path, monkeypatch), {}
    cluster, settings = rig.cluster, {"max_out_pct": 30, "undo_when_resolved": True}
    actor, theirs = rig.actor(**settings), set()
    for step in range(80):
        node, rig.now = f"n{chance.randrange(5)}", rig.now + chance.choice([1, CHECK_S, QUIET_S])
        cluster.error = "busy" if chance.random() < 0.1 else None
        rig.fuse = chance.randrange(8) if chance.random() < 0.2 else None
        event = chance.choice(["open", "open", "end", "drain", "resume", "undo"])
        if event == "open":
            faults.setdefault(node, open_fault(f"f{step}", node))
        elif event == "end":
            faults.pop(node, None)
        elif event == "drain":
            cluster.drain(node, "a person's")
            theirs.add(node)
        elif event == "resume":
            cluster.resume(node)
            theirs.discard(node)
        before = set(cluster.out)
        try:
            rig.undo(node) if event == "undo" else actor.act(list(faults.values()))
        except Killed:
            actor = rig.actor(**settings)
        except (UserError, SchedulerError):
            pass
        assert all(cluster.state[each].mark == "a person's" for each in theirs)
        assert set(cluster.out) <= before or len(cluster.out) <= 3
    rig.fuse = cluster.error = None
    rig.actor(**settings).act([])
    assert rig.held() == sorted(set(cluster.out) - theirs)
    assert cluster.writes
