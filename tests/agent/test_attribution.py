from contextlib import suppress

import pytest

from gpulens_core.records import Subject
from gpulens_producers.attribution.commands import command_name
from gpulens_producers.attribution.jobs import Job, JobCollector
from gpulens_producers.attribution.tenants import attribute
from gpulens_producers.collectors.base import GpuProcess, GpuReading, Unavailable
from support.fake_system import NOW_US, UNKNOWN_UID


def jobs_of(fake, *pids, node="n1"):
    collector = JobCollector(fake.system, node)
    collector.gpu_pids = frozenset(pids)
    with suppress(Unavailable):
        collector.collect(NOW_US)
    return collector.jobs


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        (["/opt/env/bin/python3.11", "-u", "/home/a b/train.py", "--key", "secret"], "train.py"),
        (["python", "-W", "ignore", "-X", "dev", "train.py"], "train.py"),
        (["python", "-m", "vllm.entrypoints.openai.api_server", "--api-key", "secret"], "vllm"),
        (["python", "-umvllm.entrypoints.api_server"], "vllm"),
        (["/env/bin/python", "/env/bin/vllm", "serve", "secret"], "vllm"),
        (["python", "/src/trainer/__main__.py"], "trainer"),
        (["python", "-c", "key = 'secret'"], "python"),
        (["python", "-uckey='secret'"], "python"),
        (["python", "-", "secret"], "python"),
        (["python"], "python"),
        (["julia", "fit.jl", "secret"], "fit.jl"),
        (["node", "-e", "secret"], "node"),
        (["/usr/bin/ollama", "secret"], "ollama"),
        (["server --key=/etc/secret"], "server"),
        (["x" * 5000], "x" * 128),
    ],
)
def test_a_name_tells_the_program_and_never_an_argument(argv, name):
    assert command_name(argv) == name


@pytest.mark.parametrize(
    ("parent", "child", "name"),
    [
        ("python /env/bin/torchrun --nproc-per-node 2 train.py", "python -u train.py", "train.py"),
        ("python -m torch.distributed.run train.py", "python train.py", "train.py"),
        ("mpirun -n 2 ./lmp", "./lmp", "lmp"),
        ("python fit.py", "/env/bin/python /abs/fit.py", "fit.py"),
        ("python fit.py", ["python", "-c", "from multiprocessing.spawn import spawn_main; ..."], "fit.py"),
        ("python /env/bin/vllm serve", ["VLLM::Worker_TP0"], "vllm"),
    ],
)
def test_the_ranks_and_workers_of_one_command_are_one_job(fake, parent, child, name):
    fake.process(9, "-bash")
    fake.process(10, parent, parent=9)
    fake.process(11, child, parent=10)
    fake.process(12, child, parent=10)
    first, second = jobs_of(fake, 11, 12).values()
    assert first == second
    assert (first.owner.job, first.owner.user, first.root_pid) == (name, str(UNKNOWN_UID), 10)


def test_a_wrapper_between_launcher_and_rank_does_not_split_the_job(fake):
    fake.process(10, "mpirun -n 2 bind.sh")
    for wrapper in (11, 13):
        fake.process(wrapper, "bash bind.sh", parent=10)
        fake.process(wrapper + 1, "python train.py", parent=wrapper)
    assert {(job.owner.job, job.root_pid) for job in jobs_of(fake, 12, 14).values()} == {("train.py", 10)}


@pytest.mark.parametrize("parent", ["-bash", "python sweep.py", "python /env/bin/jupyter-lab"])
def test_commands_with_one_parent_are_separate_jobs(fake, parent):
    fake.process(10, parent)
    fake.process(11, "python train.py", parent=10)
    fake.process(12, "python train.py", parent=10)
    assert len({job.owner.run_id for job in jobs_of(fake, 11, 12).values()}) == 2


def test_run_id_survives_the_agent_and_differs_by_node_boot_and_start(fake):
    def run_id(node="n1"):
        return jobs_of(fake, 10, node=node)[10].owner.run_id

    fake.process(10, "python train.py")
    ids = [run_id(), run_id("n2")]
    assert run_id() == ids[0]
    fake.process(10, "python train.py", start=900)
    ids.append(run_id())
    fake.write("proc/sys/kernel/random/boot_id", "boot-2\n")
    assert len({*ids, run_id()}) == 4


def test_a_process_keeps_its_job_while_the_driver_cleans_up_after_it(fake):
    fake.process(10, "python train.py")
    collector = JobCollector(fake.system, "n1")
    collector.gpu_pids = frozenset({10})
    collector.collect(NOW_US)
    fake.remove("proc/10")
    collector.collect(NOW_US)
    assert collector.jobs[10].owner.job == "train.py"


def test_in_a_container_a_host_pid_is_not_taken_for_the_local_process_of_that_number(fake):
    fake.remove("proc/2")
    fake.process(10, "nginx")
    fake.process(11, "python train.py")
    (fake.root / "proc/11/fd").mkdir()
    (fake.root / "proc/11/fd/7").symlink_to("/dev/nvidiactl")
    assert jobs_of(fake, 10, 11, 4242).keys() == {11}
    with pytest.raises(Unavailable, match="unknown owner"):
        JobCollector(fake.system, "n1").collect(NOW_US)


JOBS = {pid: Job(Subject(job=name, run_id=name), pid, 0) for pid, name in {1: "a", 2: "b", 3: "b"}.items()}


@pytest.mark.parametrize(
    ("processes", "job", "others", "counts"),
    [
        ([], None, None, (0, 0)),
        (None, None, None, (None, None)),
        ([(1, 50, True), (2, 30, False), (3, 30, False)], "b", "a", (2, 1)),
        ([(2, None, None), (1, None, None)], "a", "b", (2, None)),
        ([(4242, 90, True)], None, None, (1, 1)),
        ([(4242, 90, True), (1, 10, False)], None, "a", (None, 1)),
    ],
)
def test_the_owner_is_the_tenant_with_most_memory_or_unknown(processes, job, others, counts):
    listed = processes and [GpuProcess(*process) for process in processes]
    subject, values = attribute(GpuReading(Subject(gpu=3), {}, listed), JOBS)
    assert subject == Subject(gpu=3, job=job, run_id=job, other_jobs=others)
    assert (values.get("tenant_count"), values.get("busy_tenant_count")) == counts
