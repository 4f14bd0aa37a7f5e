"""Stragglers, hangs and shared causes: what only shows when a job's GPUs, or several nodes, are compared.

Each case is a cluster of its own, and all go through the engine in one run.
"""

from functools import cache

import polars as pl
import pytest

from support.traces import at, during, events, findings, noise, t, trace

SECONDS = 1000
MB = 1e6


def in_fault(inside, outside, start=300, end=600):
    return during(start, end, inside, outside)


def rank(pace=1.0, busy=1.0, clock=1.0, demand=1.0, **columns):
    """A GPU that computes for `pace` of the time, and spins in a collective for the rest of `busy`."""
    work = pl.lit(1.0) * pace * demand * (1 + noise(0.03))
    return {
        "utilization_pct": pl.lit(100.0) * busy,
        "sm_active_pct": 80 * work + 8 * (pl.lit(1.0) * busy - pace),
        "memory_busy_pct": 50 * work * clock,
        "power_w": 130 + 450 * work * (pl.lit(1.0) * clock) ** 2.4 + noise(2),
        "sm_clock_mhz": pl.lit(1980.0) * clock,
        "power_limit_w": 700,
        "temperature_c": 60,
        "clock_reasons": 0,
        "memory_used_bytes": 6e10,
    } | columns


def job(others, odd=None, odd_places=((1, 2),), nodes=2, size=4, interval=1.0, drop=(), **labels):
    """Every GPU is as `others`, but those at `odd_places` (node, index)."""
    frames = [
        trace(
            SECONDS,
            interval,
            **{"node": f"n{node}", "gpu": gpu, "job": "train", "run_id": "r"}
            | (odd if odd and (node, gpu) in odd_places else others)
            | labels,
        ).drop(drop)
        for node in range(nodes)
        for gpu in range(size)
    ]
    return {"gpu_samples": frames}


def plus(*parts):
    return {
        table: [rows for part in parts for rows in part.get(table, [])] for each in parts for table in each
    }


def hosts(*nodes, **columns):
    return {"host_samples": [trace(SECONDS, node=node, **columns) for node in nodes]}


SLOWED = rank(pace=in_fault(0.7, 1))
HOT = {"clock_reasons": in_fault(0x20, 0), "temperature_c": in_fault(87, 60)}
NODE_1 = [(1, gpu) for gpu in range(4)]
UNNAMED = {"nodes": 1, "size": 8, "odd_places": [(0, 5)], "drop": ["job", "run_id"]}
STUCK = rank(pace=in_fault(0, 1, end=900))
IDLE = rank(pace=in_fault(0, 1, end=900), busy=in_fault(0, 1, end=900))
BRIEFLY_STUCK = rank(pace=in_fault(0, 1, end=420))
READING = rank(pace=in_fault(0.5, 1), busy=in_fault(0.5, 1))
SLOW_NFS = {
    "nfs_latency_s": in_fault(0.012, 0.001),
    "nfs_ops_per_s": 900,
    "blocked_task_count": in_fault(9, 0),
}
CONGESTED = {
    "ib_tx_bytes_per_s": in_fault(7e9, 1e10),
    "ib_rx_bytes_per_s": in_fault(7e9, 1e10),
    "ib_wait_ticks_per_s": in_fault(5e7, 1e6),
}


def brake(start):
    return rank(clock=in_fault(0.4, 1, start), clock_reasons=in_fault(0x88, 0, start))


