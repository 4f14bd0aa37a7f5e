"""One application on different clusters and GPU models, in a container or on bare metal."""

import polars as pl

from gpulens_planner.advice.history import named_runs

APPLICATION = ("simulated", "job", "user")
_SETTING = ("cluster", "gpu_model", "container")
_FEWEST_RUNS = 2


def compare(jobs: pl.DataFrame) -> pl.DataFrame:
    """A row for each setting of each application that has several, the fastest first.

    `clear` says whether all of a setting's runs took longer than all of the fastest one's.
    """
    user, run_s = pl.col("user"), pl.col("run_s")
    # A pod has no user. It is the same application if only one user runs that name.
    only_user = pl.when(user.drop_nulls().n_unique() == 1).then(user.max()).over("simulated", "job")
    # Energy that was sampled for most of a run stands for all of it.
    energy_kwh = pl.col("energy_j") * pl.col("gpus") * run_s / pl.col("gpu_time_s") / 3.6e6
    settings = (
        named_runs(jobs)
        .filter("typical", pl.col("gpus") > 0)
        .with_columns(user=user.fill_null(only_user))
        .group_by(*APPLICATION, *_SETTING, "gpus")
        .agg(
            runs=pl.len(),
            median_s=run_s.median(),
            shortest_s=run_s.min(),
            longest_s=run_s.max(),
            gpu_h=(pl.col("gpus") * run_s / 3600).median(),
            utilization_pct=pl.col("utilization_pct").filter("watched").median(),
            energy_kwh=energy_kwh.filter("watched").median(),
        )
        .filter(pl.col("runs") >= _FEWEST_RUNS)
    )
    # Unknown against known is no difference.
    differs = pl.any_horizontal(pl.col(_SETTING).drop_nulls().n_unique().over(APPLICATION) > 1)
    return (
        settings.filter(differs)
        .sort(*APPLICATION, "median_s", *_SETTING, "gpus")
        .with_columns(
            slower_pct=100 * (pl.col("median_s") / pl.col("median_s").first().over(APPLICATION) - 1),
            clear=pl.col("shortest_s") > pl.col("longest_s").first().over(APPLICATION),
        )
    )
