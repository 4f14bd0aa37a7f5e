"""Attribution with a scheduler, whichever it is."""

import os
import random
from contextlib import suppress

import pytest

from gpulens_core.records import Subject
from gpulens_core.scheduling import SchedulerJob
from gpulens_producers.attribution.allocations import Allocation, Instance, Minor, Stale
from gpulens_producers.attribution.owners import Owners
from gpulens_producers.collectors.base import GpuProcess, GpuReading, Unavailable
from gpulens_producers.collectors.cgroup import CgroupCollector
from support.fake_system import NOW_US


class Scheduler:
    """Its allocations live in the cgroups /jobs/KEY."""

    name = "test"

    def __init__(self, fake):
        self.fake, self.given, self.error = fake, {}, None
        self.owners = Owners(fake.system, "n1", self)

    def allocations(self, now_us):
        if self.error:
            raise self.error
        return self.given

    def locate(self, cgroup):
        parts = cgroup.split("/")
        return (parts[2], "/".join(parts[:3])) if cgroup.startswith("/jobs/") else None

    def give(self, key, *devices, run=None, **fields):
        job = SchedulerJob(scheduler="test", run_id=run or key, job=run or key, user="ada", **fields)
        self.given[key] = Allocation(job, frozenset(devices), f"/jobs/{key}")

    def run(self, pid, key, **figures):
        self.fake.process(pid, "python train.py", cgroup=f"0::/jobs/{key}/step", **figures)

    def see(self, *gpus):
        """The owner and the other tenants of each."""
        self.owners.commands.gpu_pids = frozenset(each.pid for gpu in gpus for each in gpu.processes or ())
        for collector in (self.owners.commands, self.owners.scheduled):
            with suppress(Unavailable):
                collector.collect(NOW_US)
        self.news = self.owners.update()
        return [
            (sample.subject.job, sample.subject.other_jobs) for sample in self.owners.samples(gpus, NOW_US)
        ]


@pytest.fixture
def scheduler(fake):
    return Scheduler(fake)


def gpu(index, *pids, minor=None, instance=None):
    """The higher its pid, the more memory a process has."""
    uuid, parent = (f"GPU-{index}", None) if instance is None else (f"MIG-{instance}", f"GPU-{index}")
    processes = [GpuProcess(pid, pid, True) for pid in pids]
    return GpuReading(Subject(index, uuid, parent_uuid=parent), {}, processes, minor, instance)


def test_an_unused_gpu_is_found_by_its_device_number_and_never_by_its_index(scheduler):
    scheduler.give("a", Minor(0))
    scheduler.give("b", "GPU-1")
    assert scheduler.see(gpu(0, minor=2), gpu(1), gpu(6, minor=0)) == [(None, None), ("b", None), ("a", None)]


def test_a_process_has_no_owner_until_the_scheduler_answers_and_none_after_the_end(scheduler):
    scheduler.run(10, "a")
    assert scheduler.see(gpu(0, 10)) == [(None, None)]
    scheduler.give("a", nodes=tuple(f"n{n}" for n in range(4000)), node_count=4000)
    assert scheduler.see(gpu(0, 10)) == [("a", None)]
    assert [(job.run_id, job.nodes, job.node_count) for job in scheduler.news] == [("a", (), 4000)]
    scheduler.error = Unavailable("It is down.")
    assert (scheduler.see(gpu(0, 10)), scheduler.news) == ([("a", None)], [])
    scheduler.error = Stale("It is down.", None, {})
    assert scheduler.see(gpu(0, 10)) == [(None, None)]


def test_a_split_gpu_is_owned_slice_by_slice(scheduler):
    scheduler.give("a", Minor(3, 7))
    scheduler.give("b", Instance("GPU-0", 8))
    scheduler.give("c", "MIG-9")
    scheduler.give("whole", "GPU-1")
    slices = [gpu(0, minor=3, instance=instance) for instance in (7, 8, 9, 10)]
    owners = scheduler.see(gpu(0, minor=3), *slices, gpu(1), gpu(1, instance=1))
    assert [owner for owner, _ in owners] == [None, "a", "b", "c", None, None, "whole"]


def test_a_shared_gpu_has_one_owner_and_names_the_rest(scheduler, fake):
    for start, key in enumerate("cab"):
        scheduler.give(key, "GPU-0", start=start + 1)
    scheduler.run(10, "a")
    scheduler.run(11, "b")
    fake.process(99, "nvidia-cuda-mps-server")
    assert scheduler.see(gpu(0)) == [("c", "a, b")]
    assert scheduler.see(gpu(0, 10, 11, 99)) == [("b", "a, c, nvidia-cuda-mps-server")]


