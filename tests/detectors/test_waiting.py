"""Contention and starvation: a GPU waits, and the data does or does not show on what."""

import polars as pl
import pytest

from support.traces import at, during, findings, kinds, noise, t, trace

MB = 1e6


def when_stalled(inside, outside=0.0):
    return during(300, 500, inside, outside)


def gpu(utilization=None, **columns):
    utilization = when_stalled(45, 95) if utilization is None else utilization
    return trace(900, **{"gpu": 0, "utilization_pct": utilization, "job": "train", "run_id": "r"} | columns)


def cgroup(name="train", read=0.0, write=0.0, **columns):
    run_id = "r" if name == "train" else name
    return trace(
        900, job=name, run_id=run_id, io_read_bytes_per_s=read, io_write_bytes_per_s=write, **columns
    )


def test_io_contention_names_the_competing_job_and_costs_the_extra_wait():
    (finding,) = findings(
        gpu_samples=[gpu(), gpu(gpu=1)],
        host_samples=trace(900, disk_write_bytes_per_s=when_stalled(900 * MB), disk_read_bytes_per_s=50 * MB),
        cgroup_samples=[
            cgroup(read=50 * MB, io_pressure_pct=when_stalled(60)),
            cgroup("unpack", write=when_stalled(900 * MB)),
        ],
    )
    assert (finding["kind"], finding["job"], finding["gpus"]) == ("io_contention", "train", [0, 1])
    assert (finding["start"], finding["end"], finding["lost_gpu_seconds"]) == (at(300), at(499), 200)
    assert finding["evidence"]["competing_job"] == "unpack"
    assert "job unpack" in finding["summary"]


@pytest.mark.parametrize(("source", "name"), [("nfs", "NFS"), ("lustre", "Lustre"), ("disk", "local disk")])
def test_without_pressure_figures_latency_and_blocked_tasks_tell(source, name):
    latency = {f"{source}_latency_s": when_stalled(0.2, 0.002)}
    host = trace(900, blocked_task_count=when_stalled(6), **latency)
    (finding,) = findings(gpu_samples=gpu(), host_samples=host)
    assert finding["kind"] == "io_contention"
    assert f"stall on {name}, at 200 ms a request" in finding["summary"]


IO_PRESSURE = trace(900, io_pressure_pct=when_stalled(80), disk_busy_pct=when_stalled(100))


@pytest.mark.parametrize(
    "tables",
    [
        pytest.param({"gpu_samples": gpu(95)}, id="a busy disk that slows no one"),
        pytest.param({"gpu_samples": gpu(55)}, id="a job that always waits this much"),
        pytest.param({"gpu_samples": gpu(during(0, 300, 95, 0))}, id="a job that has finished its work"),
        pytest.param({"gpu_samples": gpu(during(0, 500, 1, 95))}, id="start-up"),
        pytest.param({"gpu_samples": gpu(job="vllm-serve")}, id="a lull in requests"),
        pytest.param({"gpu_samples": gpu(), "cgroup_samples": cgroup(io_pressure_pct=0)}, id="others' stall"),
        pytest.param(
            {
                "gpu_samples": gpu(when_stalled(0, 95)),
                "cgroup_samples": cgroup(write=when_stalled(900 * MB), io_pressure_pct=when_stalled(90)),
            },
            id="a checkpoint",
        ),
    ],
)
def test_look_alikes_of_io_contention_raise_nothing(tables):
    assert findings(host_samples=IO_PRESSURE, **tables) == []


