"""Classes of job, found by k-means on what jobs asked for and, where it is known, what they used."""

import math
from dataclasses import dataclass
from itertools import combinations, takewhile

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpulens_planner.workload.measures import AMOUNTS, Floats, Resource, hours

_PROFILE = {
    "run_s": pl.col("run_s"),
    "gpus": AMOUNTS["gpus"],
    "cpus": pl.col("cpus"),
    "memory_bytes": pl.col("memory_bytes").replace(0, None),  # a request for none says nothing of its need
    "utilization_pct": pl.col("utilization_pct"),
    "gpu_memory_used_pct": pl.col("gpu_memory_used_pct"),
    "cpus_used_pct": (100 * pl.col("cpus_used") / pl.col("cpus").replace(0, None)).clip(0, 100),
}
_FEWEST, _MOST = 2, 6
_JOBS_FOR_A_CLASS = 5
_SAMPLE = 1500
_CLEAR_SILHOUETTE = 0.7
_FEWEST_IF_UNCLEAR = 4  # two classes nearly always score best, and tell only short from long
_LEAST_APART = 0.5  # three times the run time, say. A silhouette has no scale, and would split any crowd.


@dataclass(frozen=True)
class JobClass:
    """Its count and hours, and the medians of its profile."""

    jobs: int
    hours: float | None
    run_s: float
    gpus: float | None
    cpus: float | None
    memory_bytes: float | None
    utilization_pct: float | None
    gpu_memory_used_pct: float | None
    cpus_used_pct: float | None


def classes(jobs: pl.DataFrame, resource: Resource) -> list[JobClass]:
    """Those with the most hours first. GPU jobs and CPU-only jobs never share a class."""
    found = []
    for part in jobs.with_columns(has_gpus=pl.col("gpus") > 0).partition_by("has_gpus"):
        medians = {name: column.median().round(3) for name, column in _PROFILE.items()}
        groups = part.group_by(pl.Series("class", _labels(_points(part))), maintain_order=True)
        rows = groups.agg(jobs=pl.len(), hours=hours(resource).round(3), **medians).drop("class")
        found += [JobClass(**row) for row in rows.to_dicts()]
    return sorted(found, key=lambda each: (-(each.hours or 0), -each.jobs))


def _points(jobs: pl.DataFrame) -> Floats:
    """On fixed scales, so that a trait that hardly varies splits nothing: 1 is ten times, or 33 points."""
    scaled = (
        (column / 33 if name.endswith("_pct") else column.clip(0.1).log10()).alias(name)
        for name, column in _PROFILE.items()
    )
    known = [column for column in jobs.select(scaled) if column.null_count() <= jobs.height / 2]
    return np.column_stack([column.fill_null(column.median()).to_numpy() for column in known])


def _labels(points: Floats) -> NDArray[np.int64]:
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances, silhouette_score

    sample = np.random.default_rng(0).permutation(points)[:_SAMPLE]
    most = min(_MOST, len(sample) // _JOBS_FOR_A_CLASS, len(np.unique(sample.round(1), axis=0)))
    tried = (KMeans(count, n_init=2, random_state=0).fit(sample) for count in range(_FEWEST, most + 1))
    if not (fits := list(takewhile(lambda fit: _are_apart(fit.cluster_centers_), tried))):
        return np.zeros(len(points), dtype=np.int64)
    distances = pairwise_distances(sample)
    scores = np.array([silhouette_score(distances, fit.labels_, metric="precomputed") for fit in fits])
    first = 0 if scores.max() >= _CLEAR_SILHOUETTE else min(_FEWEST_IF_UNCLEAR - _FEWEST, len(fits) - 1)
    chosen = fits[first + int(scores[first:].argmax())]
    return np.asarray(chosen.predict(points), dtype=np.int64)


def _are_apart(centres: Floats) -> bool:
    return all(math.dist(*pair) >= _LEAST_APART for pair in combinations(centres, 2))