def test_an_intruder_is_named_and_only_jobs_that_swap_gpus_own_what_they_use(scheduler, fake):
    scheduler.give("a", "GPU-0")
    scheduler.give("b", "GPU-1")
    scheduler.give("cpu")
    for pid, key in enumerate(("a", "b", "cpu"), start=10):
        scheduler.run(pid, key)
    fake.process(20, "python mine.py")
    assert scheduler.see(gpu(0, 11), gpu(1, 10)) == [("b", "a"), ("a", "b")]
    assert scheduler.see(gpu(0, 12), gpu(1, 20)) == [("a", "cpu"), ("b", "mine.py")]
    assert scheduler.see(gpu(2, 12), gpu(3, 20)) == [("cpu", None), ("mine.py", None)]


def test_however_gpus_are_given_and_used_each_names_every_tenant_once(scheduler):
    chance = random.Random(5)
    keys = dict(enumerate("abcd", start=10))
    for pid, key in keys.items():
        scheduler.run(pid, key)
    for _ in range(100):
        held = {key: chance.sample(range(3), chance.randrange(3)) for key in keys.values()}
        for key, indexes in held.items():
            scheduler.give(key, *(name for index in indexes for name in (f"GPU-{index}", Minor(index))))
        used = [chance.sample(list(keys), chance.randrange(3)) for _ in range(3)]
        seen = scheduler.see(*(gpu(index, *pids, minor=index) for index, pids in enumerate(used)))
        for index, (owner, others) in enumerate(seen):
            tenants = {keys[pid] for pid in used[index]} | {key for key in held if index in held[key]}
            assert sorted(filter(None, [owner, *(others or "").split(", ")])) == sorted(tenants)


def test_an_exporters_labels_count_only_without_a_scheduler(scheduler, fake):
    labels = (Subject(job="a", run_id="a"), Subject(job="b", run_id="b"))
    labelled = GpuReading(Subject(0, "GPU-0"), {}, None, labelled_owners=labels)
    (sample,) = Owners(fake.system, "n1", None).samples([labelled], NOW_US)
    assert (sample.subject.job, sample.subject.other_jobs, sample.values) == ("a", "b", {"tenant_count": 2})
    assert scheduler.see(labelled) == [(None, None)]


def test_paths_from_inside_a_cgroup_namespace_are_resolved(scheduler, fake):
    fake.write_all("sys/fs/cgroup", {"cgroup.controllers": "", "jobs/agent/box/cgroup.procs": os.getpid()})
    fake.write("proc/self/cgroup", "0::/\n")
    fake.process(10, "python train.py", cgroup="0::/../../a/box")
    scheduler.give("a")
    assert scheduler.see(gpu(0, 10)) == [("a", None)]


def test_every_job_has_a_row_from_its_whole_cgroup_and_the_pods_of_a_run_add_up(scheduler, fake):
    collector = CgroupCollector(
        fake.system, lambda: scheduler.owners.jobs, lambda: scheduler.owners.allocated
    )
    fake.write("sys/fs/cgroup/cgroup.controllers")
    parts = {"pod1": (10, "train"), "pod2": (20, "train"), "copy": (30, "copy")}
    for second in (1, 2):
        for key, (pid, run) in parts.items():
            scheduler.give(key, run=run)
            scheduler.run(pid, key)
            scheduler.run(pid + 1, key, read_bytes=pid * second)  # no child of the first
            files = {"cpu.stat": f"usage_usec {pid * second * 10**5}", "step/cgroup.procs": pid}
            files |= {"other/cgroup.procs": pid + 1, "io.pressure": f"some total={pid * second * 10**4}"}
            fake.write_all(f"sys/fs/cgroup/jobs/{key}", files)
        scheduler.see(gpu(0, 10))
        rows = fake.after(1, collector).cgroups
    names = ("cpu_used_cores", "io_read_bytes_per_s", "io_pressure_pct")
    figures = {subject.job: [round(values[name]) for name in names] for subject, values in rows.items()}
    assert figures == {"train": [3, 30, 20], "copy": [3, 30, 30]}


def test_a_gpu_names_the_command_that_its_owner_runs_there(scheduler, fake):
    scheduler.give("chat", "GPU-0", "GPU-1")
    scheduler.run(10, "chat")
    fake.process(11, "vllm serve", cgroup="0::/jobs/chat/step")
    fake.process(99, "nvidia-cuda-mps-server")
    gpus = gpu(0, 10, 11, 99), gpu(1)
    scheduler.see(*gpus)
    assert [sample.subject.command for sample in scheduler.owners.samples(gpus, NOW_US)] == ["vllm", None]
