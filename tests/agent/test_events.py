"""Xids and OOM kills, from the kernel's files to the events that the agent sends."""

import time
from contextlib import closing

import pytest

from gpulens_core.records import Event, Subject
from gpulens_producers.agent import scheduler
from gpulens_producers.agent.node import Node
from gpulens_producers.collectors.base import GpuProcess, GpuReading, Reading
from support.fake_system import NOW_US

GPU = Subject(gpu=4, gpu_uuid="GPU-4", gpu_model="H100", pci_bus_id="0000:9b:00")
JOB_CGROUP = "sys/fs/cgroup/jobs/7"


class Scene:
    """A node with one GPU, which train.py owns and shares with eval.py. It also stands in for NVML."""

    name = "nvml"

    def __init__(self, fake):
        self.fake = fake
        self.pids = [10, 20]
        self.xids = []
        self.now_us = NOW_US
        fake.process(10, "python train.py", cgroup="0::/jobs/7")
        fake.process(11, "python train.py", parent=10, cgroup="0::/jobs/7")
        fake.process(20, "python eval.py")
        fake.write("proc/meminfo", "MemTotal: 1000 kB\n")
        fake.write("sys/fs/cgroup/cgroup.controllers")
        fake.write(f"{JOB_CGROUP}/memory.stat", "anon 1\n")
        self.count_kills(node=5, cgroup=0)
        self.node = Node(fake.settings, self)

    def collect(self, now_us):
        xids, self.xids = self.xids, []
        gpu = GpuReading(GPU, {}, [GpuProcess(pid, 100 - pid, True) for pid in self.pids])
        return Reading(gpus=[gpu], events=[Event(now_us, "xid", GPU, "nvml", code) for code in xids])

    def log(self, text, age_s=0):
        self.fake.log(text, uptime_s=max(time.monotonic() - age_s, 0))

    def count_kills(self, node, cgroup=None):
        self.fake.write("proc/vmstat", f"oom_kill {node}\n")
        if cgroup is not None:
            self.fake.write(f"{JOB_CGROUP}/memory.events", f"oom_kill {cgroup}\n")

    def end_training(self):
        self.pids.remove(10)
        for path in ("proc/10", "proc/11", JOB_CGROUP):
            self.fake.remove(path)

    def play(self, seconds):
        events = []
        for _ in range(seconds):
            self.now_us += 1_000_000
            events += self.node.observe(self.now_us, 30).events
        return [event for event in events if not event.kind.startswith("collector")]


@pytest.fixture
def scene(fake, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_PACE_S", 0)  # these seconds take no time
    scene = Scene(fake)
    with closing(scene.node):
        yield scene


@pytest.fixture
def logged(scene):
    scene.log("booting")
    assert scene.play(3) == []
    return scene


@pytest.fixture
def unlogged(scene):
    assert scene.play(3) == []
    return scene


def xid(code, pid="'<unknown>'"):
    return f"NVRM: Xid (PCI:0000:9b:00): {code}, pid={pid}, name=python, Ch 00000008"


def kill(pid):
    return f"Memory cgroup out of memory: Killed process {pid} (python) total-vm:1kB"


def test_an_xid_gets_its_gpu_and_the_job_it_names_or_else_the_owner(logged):
    logged.log(xid(48))
    logged.log(xid(31, pid=20))
    assert [(event.subject.gpu, event.subject.gpu_uuid, event.subject.job) for event in logged.play(1)] == [
        (4, "GPU-4", "train.py"),
        (4, "GPU-4", "eval.py"),
    ]


def test_an_xid_that_ends_its_job_still_names_it_but_a_later_one_does_not(logged):
    logged.pids = []
    logged.log(xid(31, pid=10))
    assert [event.subject.job for event in logged.play(30)] == ["train.py"]
    logged.log(xid(48))
    assert [event.subject.job for event in logged.play(1)] == [None]


def test_an_old_xid_gets_its_gpu_and_not_todays_owner(scene):
    scene.log(xid(48), age_s=20)
    assert [event.subject for event in scene.play(2)] == [GPU]


@pytest.mark.parametrize(
    ("nvml_at", "kernel_at", "source"), [(0, 0, "kernel_log"), (1, 0, "kernel_log"), (0, 1, "nvml")]
)
def test_an_xid_that_both_report_is_sent_once_and_a_repeat_again(logged, nvml_at, kernel_at, source):
    events = []
    for second in (0, 1, 0, 1):
        logged.xids = [31] if second == nvml_at else []
        if second == kernel_at:
            logged.log(xid(31))
        events += logged.play(1)
    assert [event.source for event in events] == [source, source]


def test_falling_off_the_bus_is_one_event_though_it_is_told_three_times(logged):
    logged.xids = [79]
    logged.log(xid(79))
    logged.log("NVRM: GPU 0000:9b:00.0: GPU has fallen off the bus.")
    assert [event.code for event in logged.play(3)] == [79]


def witnesses(events):
    assert {event.kind for event in events} == {"oom_kill"}
    return [(event.source, event.subject.job) for event in events]


def test_a_kill_that_three_witnesses_see_is_one_event(logged):
    logged.log(kill(11))
    logged.count_kills(node=6, cgroup=1)
    assert witnesses(logged.play(20)) == [("kernel_log", "train.py")]


def test_the_log_names_the_job_whose_cgroup_has_vanished_and_no_job_for_a_stranger(logged):
    logged.end_training()
    logged.play(2)
    logged.log("oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/jobs/7,task=python,pid=12,uid=0")
    logged.log(kill(12))
    logged.log(kill(999))
    logged.count_kills(node=7)
    assert witnesses(logged.play(20)) == [("kernel_log", "train.py"), ("kernel_log", None)]


def test_a_kill_that_the_log_missed_is_still_reported(logged):
    logged.count_kills(node=6)
    assert witnesses(logged.play(20)) == [("memory", None)]


def test_without_the_log_the_counters_give_one_event_for_each_kill(unlogged):
    unlogged.count_kills(node=8)
    events = unlogged.play(2)
    unlogged.count_kills(node=8, cgroup=2)
    events += unlogged.play(20)
    assert witnesses(events) == [("cgroup", "train.py"), ("cgroup", "train.py"), ("memory", None)]


def test_without_the_log_a_kill_is_put_down_to_the_job_that_vanished_with_it(unlogged):
    unlogged.end_training()
    unlogged.count_kills(node=6)
    assert witnesses(unlogged.play(20)) == [("memory", "train.py")]
    unlogged.count_kills(node=7)
    assert witnesses(unlogged.play(20)) == [("memory", None)]


def test_a_kill_that_awaits_a_witness_is_not_lost_at_a_stop(unlogged):
    unlogged.count_kills(node=6)
    assert witnesses(unlogged.node.last_events(unlogged.now_us, 30).events) == [("memory", None)]