def test_slow_samples_give_the_true_share_of_waiting():
    stalled = trace(3000, 30, run_id="r", io_pressure_pct=during(600, 2400, 60, 0))
    halting = during(600, 2400, pl.when(t // 30 % 3 == 2).then(100).otherwise(0), 100)
    (finding,) = findings(
        gpu_samples=trace(3000, 30, run_id="r", utilization_pct=halting), cgroup_samples=stalled
    )
    assert (finding["kind"], finding["lost_gpu_seconds"]) == ("io_contention", 1200)
    assert finding["evidence"]["wait_pct"] == pytest.approx(67, abs=1)


def test_a_healthy_loaders_blocked_workers_are_no_stall():
    loader = cgroup(blocked_task_count=2, io_pressure_pct=3, cpu_pressure_pct=when_stalled(40))
    assert kinds(gpu_samples=gpu(), cgroup_samples=loader) == [("cpu_contention", "warning")]


def test_a_checkpoint_to_nfs_is_no_contention_though_the_cgroup_counts_no_writes():
    host = trace(900, nfs_latency_s=when_stalled(0.2), nfs_write_bytes_per_s=when_stalled(900 * MB))
    saving = cgroup(blocked_task_count=when_stalled(8))
    assert findings(gpu_samples=gpu(when_stalled(0, 95)), host_samples=host, cgroup_samples=saving) == []


def test_a_cpu_quota_is_named_as_the_cause():
    held = cgroup(cpu_throttled_pct=when_stalled(90), cpu_limit_cores=4, cpu_used_cores=when_stalled(4, 3))
    (finding,) = findings(gpu_samples=gpu(), cgroup_samples=held)
    assert finding["kind"] == "cpu_contention"
    assert "held to its 4 cores" in finding["summary"]


def test_without_pressure_figures_a_long_run_queue_tells():
    host = trace(
        900, cpu_count=16, cpu_busy_pct=when_stalled(100, 30), running_task_count=when_stalled(64, 5)
    )
    assert kinds(gpu_samples=gpu(), host_samples=host) == [("cpu_contention", "warning")]


def test_thrashing_is_memory_pressure_and_not_io():
    stalls = cgroup(io_pressure_pct=when_stalled(70), memory_pressure_pct=when_stalled(60))
    (finding,) = findings(gpu_samples=gpu(), cgroup_samples=stalls)
    assert (finding["kind"], finding["lost_gpu_seconds"]) == ("host_memory_pressure", 100)


BURSTS = pl.when(t % 5 == 0).then(100).otherwise(0)


def test_bursts_with_no_known_cause_are_starvation():
    (finding,) = findings(gpu_samples=gpu(BURSTS))
    assert (finding["kind"], finding["severity"]) == ("gpu_starvation", "warning")
    assert finding["evidence"]["wait_pct"] == 80


@pytest.mark.parametrize(
    "samples", [gpu(BURSTS, memory_used_bytes=6e8), gpu(pl.when(t % 30 == 0).then(70).otherwise(0))]
)
def test_what_may_be_a_desktop_or_a_notebook_is_only_a_note(samples):
    assert kinds(gpu_samples=samples) == [("gpu_starvation", "info")]


def test_the_odd_slow_request_on_a_quiet_mount_is_no_stall():
    host = trace(900, nfs_latency_s=0.04, nfs_ops_per_s=0.2, blocked_task_count=1, io_pressure_pct=1)
    assert findings(gpu_samples=gpu(), host_samples=host) == []


def test_starvation_ends_soon_after_the_gpu_is_fed():
    (finding,) = findings(gpu_samples=gpu(during(0, 400, BURSTS, 100)))
    assert at(399) <= finding["end"] < at(420)
    assert finding["evidence"]["wait_pct"] == pytest.approx(80, abs=3)


@pytest.mark.parametrize("interval", [11, 31, 59])
def test_slow_samples_show_starvation_too(interval):
    samples = trace(interval * 60, interval, gpu=0, utilization_pct=BURSTS)
    assert kinds(gpu_samples=samples) == [("gpu_starvation", "warning")]


def test_bursts_with_a_known_cause_are_not():
    assert kinds(gpu_samples=gpu(BURSTS), cgroup_samples=cgroup(io_pressure_pct=75)) == [
        ("io_contention", "warning")
    ]


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param(gpu(0), id="idle"),
        pytest.param(gpu(36 + noise(7)), id="steady and light"),
        pytest.param(gpu(BURSTS, job="vllm"), id="serving"),
        pytest.param(gpu(BURSTS, job="chat", command="vllm"), id="serving under a scheduler"),
        pytest.param(gpu(during(0, 70, BURSTS, 0)), id="a short test"),
        pytest.param(gpu(during(0, 60, BURSTS, 100)), id="warm-up"),
        pytest.param(gpu(100 - BURSTS), id="short pauses"),
        pytest.param(
            trace(6000, 61, utilization_pct=during(0, 3000, t % 2 * 100, 0)),
            id="half busy, then done, sampled slowly",
        ),
        pytest.param(gpu(BURSTS, memory_used_bytes=BURSTS * 1e8), id="one short program after another"),
        pytest.param(gpu(pl.lit(None), mig_enabled=1), id="unknown under MIG"),
    ],
)
def test_look_alikes_of_starvation_raise_nothing(samples):
    assert findings(gpu_samples=samples) == []


def test_tenants_contend_only_on_a_saturated_gpu():
    (finding,) = findings(gpu_samples=gpu(99, tenant_count=2, other_jobs="eval"))
    assert finding["kind"] == "gpu_contention"
    assert "shared with eval" in finding["summary"]
    assert findings(gpu_samples=gpu(60, tenant_count=2)) == []
    assert findings(gpu_samples=gpu(99, tenant_count=2, busy_tenant_count=1)) == []
