"""A new workload like a given one. docs/workloads.md describes the model."""

import math
from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpulens_core.errors import UserError
from gpulens_planner.workload.arrivals import Rhythm
from gpulens_planner.workload.cleaning import assemble
from gpulens_planner.workload.curves import Curve, apportion, with_total
from gpulens_planner.workload.dealing import by_work
from gpulens_planner.workload.measures import (
    WEEK_S,
    Floats,
    amounts,
    correlation,
    main_resource,
    ranks,
    wall_clock_s,
)
from gpulens_planner.workload.model import Workload

FEWEST_JOBS, MOST_JOBS = 20, 1_000_000
MONDAY = datetime(2026, 1, 5, tzinfo=UTC)
_LONGEST_GAP_IN_A_BURST_S = 900
_NEIGHBOURS = 5  # either side, by run time
_ASKED = ("time_limit_s", "node_count", "cpus", "memory_bytes", "gpus", "gpu_share")
_NAMES = {"cluster": "cluster", "partition": "partition", "user": "user", "group": "group", "name": "job"}
_USED = {  # each with the most that it can be
    "cpus_used": pl.col("cpus"),
    "memory_used_bytes": pl.col("memory_bytes"),
    "utilization_pct": pl.lit(100),
    "gpu_memory_used_pct": pl.lit(100),
}


def synthesize(source: Workload, seed: int = 0, length_s: float | None = None, load: float = 1) -> Workload:
    """`length_s` is from the first submission to the last, and `load` is a multiple of the source's."""
    rng, resource = np.random.default_rng(seed), main_resource(source.jobs)
    real = _in_bursts(source).with_columns(work=pl.col("run_s") * amounts(source.jobs, resource))
    span_s = float(np.ptp(real["submit_s"].to_numpy()))
    if real.height < FEWEST_JOBS or not span_s:
        raise UserError(f"A model needs {FEWEST_JOBS} or more jobs that ran, not all submitted at once.")
    length_s = length_s or span_s
    count = round(real.height * load * length_s / span_s)
    if not 2 <= count <= MOST_JOBS:
        raise UserError(f"That length and load come to {count:,} jobs. It can make 2 to {MOST_JOBS:,}.")
    kinds = real.sort("kind", "run_s", maintain_order=True).partition_by("kind")
    counts = apportion(np.array([kind.height for kind in kinds], dtype=float), count, rng)
    made = pl.concat(_jobs_like(kind, many, rng) for kind, many in zip(kinds, counts, strict=True) if many)
    work, sizes = real["work"].to_numpy().sum() * load * length_s / span_s, amounts(made, resource)
    run_s = with_total(made["run_s"].to_numpy(), sizes, work)
    submit_s = _submit_s(real, made["opens_burst"].to_numpy(), sizes * run_s, length_s, load, rng)
    made = made.with_columns(run_s=run_s, submit_s=submit_s)
    # Ties count in a distribution: a source in whole seconds has many gaps of exactly 0 and 1.
    made = made.with_columns(pl.col(name).round(_decimals(real[name])) for name in ("run_s", "submit_s"))
    made = made.with_columns(pl.col("run_s").clip(min(real["run_s"].to_numpy().min(), 1)))
    made = _without_twins(made.sort("submit_s", maintain_order=True), real)
    made = _blurred(_within_limits(made, real["time_limit_s"]), rng)
    made, nodes = _renamed(made, source.nodes)
    return assemble(made.with_row_index("id", 1), nodes, source.origin and MONDAY)