CASES = {
    "throttled": job(SLOWED, rank(clock=in_fault(0.7, 1), **HOT), nodes=8, size=8),
    "throttled from the start": job(
        rank(pace=0.7), rank(clock=0.7, clock_reasons=0x20, sm_clock_max_mhz=1980)
    ),
    "throttled, with no flags": job(
        SLOWED, rank(clock=in_fault(0.7, 1), temperature_c=in_fault(87, 60)), drop=["clock_reasons"]
    ),
    "slow clock": job(SLOWED, rank(clock=in_fault(0.7, 1))),
    "slow clock, by power alone": job(SLOWED, rank(clock=in_fault(0.7, 1)), drop=["sm_active_pct"]),
    "slow clock from the start": job(rank(pace=0.7), rank(clock=0.7)),
    "slow kernels": job(SLOWED, rank()),
    "slow kernels, sampled slowly": job(SLOWED, rank(), interval=10),
    "slow kernels, with peers that sleep": job(READING, rank()),
    "late rank": job(SLOWED, READING),
    "slow node": job(SLOWED, rank(), NODE_1),
    "slow kernels in a log": job(SLOWED, rank(), **UNNAMED),
    "hang": job(STUCK),
    "hang with an idle rank": job(STUCK, IDLE),
    "hang in a log of power": job(
        STUCK, **UNNAMED | {"drop": ["run_id", "sm_active_pct", "memory_busy_pct"]}
    ),
    "hang with stale counters": job(rank(power_w=in_fault(100, 690, end=900) + noise(2))),
    "hang of two": job(STUCK, IDLE, [(0, 1)], nodes=1, size=2),
    "hang with an idle rank in a log": job(STUCK, IDLE, **UNNAMED),
    "peers that mostly sleep": job(rank(pace=in_fault(0.15, 1), busy=in_fault(0.15, 1)), rank()),
    "peers that show nothing": job(rank(), rank(utilization_pct=in_fault(50, 100))),
    "a long evaluation in a log": job(STUCK, rank(), **UNNAMED),
    "short hang": job(BRIEFLY_STUCK),
    "hang from the start": job(rank(pace=0)),
    "barriers": job(rank(pace=pl.when((t > 200) & (t % 250 < 90)).then(0).otherwise(1))),
    "hang after an Xid": job(STUCK)
    | {"events": [events((300, "xid", {"node": "n1", "gpu": 2, "code": 79, "run_id": "r", "job": "train"}))]},
    "slow file server": plus(
        *(
            job(READING, nodes=1, size=2, node=f"n{n}", job=f"job{n % 4}", run_id=f"r{n % 4}")
            for n in range(20)
        ),
        hosts(*(f"n{n}" for n in range(20)), nfs_read_bytes_per_s=in_fault(200 * MB, 400 * MB), **SLOW_NFS),
        job(rank(), nodes=1, size=1, node="hog", job="untar", run_id="u"),
        hosts("hog", nfs_read_bytes_per_s=in_fault(3000 * MB, MB), **SLOW_NFS),
        job(rank(), nodes=1, size=1, node="calm", job="steady", run_id="s"),
        hosts("calm", nfs_read_bytes_per_s=5000 * MB, **SLOW_NFS),
    ),
    "one node's disk": plus(
        job(SLOWED, READING, NODE_1),
        hosts("n1", io_pressure_pct=in_fault(60, 0), disk_latency_s=in_fault(0.05, 0.001)),
    ),
    "congested fabric": plus(job(SLOWED), hosts("n0", "n1", **CONGESTED)),
    "brakes together": plus(*(job(brake(300), nodes=1, node=n, run_id=n) for n in "abc")),
    "brakes with no flags": plus(
        *(job(brake(300), nodes=1, node=n, run_id=n, drop=["clock_reasons"]) for n in "abc")
    ),
    "brakes apart": plus(*(job(brake(s), nodes=1, node=f"n{s}", run_id=str(s)) for s in (200, 400))),
}
LOOK_ALIKES = {
    "unequal stages": job(rank(demand=0.7), rank(), NODE_1),
    "a heavy stage at its power cap": job(rank(demand=0.7), rank(clock=0.85, power_w=695 + noise(2))),
    "two jobs": plus(job(SLOWED, nodes=1, size=7), job(rank(), nodes=1, size=1, gpu=7, run_id="other")),
    "two jobs in a log": job(SLOWED, rank(memory_used_bytes=2e10), **UNNAMED),
    "a lighter phase": job(rank(demand=in_fault(0.4, 1, end=SECONDS))),
    "rank 0 evaluates": job(BRIEFLY_STUCK, rank()),
    "all pause": job(rank(pace=in_fault(0, 1), busy=in_fault(0, 1))),
    "a checkpoint": plus(
        job(BRIEFLY_STUCK), hosts("n0", nfs_write_bytes_per_s=in_fault(900 * MB, 0, end=420))
    ),
    "a light workload": job(rank(demand=in_fault(0.08, 1, end=SECONDS))),
    "replicas of a server": job(SLOWED, rank(), job="vllm"),
    "congestion that slows no one": plus(job(rank()), hosts("n0", "n1", **CONGESTED)),
    "a lighter phase on a busy network": plus(
        job(SLOWED), hosts("n0", "n1", **CONGESTED | {"ib_wait_ticks_per_s": in_fault(3.5e7, 5e7)})
    ),
    "rank 0 evaluates on a node that went silent": {
        "gpu_samples": [
            rows.filter((pl.col("node") == "n0") | (pl.col("ts") < at(250)))
            for rows in job(BRIEFLY_STUCK)["gpu_samples"]
        ]
    },
    "a slow loader as the network stirs": plus(
        job(rank(pace=in_fault(0.7, 1), busy=in_fault(0.7, 1))), hosts("n0", "n1", **CONGESTED)
    ),
    "a light job after a heavy one": job(
        rank(
            demand=during(0, 300, 1, 0.03), memory_used_bytes=during(0, 300, 6e10, during(300, 400, 0, 6e9))
        ),
        **UNNAMED | {"drop": ["run_id", "sm_active_pct", "memory_busy_pct"]},
    ),
    "profiling that starts late": job(rank(), rank(sm_active_pct=pl.when(t > 100).then(80.0))),
}


