"""How many CPUs a job can have for each GPU. With more it would strand GPUs, or never start."""

import math
from typing import NamedTuple, Self

import polars as pl

from gpulens_planner.advice.history import Run


class CpuRoom(NamedTuple):
    built: dict[str, float]  # by cluster: for each GPU of its poorest node
    given: dict[
        tuple[str, str | None], tuple[float, float]
    ]  # by partition: the most for a GPU, and on a node

    @classmethod
    def of(cls, jobs: pl.LazyFrame, nodes: pl.LazyFrame) -> Self:
        cpus, gpus = pl.col("cpus"), pl.col("gpus")
        built = nodes.filter(gpus > 0, cpus > 0).group_by("cluster").agg((cpus / gpus).min())
        return cls(dict(built.collect(engine="streaming").iter_rows()), {}).with_given(jobs)

    def with_given(self, jobs: pl.LazyFrame) -> Self:
        cpus, gpus = pl.col("cpus"), pl.col("gpus")
        given = (
            jobs.filter(gpus > 0, cpus > 0, pl.col("node_count") > 0, pl.col("start").is_not_null())
            .group_by("cluster", "partition")
            .agg(per_gpu=(cpus / gpus).max(), per_node=(cpus / pl.col("node_count")).max())
        )
        return self._replace(
            given={(row[0], row[1]): (row[2], row[3]) for row in given.collect().iter_rows()}
        )

    def per_gpu(self, run: Run) -> int:
        """With no word of the nodes, what other jobs were given shows what there is."""
        per_gpu, per_node = self.given.get((run.cluster, run.partition), (0, 0))
        return math.floor(self.built.get(run.cluster) or min(per_gpu, per_node / (run.gpus_per_node or 1)))
