"""The runs of one recurring job."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import polars as pl

FEWEST_RUNS = 3
APPLICATION = ("simulated", "cluster", "user", "namespace", "job")
# A peak that was watched for less of the run than this may have been missed.
_WATCHED_SHARE = 0.8
# Shells, launchers and defaults: what runs under such a name differs from one time to the next.
_GENERIC = (
    r"(?i)^(.*/)?("
    r"(ba|z|t?c|k|da|fi)?sh|i?python[\d.]*|r|rscript|julia|matlab|java|node|perl|sleep"
    r"|interactive|s?interact|sbatch|srun|salloc|wrap|allocation|batch|slurm|\(null\)|stdin"
    r"|mpirun|mpiexec|torchrun|pt_main_thread|accelerate|deepspeed|singularity|apptainer|docker"
    r"|(my_?)?(job|jobscript|script|run|submit|main|test|debug|tmp|gpu)[-_]?\d*"
    r"|(spawner-)?jupyter.*|notebook|rstudio|vscode|code-server|ood-.*|ondemand.*"
    r")(\.(sh|slurm|sbatch|py))?$|^(ondemand/)?sys/dashboard/|^\s*$"
)

NAMED = ~pl.col("job").str.contains(_GENERIC)
# With no scheduler, nothing tells how a run ended.
TYPICAL = (
    pl.col("end").is_not_null()
    & (pl.col("run_s") > 0)
    & pl.col("state").eq("completed").fill_null(pl.col("scheduler").is_null())
)


class Run(NamedTuple):
    """Columns of `jobs`, and two that follow from them."""

    simulated: bool
    cluster: str
    user: str | None
    namespace: str | None
    job: str
    id: str
    job_id: str | None
    scheduler: str | None
    partition: str | None
    state: str | None
    start: datetime
    end: datetime | None
    wait_s: float | None
    run_s: float
    time_limit_s: float | None
    node_count: int | None
    cpus: float | None
    memory_requested_bytes: int | None
    container: bool | None
    gpus: int | None
    gpu_model: str | None
    gpus_used: int | None
    gpu_time_s: float | None
    utilization_pct: float | None
    sm_active_pct: float | None
    sm_active_peak_pct: float | None
    gpu_memory_peak_bytes: int | None
    gpu_memory_total_bytes: int | None
    energy_j: float | None
    power_limit_w: float | None
    power_peak_w: float | None
    cpu_used_cores: float | None
    host_memory_peak_bytes: int | None
    bottleneck: str | None
    lost_gpu_seconds: float | None
    typical: bool
    watched: bool  # its GPUs were sampled for most of its time

    @property
    def hours(self) -> float:
        return self.run_s / 3600

    @property
    def limited_s(self) -> float:
        """What counts against its time limit. A Kubernetes deadline runs while pods are pending, too."""
        return self.run_s + ((self.wait_s or 0) if self.scheduler == "kubernetes" else 0)

    @property
    def gpus_per_node(self) -> int:
        return math.ceil((self.gpus or 0) / (self.node_count or 1))

    @property
    def shape(self) -> tuple[int | None, int | None]:
        return self.gpus, self.node_count


@dataclass(frozen=True)
class History:
    """Every run sets bounds, however it ended. Only typical ones are evidence that a change is safe."""

    runs: list[Run]  # oldest first

    @property
    def latest(self) -> Run:
        """Its request is the one to change."""
        return self.runs[-1]

    @cached_property
    def _alike(self) -> list[Run]:
        return [run for run in self.runs if run.typical and run.shape == self.latest.shape]

    def evidence(self, known: Callable[[Run], object], after: datetime | None = None) -> list[Run]:
        """Typical runs of today's size with a known figure; none if they are few, or the newest lacks it."""
        runs = [run for run in self._alike if known(run) and (after is None or run.start > after)]
        return runs if len(runs) >= FEWEST_RUNS and runs[-1] is self._alike[-1] else []

    def most(self, figure: Callable[[Run], float | None]) -> float:
        return max((value for run in self.runs if (value := figure(run)) is not None), default=0)

    def last_start(self, chosen: Callable[[Run], bool]) -> datetime | None:
        return max((run.start for run in self.runs if chosen(run)), default=None)


def named_runs(jobs: pl.DataFrame) -> pl.DataFrame:
    """The runs that have begun, under a name that stands for one application."""
    # Rows from before schedulers were asked have only what the GPUs showed.
    seen_s = pl.coalesce(
        (pl.col("end") - pl.col("start")).dt.total_seconds(), pl.col("gpu_time_s") / pl.col("gpus")
    )
    return (
        jobs.filter(NAMED, pl.col("start").is_not_null())
        .with_columns(
            pl.col("simulated").fill_null(False),
            run_s=pl.coalesce("run_s", seen_s).fill_nan(None).fill_null(0),
        )
        .with_columns(
            typical=TYPICAL,
            watched=(pl.col("gpu_time_s") >= _WATCHED_SHARE * pl.col("gpus") * pl.col("run_s")).fill_null(
                False
            ),
        )
    )


def recurring_runs(jobs: pl.DataFrame) -> pl.DataFrame:
    return named_runs(jobs).filter(pl.col("typical").sum().over(APPLICATION) >= FEWEST_RUNS)


def histories(jobs: pl.DataFrame) -> Iterator[History]:
    rows = recurring_runs(jobs).sort(*APPLICATION, "start", "id").select(Run._fields).iter_rows()
    for _, runs in groupby(rows, key=lambda row: row[: len(APPLICATION)]):
        yield History(list(map(Run._make, runs)))
