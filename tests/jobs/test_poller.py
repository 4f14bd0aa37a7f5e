"""The poller, with a scheduler and a broker that the test steers."""

import logging
import subprocess
import sys
import threading

import pytest

from gpulens_core import wire
from gpulens_core.monitoring.series import snapshot
from gpulens_core.scheduling import NodeCapacity, Survey
from gpulens_core.settings import Settings, load_settings
from gpulens_core.transport.base import MessagesRefused, TransportUnavailable
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.poller import loop, metrics
from gpulens_producers.poller.loop import Poller, run_poller
from gpulens_producers.poller.schedulers import scheduler_of
from support.ledgers import Books, job
from support.stages import micros

NODE = NodeCapacity(node="n1", schedulable=True, gpus=4)
RUNNING, QUEUED = job("running", start=0), job("queued", "q")


class Rig:
    def __init__(self):
        self.poller, self.trouble, self.sent = Poller("lab", "slurm", self), None, []

    def publish(self, topic, messages):
        if self.trouble:
            raise self.trouble
        assert all(len(each.value) < 300_000 and each.key == b"lab/" for each in messages)
        self.sent += [wire.decode(each.value) for each in messages]

    def turn(self, at_s, *jobs, nodes=(NODE,), answer=None):
        """What this turn sent."""
        before = len(self.sent)
        self.poller.take(answer or (lambda: Survey(list(jobs), list(nodes))), micros(at_s))
        self.poller.send()
        return self.sent[before:]


def told(rosters):
    return [each.run_id for roster in rosters for each in roster.jobs], sum(len(r.nodes) for r in rosters)


def test_changes_go_at_once_and_all_that_is_unfinished_every_five_minutes():
    rig, done = Rig(), job("completed", "done", 0, 5)
    first = rig.turn(0, RUNNING, QUEUED, done)
    assert (told(first), first[-1].complete) == ((["r", "q", "done"], 1), "slurm")
    assert rig.turn(30, RUNNING, QUEUED, done) == []
    assert told(rig.turn(60, RUNNING, job("running", "q", 50), done)) == (["q"], 0)
    assert [each.gone for each in rig.turn(90, RUNNING, done)] == [{"q": micros(60)}]
    assert told(rig.turn(300, RUNNING, done)) == (["r"], 1)
    assert rig.turn(330, RUNNING) == []
    assert snapshot()[metrics.JOBS] == {("queued",): 0, ("running",): 1, ("suspended",): 0}


def test_a_long_queue_goes_in_small_parts_and_a_bad_job_costs_only_itself(caplog):
    jobs = [job("queued", f"q{n}", job="x" * 500) for n in range(2000)]
    rosters = Rig().turn(0, *jobs, job("queued", "bad", gpus=-1), job("queued", "worse", job="\udcff"))
    assert told(rosters)[0] == [each.run_id for each in jobs]
    assert len(rosters) > 5
    assert caplog.text.count("Left out") == 2


@pytest.mark.parametrize("error", [Unavailable("no answer", "Start it."), KeyError("odd")])
def test_a_scheduler_that_does_not_answer_ends_no_job_and_is_reported_once(error, caplog):
    def fail():
        raise error

    caplog.set_level(logging.INFO)
    rig = Rig()
    rig.turn(0, RUNNING)
    assert [rig.turn(at_s, answer=fail) for at_s in (30, 400)] == [[], []]
    rig.turn(430, RUNNING)
    assert Books().step(430, *rig.sent).get("state") == ("running",)
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


def test_a_job_that_comes_and_goes_while_the_broker_is_away_is_not_lost():
    rig = Rig()
    rig.trouble = TransportUnavailable("away")
    rig.turn(0, QUEUED)
    rig.turn(30, QUEUED, job("failed", start=5, end=20))
    for at_s in range(400, 4000, 400):
        rig.turn(at_s, QUEUED)
    rig.trouble = None
    assert told(rig.turn(4000, QUEUED))[0] == ["q", "r"]
    assert told(rig.turn(4030, QUEUED))[0] == ["q"]
    assert Books().step(4030, *rig.sent).get("state", "end") == ("failed", 20)


@pytest.mark.parametrize("trouble", [TransportUnavailable("away"), MessagesRefused("large", [0])])
def test_after_a_dropped_survey_everything_is_told_again(trouble, monkeypatch):
    monkeypatch.setattr(loop, "BACKLOG_BYTES", 10)
    rig = Rig()
    rig.trouble = trouble
    rig.turn(0, RUNNING)
    rig.turn(30, RUNNING, QUEUED)
    rig.trouble = None
    assert not any(each.complete and "r" not in told(rig.sent)[0] for each in rig.turn(60, RUNNING, QUEUED))
    rig.turn(90, RUNNING, QUEUED)
    assert {*told(rig.sent)[0]} == {"r", "q"}


def test_a_clock_that_is_set_back_still_ends_a_job():
    rig = Rig()
    rig.turn(5000, RUNNING)
    rig.turn(100, job("completed", start=0, end=90))
    assert Books().step(100, *rig.sent).get("state") == ("completed",)
    assert rig.turn(400)[-1].complete == "slurm"


def test_a_survey_that_hangs_holds_up_no_shutdown():
    rig, stop, released = Rig(), threading.Event(), threading.Event()
    answers = [Survey([RUNNING], [])]

    def survey():
        if answers:
            return answers.pop()
        stop.set()
        released.wait()
        raise Unavailable("too late")

    settings = load_settings(flags={"cluster": "lab", "poller.interval_s": 0.1}, environ={})
    run_poller(settings, "slurm", survey, rig, stop)
    released.set()
    assert told(rig.sent) == (["r"], 0)


def test_the_scheduler_is_the_one_named_or_configured():
    def found(**flags):
        return scheduler_of(load_settings(flags=flags, environ={}))

    assert Settings().agent.scheduler == "auto"
    assert found(**{"slurm.conf": "slurm.conf"}) == "slurm"
    assert found(**{"slurm.conf": "slurm.conf", "agent.scheduler": "kubernetes"}) == "kubernetes"
    assert found(**{"slurm.conf": "slurm.conf", "agent.scheduler": "none"}) is None


def test_the_poller_needs_no_more_libraries_than_the_agent():
    code = "import sys, gpulens.cli, gpulens_producers.poller.loop; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