def _in_bursts(source: Workload) -> pl.DataFrame:
    """A burst is one user's jobs of one kind, in quick succession. A kind is a size in a cluster."""
    jobs, gpus = source.jobs, pl.col("gpus").fill_null(0)
    clock_s = wall_clock_s(source, jobs["submit_s"].to_numpy())
    size = pl.struct("cluster", gpus, "gpu_share", pl.when(gpus == 0).then("cpus"))
    gap_s = pl.col("submit_s").diff()
    is_quick = gap_s <= pl.min_horizontal(gap_s.mean() / 4, _LONGEST_GAP_IN_A_BURST_S)
    same = [pl.col(name).eq_missing(pl.col(name).shift()) for name in ("kind", "user")]
    jobs = jobs.with_columns(clock_s=clock_s - clock_s.min() // WEEK_S * WEEK_S, kind=size.rank("dense"))
    jobs = jobs.with_columns(gap_s=gap_s, opens_burst=~pl.all_horizontal(is_quick, *same).fill_null(False))
    burst = pl.col("opens_burst").cum_sum()
    return jobs.with_columns(burst_size=pl.len().over(burst), run_before_s=pl.col("run_s").shift())


def _jobs_like(kind: pl.DataFrame, count: int, rng: np.random.Generator) -> pl.DataFrame:
    """New run times, each with the request and the size of burst of a job that ran about as long."""
    real_s = kind["run_s"].to_numpy()
    run_s = Curve.fit(real_s).draw(count, rng)
    share = (np.arange(count) + rng.random(count)) / count
    near = (share * kind.height).astype(int) + rng.integers(-_NEIGHBOURS, _NEIGHBOURS + 1, count)
    jobs: pl.DataFrame = kind.select(*_ASKED, *_NAMES, *_USED, "gpus_used", "burst_size")[
        near.clip(0, kind.height - 1)
    ]
    # Neighbours in this order have run times as alike as those in real bursts.
    later = kind.filter(~pl.col("opens_burst"))
    alike = correlation(ranks(later["run_s"].to_numpy()), ranks(later["run_before_s"].to_numpy())) or 0
    order = share + rng.normal(0, math.sqrt((1 / max(alike, 0.01) - 1) / 12 + 1e-12), count)
    jobs = jobs.with_columns(run_s=run_s, order=order).sort("burst_size", "user", "order")
    # What is left over from one size joins the next. On its own it would be a burst that is too small.
    burst = ((1 / pl.col("burst_size")).cum_sum() - 1e-6).floor()
    return jobs.with_columns(opens_burst=burst.is_first_distinct())


def _submit_s(
    real: pl.DataFrame,
    opens: NDArray[np.bool],
    work: Floats,
    length_s: float,
    load: float,
    rng: np.random.Generator,
) -> Floats:
    """More load is several streams at the source's pace laid over each other, and less is one with holes."""
    clock_s, real_opens = real["clock_s"].to_numpy(), real["opens_burst"].to_numpy()
    rhythm = Rhythm.fit(clock_s, real_opens, real["work"].to_numpy())
    gaps_s = np.zeros(len(opens))
    gaps_s[~opens] = rng.permutation(
        Curve.fit(real["gap_s"].to_numpy()[~real_opens]).draw((~opens).sum(), rng)
    )
    burst, passed_s = np.cumsum(opens) - 1, np.cumsum(gaps_s.round(_decimals(real["submit_s"])))
    into_burst_s = passed_s - passed_s[opens][burst]
    sizes, lasts_s = np.bincount(burst).astype(float), into_burst_s[np.roll(opens, -1)]
    streams, starts_s = min(math.ceil(load), len(sizes)), np.zeros(len(sizes))
    between_s = clock_s[0], clock_s[0] + length_s
    for stream in np.array_split(rng.permutation(len(sizes)), streams):
        holes = round(len(stream) * (math.ceil(load) / load - 1))
        starts_s[stream] = rhythm.starts_s(sizes[stream], lasts_s[stream], holes, between_s, rng)
    due = rhythm.work_due(starts_s, rng)
    places, firsts = (
        by_work(np.bincount(burst), np.bincount(burst, work).astype(float), due, rng),
        np.flatnonzero(opens),
    )
    slot = np.arange(len(opens)) + (firsts[places] - firsts)[burst]
    submit_s: Floats = (starts_s.round(_decimals(real["submit_s"]))[burst] + into_burst_s)[slot]
    return submit_s


def _decimals(seconds: pl.Series) -> int:
    return 0 if (seconds == seconds.round()).all() else 3


def _without_twins(made: pl.DataFrame, real: pl.DataFrame) -> pl.DataFrame:
    """A job that by chance has a real one's times runs a second longer. Clockwork is left as it is."""
    times = (pl.col("submit_s") - pl.col("submit_s").first(), pl.col("run_s"))
    real_times = set(real.select(times).rows())
    while True:
        twins = np.array([row in real_times for row in made.select(times).rows()])
        if not 0 < twins.sum() <= max(2, made.height / 100):
            return made
        made = made.with_columns(pl.col("run_s") + pl.Series(twins))


def _within_limits(jobs: pl.DataFrame, limits_s: pl.Series) -> pl.DataFrame:
    """A job that would overrun asks for the next limit that is in use."""
    run_s, usual_s = jobs["run_s"].to_numpy(), np.append(limits_s.drop_nulls().unique().sort(), np.inf)
    next_s = usual_s[np.searchsorted(usual_s, run_s)]
    enough = pl.Series(np.where(np.isfinite(next_s), next_s, np.ceil(run_s)))
    limit = pl.col("time_limit_s")
    return jobs.with_columns(time_limit_s=pl.when(limit < pl.col("run_s")).then(enough).otherwise(limit))


def _blurred(jobs: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """What a job used is as good as its fingerprint."""
    return jobs.with_columns(
        (pl.col(name) * pl.Series(rng.lognormal(0, 0.05, jobs.height))).clip(0, most).round(2)
        for name, most in _USED.items()
    )


def _renamed(jobs: pl.DataFrame, nodes: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Numbered as they first appear, which tells nothing of the real names."""
    for column, word in _NAMES.items():
        names = jobs[column].drop_nulls().unique(maintain_order=True)
        numbered = {name: f"{word}{number}" for number, name in enumerate(names, start=1)}
        rename = pl.col(column).replace_strict(numbered, default=None, return_dtype=pl.String)
        jobs = jobs.with_columns(rename)
        if column == "cluster":
            nodes = nodes.filter(pl.col(column).is_null() | pl.col(column).is_in(list(numbered)))
            nodes = nodes.with_columns(rename, gpu_model=None)
    return jobs, nodes