@cache
def all_findings():
    named = [
        {
            table: [rows.with_columns(cluster=pl.lit(name)) for rows in frames]
            for table, frames in case.items()
        }
        for name, case in (CASES | LOOK_ALIKES).items()
    ]
    return findings(**plus(*named))


def found(case):
    return [finding for finding in all_findings() if finding["cluster"] == case]


@pytest.mark.parametrize("case", LOOK_ALIKES)
def test_look_alikes_raise_nothing(case):
    assert [finding["summary"] for finding in found(case)] == []


def test_a_throttled_gpu_and_the_63_that_wait_for_it_are_one_finding():
    (finding,) = found("throttled")
    assert (finding["kind"], finding["nodes"], finding["gpus"]) == ("thermal_throttling", ["n1"], [2])
    assert finding["evidence"]["waiting_gpus"] == 63
    assert finding["lost_gpu_seconds"] == pytest.approx(64 * 300 * 0.3, rel=0.15)
    assert finding["lost_gpu_seconds"] - finding["evidence"]["waiting_gpu_seconds"] == pytest.approx(
        90, abs=2
    )
    assert "holds 63 other GPUs of the job back" in finding["summary"]


def test_the_others_cost_counts_though_the_job_has_never_run_faster():
    (finding,) = found("throttled from the start")
    assert finding["lost_gpu_seconds"] == pytest.approx(8 * SECONDS * 0.3, rel=0.2)


def test_a_cause_that_takes_longer_to_show_than_its_straggler_still_names_the_finding():
    assert [finding["kind"] for finding in found("throttled, with no flags")] == ["thermal_throttling"]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("slow clock", "1,386 MHz against their 1,980"),
        ("slow clock, by power alone", "1,386 MHz against their 1,980"),
        ("slow kernels", "computes for longer"),
        ("slow kernels, sampled slowly", "computes for longer"),
        ("slow kernels, with peers that sleep", "computes for longer"),
        ("late rank", "its host is late"),
    ],
)
def test_a_straggler_is_named_with_what_is_known_of_it(case, words):
    (finding,) = found(case)
    assert (finding["kind"], finding["nodes"], finding["gpus"]) == ("straggler", ["n1"], [2])
    assert words in finding["summary"]
    assert "does not show" in finding["summary"]
    assert finding["evidence"]["cause_known"] is False
    assert at(300) <= finding["start"] < finding["detected"] <= at(360)
    assert at(590) <= finding["end"] <= at(640)


def test_a_stragglers_cost_is_the_whole_jobs():
    (finding,) = found("slow kernels")
    assert finding["evidence"]["waiting_gpus"] == 7
    assert finding["lost_gpu_seconds"] == pytest.approx(8 * 300 * 0.3, rel=0.15)


