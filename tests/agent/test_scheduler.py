import logging
import os
import threading
import time
from contextlib import closing

import pytest

from gpulens_core.records import Event, Subject
from gpulens_producers.agent.node import Node
from gpulens_producers.agent.scheduler import Runner, run_round
from gpulens_producers.collectors.base import GpuReading, Reading, Unavailable
from gpulens_producers.threads import Threads
from support.agents import eventually
from support.fake_system import NOW_US


class Scripted:
    name = "scripted"

    def __init__(self, collect):
        self.calls = 0
        self._collect = collect

    def collect(self, now_us):
        self.calls += 1
        return self._collect()


@pytest.fixture
def threads():
    with closing(Threads()) as threads:
        yield threads


def test_only_changes_of_state_are_announced_in_one_plain_line_each(threads, caplog):
    absent = Unavailable("there is no\nfile", "Mount it.")
    script = iter([None, absent, absent, None, None, ValueError("odd"), OSError("other"), None])

    def collect():
        if error := next(script):
            raise error
        return Reading()

    runner = Runner(Scripted(collect))
    with caplog.at_level(logging.INFO):
        events = [event for _ in range(8) for event in run_round(threads, [runner], NOW_US, 30).changes]
    kinds = ["unavailable", "recovered", "failed", "recovered"]
    assert [(event.kind, event.source) for event in events] == [(f"collector_{k}", "scripted") for k in kinds]
    assert len(caplog.messages) == 4
    assert caplog.messages[0] == r"Collector scripted is unavailable: there is no\nfile. Mount it."


def test_a_hang_is_reported_once_and_its_stale_values_are_dropped_but_not_its_events(threads):
    release, event = threading.Event(), Event(NOW_US, "xid")
    stuck = Scripted(lambda: release.wait() and Reading({"cpu_count": 1}, events=[event]))
    runner = Runner(stuck, hang_s=0.05)
    rounds = [run_round(threads, [runner], NOW_US, 0.1) for _ in range(5)]
    assert [change.kind for each in rounds for change in each.changes] == ["collector_failed"]
    assert eventually(lambda: stuck.calls) == 1
    release.set()
    assert eventually(lambda: runner.finish()[1]) == Reading(events=[event])


def test_a_slow_answer_is_part_of_the_next_round(threads):
    release = threading.Semaphore(0)
    runner = Runner(Scripted(lambda: release.acquire() and Reading({"cpu_count": 1})))
    assert run_round(threads, [runner], NOW_US, 0).readings == []
    release.release()
    assert eventually(lambda: run_round(threads, [runner], NOW_US, 0).readings) == [Reading({"cpu_count": 1})]
    release.release()


def test_collectors_that_block_cost_those_after_them_not_even_one_sample(threads):
    last_has_run = threading.Event()
    blocked = [Runner(Scripted(lambda: last_has_run.wait() and Reading())) for _ in range(3)]
    last = Runner(Scripted(lambda: last_has_run.set() or Reading()))
    assert len(run_round(threads, [*blocked, last], NOW_US, 30).readings) == 4


def test_a_costly_collector_is_run_less_often_unless_it_is_exempt(threads):
    def burn():
        until_s = time.thread_time() + 0.07
        while time.thread_time() < until_s:
            pass
        return Reading()

    paced, exempt = Runner(Scripted(burn), paced=True), Runner(Scripted(burn))
    run_round(threads, [paced, exempt], NOW_US, 30)
    assert (bool(paced.start(NOW_US)), bool(exempt.start(NOW_US))) == (False, True)


def test_gpu_and_host_samples_flow_while_a_read_of_the_mounts_blocks_for_ever(fake):
    fake.write("proc/meminfo", "MemTotal: 1000 kB\n")
    stuck_file = fake.root / "proc/self/mountstats"
    os.mkfifo(stuck_file)
    gpus = Scripted(lambda: Reading(gpus=[GpuReading(Subject(gpu=0), {"power_w": 300}, None)]))
    with closing(Node(fake.settings, gpus)) as node:
        for _ in range(3):
            eventually(
                lambda: all(map(node.observe(NOW_US, 0.2).samples.get, ["gpu_samples", "host_samples"]))
            )
        assert [runner.status for runner in node.runners if runner.collector.name == "nfs"] == [None]
    stuck_file.write_text("")  # lets the thread go
