import pytest

from gpulens_core.records import Subject
from gpulens_producers.attribution.jobs import Job
from gpulens_producers.collectors.cgroup import CgroupCollector
from gpulens_producers.collectors.system import TICKS_PER_S

MIB = 2**20
GIB = 2**30
JOB = Job(Subject(job="train.py", run_id="r1", user="ada"), 10, 500)
V1 = "5:memory:/jobs/7\n4:cpu,cpuacct:/jobs/7\n3:blkio:/jobs/7\n1:name=systemd:/system.slice/slurmd.service\n"
# Most of the 60 GiB in use is page cache.
FIGURES = {
    "cpu_used_cores": 3,
    "cpu_limit_cores": 4,
    "cpu_throttled_pct": 25,
    "memory_working_set_bytes": 10 * GIB,
    "memory_unreclaimable_bytes": 5 * GIB,
    "memory_limit_bytes": 64 * GIB,
    "major_faults_per_s": 20,
    "oom_kill_count": 0,
    "io_read_bytes_per_s": 500,
    "io_write_bytes_per_s": 100,
    "blocked_task_count": 1,
}
PRESSURE = {"cpu_pressure_pct": 10, "memory_pressure_pct": 20, "io_pressure_pct": 30}


def pressure_files(n):
    stalls = {"cpu": 200_000, "memory": 400_000, "io": 600_000}
    return {
        f"{name}.pressure": f"some avg10=0 total={us * n}\nfull avg10=0 total=0"
        for name, us in stalls.items()
    }


def write_v2(fake, n, path="jobs/7"):
    fake.write("sys/fs/cgroup/cgroup.controllers")
    fake.write("sys/dev/block/9:0/slaves/sda")
    fake.write_all("sys/fs/cgroup/jobs", {"memory.max": 64 * GIB, "cpu.max": "400000 100000"})
    files = {
        "cpu.stat": f"usage_usec {6_000_000 * n}\nnr_periods {20 * n}\nnr_throttled {5 * n}",
        "cpu.max": "max 100000",
        "memory.max": "max",
        "memory.current": 60 * GIB,
        "memory.stat": f"anon {4 * GIB}\nfile {56 * GIB}\nshmem {GIB}\ninactive_anon 1\n"
        f"inactive_file {50 * GIB}\npgmajfault {40 * n}",
        "memory.events": "max 9\noom 3\noom_kill 0",
        "io.stat": "\n".join(f"{disk} rbytes={1000 * n} wbytes={200 * n} rios=1" for disk in ("9:0", "8:0")),
    }
    fake.write_all(f"sys/fs/cgroup/{path}", files | pressure_files(n))


def write_v1(fake, n, limit=64 * GIB):
    stat = f"rss 1\ninactive_file 1\nhierarchical_memory_limit {limit}\ntotal_rss {4 * GIB}\n"
    stat += f"total_shmem {GIB}\ntotal_pgmajfault {40 * n}\ntotal_inactive_file {50 * GIB}"
    io = f"8:0 Read {1000 * n}\n8:0 Write {200 * n}\n8:0 Sync 5\n8:0 Total {1200 * n}\nTotal {1200 * n}"
    files = {
        "memory/jobs/7/memory.usage_in_bytes": 60 * GIB,
        "memory/jobs/7/memory.stat": stat,
        "memory/jobs/7/memory.oom_control": "oom_kill_disable 1\nunder_oom 0\noom_kill 0",
        "cpuacct/jobs/7/cpuacct.usage": 6 * 10**9 * n,
        "cpu/jobs/7/cpu.stat": f"nr_periods {20 * n}\nnr_throttled {5 * n}",
        "cpu/jobs/7/cpu.cfs_quota_us": -1,
        "cpu/jobs/cpu.cfs_quota_us": 400_000,
        "cpu/jobs/cpu.cfs_period_us": 100_000,
        "blkio/jobs/7/blkio.throttle.io_service_bytes_recursive": io,
    }
    fake.write_all("sys/fs/cgroup", files)


def write_hybrid(fake, n):
    write_v1(fake, n)
    fake.write_all("sys/fs/cgroup/unified/jobs/7", pressure_files(n))