@pytest.mark.parametrize(
    ("case", "nodes", "gpus"),
    [
        ("slow node", ["n1"], [0, 1, 2, 3]),
        ("slow clock from the start", ["n1"], [2]),
        ("slow kernels in a log", ["n0"], [5]),
        ("a long evaluation in a log", ["n0"], [5]),
        ("peers that mostly sleep", ["n1"], [2]),
        ("peers that show nothing", ["n1"], [2]),
    ],
)
def test_other_stragglers(case, nodes, gpus):
    (finding,) = found(case)
    assert (finding["kind"], finding["nodes"], finding["gpus"]) == ("straggler", nodes, gpus)
    assert ("if they are all one job" in finding["summary"]) == case.endswith("log")


def test_a_hang_spans_the_job_and_blames_no_rank_without_evidence():
    (finding,) = found("hang")
    assert (finding["kind"], finding["severity"]) == ("hang", "critical")
    assert (finding["nodes"], finding["gpu"]) == (["n0", "n1"], None)
    assert (finding["start"], finding["end"], finding["lost_gpu_seconds"]) == (at(300), at(899), 8 * 600)
    assert finding["detected"] <= at(360)


def test_a_hang_names_the_rank_that_is_idle():
    (finding,) = found("hang with an idle rank")
    assert (finding["kind"], finding["node"], finding["gpu"]) == ("hang", "n1", 2)
    assert "waits for GPU 2 of n1" in finding["summary"]


@pytest.mark.parametrize(
    ("case", "severity"),
    [
        ("hang in a log of power", "warning"),
        ("hang with stale counters", "critical"),
        ("hang of two", "critical"),
        ("short hang", "warning"),
        ("hang from the start", "warning"),
    ],
)
def test_a_hang_pages_only_when_it_is_long_and_plain(case, severity):
    assert [(finding["kind"], finding["severity"]) for finding in found(case)] == [("hang", severity)]


def test_a_hang_that_takes_minutes_to_be_sure_of_starts_when_it_began():
    assert found("hang from the start")[0]["start"] <= at(20)


def test_the_idle_rank_is_named_in_a_log_too():
    assert [finding["gpu"] for finding in found("hang with an idle rank in a log")] == [5]


def test_a_barrier_that_a_job_has_come_out_of_is_no_hang_the_next_time():
    (finding,) = found("barriers")
    assert finding["end"] < at(350)


def test_a_hang_is_part_of_the_fault_that_caused_it():
    (finding,) = found("hang after an Xid")
    assert (finding["kind"], finding["nodes"], finding["gpus"]) == ("hardware_fault", ["n1"], [2])
    assert "the job hangs" in finding["summary"]
    assert finding["lost_gpu_seconds"] == 8 * 600


def test_a_slow_file_server_is_one_finding_that_names_the_job_whose_traffic_rose():
    (finding,) = found("slow file server")
    assert (finding["kind"], len(finding["nodes"]), len(finding["jobs"])) == ("io_contention", 20, 4)
    assert (finding["evidence"]["competing_job"], finding["evidence"]["competing_node"]) == ("untar", "hog")
    assert finding["lost_gpu_seconds"] == pytest.approx(40 * 300 * 0.5, rel=0.02)


def test_contention_on_one_node_costs_the_others_and_admits_an_unknown_culprit():
    (finding,) = found("one node's disk")
    assert (finding["kind"], finding["nodes"]) == ("io_contention", ["n1"])
    assert (finding["evidence"]["waiting_gpus"], finding["evidence"]["cause_known"]) == (4, False)


def test_a_congested_fabric_is_one_finding():
    (finding,) = found("congested fabric")
    assert (finding["kind"], finding["nodes"]) == ("network_contention", ["n0", "n1"])
    assert finding["lost_gpu_seconds"] == pytest.approx(8 * 300 * 0.3, rel=0.15)


def test_power_brakes_are_one_finding_only_if_they_begin_together():
    assert [finding["nodes"] for finding in found("brakes together")] == [["a", "b", "c"]]
    assert [finding["nodes"] for finding in found("brakes with no flags")] == [["a", "b", "c"]]
    assert [finding["nodes"] for finding in found("brakes apart")] == [["n200"], ["n400"]]
