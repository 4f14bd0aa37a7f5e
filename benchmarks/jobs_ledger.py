"""What a large queue costs the cluster stage: `python benchmarks/jobs_ledger.py`. The jobs are made up."""

import resource
import time
from collections.abc import Iterable
from itertools import count

from gpulens_core.scheduling import SchedulerJob
from gpulens_core.settings import Settings
from gpulens_core.transport.base import Record
from gpulens_core.wire import Roster
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.packed_rows import encode_rows
from gpulens_pipeline.register import Register
from gpulens_pipeline.released_usage import HostUsage, Usage, host_frame, usage_frame
from gpulens_pipeline.stage import Stamp
from gpulens_pipeline.summary import Summary, encode_summary

ENDED, RUNNING, QUEUED = range(100_000), range(100_000, 125_000), range(125_000, 175_000)
START_US, SECOND = 1_800_000_000_000_000, 1_000_000
PARTITIONS = 16


def job(number: int, state: str) -> SchedulerJob:
    return SchedulerJob(
        scheduler="slurm",
        run_id=f"slurm-{number}-1800000000",
        job_id=str(number),
        job=f"train-{number % 997}",
        user=f"user{number % 211}",
        account=f"account{number % 31}",
        state=state,
        submitted=START_US - number * SECOND,
        start=None if state == "queued" else START_US,
        end=START_US + 30 * SECOND if state == "completed" else None,
        nodes=() if state == "queued" else (f"node{number % 12_500}",),
        gpus=4,
        cpus=32.0,
        memory_bytes=2.0**37,
    )


def used(number: int) -> tuple[Usage, HostUsage]:
    where = {"cluster": "lab", "node": f"node{number % 12_500}", "run_id": f"slurm-{number}-1800000000"}
    gpus = [f"GPU-{pow(7, 4 * (number % 25_000) + gpu + 99, 2**127 - 1):036x}" for gpu in range(4)]
    share = 0.5 + 1 / (number % 1009 + 3)
    on_gpus = Usage(
        **where,
        **{"job": "train", "user": "user", "namespace": None, "simulated": False},
        **{"start_us": START_US, "until_us": START_US + 30 * SECOND, "gpus": gpus, "gpus_used": gpus},
        **{"gpu_time_s": 120.0, "measured_s": 120.0, "busy_s": 120 * share, "energy_j": 6e4 * share},
        memory_peak_bytes=number << 18,
    )
    times = {"first_us": START_US, "last_us": START_US + 29 * SECOND, "samples": 30}
    return on_gpus, HostUsage(**where, **times, memory_peak_bytes=number, sums=[share] * 3, counts=[30] * 3)


def main() -> None:
    stage, numbers = ClusterStage(Settings()), count()

    def commit(
        at_s: int, jobs: Iterable[SchedulerJob] = (), runs: Iterable[int] = (), label: str = ""
    ) -> None:
        register, number, now_us = Register(), next(numbers), START_US + at_s * SECOND
        complete = "slurm" if "refresh" in label else None
        register.take_roster(Roster("lab", now_us, list(jobs), complete=complete))
        both = list(map(used, runs))
        on_gpus = encode_rows(usage_frame(each for each, _ in both))
        on_hosts = encode_rows(host_frame(each for _, each in both))
        summary = Summary(
            "lane", number, now_us, [], on_gpus=on_gpus, on_hosts=on_hosts, hearsay=dict(register.hearsay)
        )
        data = encode_summary(summary)
        began = time.process_time()
        stage.consume([Record(0, number, now_us, data)])
        stage.drain(Stamp("lane", number, now_us))
        saving = time.process_time()
        size = sum(
            len(frame.write_ipc(None, compression="zstd").getvalue()) for frame in stage.state().values()
        )
        if label:
            print(
                f"{label}: summary {len(data) / 1e6:.2f} MB, {saving - began:.2f} CPU-s; "
                f"state {size / 1e6:.1f} MB, saved in {time.process_time() - saving:.2f} CPU-s"
            )

    for first in ENDED[::5000]:
        part = ENDED[first : first + 5000]
        commit(30, (job(number, "completed") for number in part), part)
    unfinished = [*(job(each, "running") for each in RUNNING), *(job(each, "queued") for each in QUEUED)]
    commit(40, unfinished[len(RUNNING) :])
    commit(45, (job(each, "queued") for each in QUEUED[:10]), label="100,000 ended and 50,000 queued")
    commit(50, unfinished[: len(RUNNING)])
    for partition in range(PARTITIONS):
        commit(50, (), RUNNING[partition::PARTITIONS])
    commit(60, (), RUNNING[::PARTITIONS], "with 25,000 running, one partition's usage")
    commit(340, unfinished, (), "a refresh of all")
    print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