def write_processes(fake, n, cgroup):
    fake.process(10, "python train.py", cgroup=cgroup, cpu_ticks=TICKS_PER_S * n, wait_ns=10**8 * n)
    loader = {
        "state": "D",
        "cpu_ticks": 2 * TICKS_PER_S * n,
        "wait_ns": 8 * 10**8 * n,
        "read_bytes": 4096 * n,
    }
    fake.process(11, "python train.py", parent=10, cgroup=cgroup, **loader)
    fake.process(30, "make", cgroup=cgroup, state="D", cpu_ticks=99_999 * n)


def second_reading(fake, write, cgroup, jobs=None):
    collector = CgroupCollector(fake.system, lambda: jobs or {10: JOB})
    for n in (1, 2):
        write(fake, n)
        write_processes(fake, n, cgroup)
        reading = fake.after(2, collector)
    return next((subject, values) for subject, values in reading.cgroups.items() if subject.run_id == "r1")


@pytest.mark.parametrize(
    ("write", "cgroup", "pressure"),
    [
        (write_v2, "0::/jobs/7", PRESSURE),
        (write_v1, V1, {"cpu_pressure_pct": 40}),  # from the run queue
        (write_hybrid, V1 + "0::/jobs/7", PRESSURE),
    ],
)
def test_every_layout_gives_the_same_figures_with_page_cache_apart(fake, write, cgroup, pressure):
    subject, values = second_reading(fake, write, cgroup)
    assert subject == Subject(cgroup="/jobs/7", job="train.py", run_id="r1", user="ada")
    assert values == pytest.approx(FIGURES | pressure)


def test_no_limit_is_null(fake):
    _, values = second_reading(fake, lambda fake, n: write_v1(fake, n, 9223372036854771712), V1)
    assert values.keys() == FIGURES.keys() - {"memory_limit_bytes"} | {"cpu_pressure_pct"}


OF_THE_TREE = {
    "cpu_used_cores": 1.5,
    "cpu_limit_cores": 8,
    "cpu_pressure_pct": 40,
    "memory_unreclaimable_bytes": 210 * MIB,
    "memory_working_set_bytes": 250 * MIB,
    "major_faults_per_s": 0,
    "io_read_bytes_per_s": 2048,
    "io_write_bytes_per_s": 0,
    "blocked_task_count": 1,
}


@pytest.mark.parametrize(
    "path",
    [
        *("", "user.slice", "user.slice/user-1000.slice/session-3.scope", "system.slice/ssh.service"),
        *("system.slice/gpulens.service", "../outside"),
    ],
)
def test_a_job_on_common_ground_is_not_credited_with_everybodys_figures(fake, path):
    subject, values = second_reading(fake, lambda fake, n: write_v2(fake, n, path), f"0::/{path}")
    assert subject == JOB.owner
    assert values == pytest.approx(OF_THE_TREE)


def test_two_jobs_in_one_cgroup_each_get_their_own_processes(fake):
    jobs = {10: JOB, 30: Job(Subject(job="make", run_id="r2"), 30, 500)}
    assert second_reading(fake, write_v2, "0::/jobs/7", jobs) == (JOB.owner, pytest.approx(OF_THE_TREE))


def test_a_loader_that_ends_or_whose_pid_is_reused_makes_no_spike(fake):
    collector = CgroupCollector(fake.system, lambda: {10: JOB})
    fake.process(10, "python train.py")
    fake.process(11, "python train.py", parent=10, cpu_ticks=5000)
    fake.after(1, collector)
    fake.process(10, "python train.py", cpu_ticks=TICKS_PER_S, children_ticks=5000)
    fake.process(11, "stranger", start=900, cpu_ticks=77_777)
    assert fake.after(1, collector).cgroups[JOB.owner]["cpu_used_cores"] == pytest.approx(1)


def test_a_job_that_has_left_its_gpu_has_no_row_and_is_remembered_for_a_while(fake):
    jobs = {10: JOB}
    collector = CgroupCollector(fake.system, lambda: dict(jobs))
    write_processes(fake, 1, "0::/jobs/7")
    fake.after(1, collector)
    jobs.clear()
    assert fake.after(1, collector).cgroups == {}
    assert collector.job_of(11, None).run_id == collector.job_of(99, "/jobs/7/step").run_id == "r1"
    assert collector.job_of(30, "/jobs/77") is None
    fake.after(60, collector)
    assert collector.job_of(11, "/jobs/7") is None
