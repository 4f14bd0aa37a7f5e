"""What most held a run back. docs/jobs.md gives these rules in words."""

import polars as pl

_LAYER_OF_KIND = {
    "io_contention": "io",
    "cpu_contention": "cpu",
    "host_memory_pressure": "memory",
    "network_contention": "network",
    "hang": "idle",
}
_LEAST_MEASURED_S = 30
# Shares of the run's measured time.
_IDLE, _STALLED, _BUSY = 0.5, 0.1, 0.7
_ALL_ITS_CPUS = 0.9


def lost_by_layer() -> dict[str, pl.Expr]:
    """What a run's `charges` lay to each layer."""
    charge = pl.element().struct
    return {
        f"lost_to_{layer}": pl.col("charges")
        .list.eval(pl.when(charge.field("kind") == kind).then(charge.field("lost_s")))
        .list.sum()
        .fill_null(0)
        for kind, layer in _LAYER_OF_KIND.items()
    }


def bottleneck() -> pl.Expr:
    """From a run's totals, its `lost_by_layer`, and its row's `cpus` and `cpu_used_cores`."""
    measured_s, cpus = pl.col("measured_s"), pl.col("cpus")
    found = {layer: pl.col(f"lost_to_{layer}") for layer in _LAYER_OF_KIND.values()}
    hung_s = found.pop("idle")
    # A GPU that a finding shows to be stalled outright looks idle too.
    idle_s = pl.col("idle_s") + hung_s - pl.sum_horizontal(found.values())
    lost = found | {
        layer: pl.max_horizontal(found[layer], f"{layer}_stalled_s") for layer in ("io", "cpu", "memory")
    }
    most_s = pl.max_horizontal(lost.values())
    worst = pl.coalesce(
        pl.when(lost[layer] == most_s).then(pl.lit(layer)) for layer in sorted(lost, reverse=True)
    )
    return pl.when(measured_s >= _LEAST_MEASURED_S).then(
        pl.when(idle_s >= _IDLE * measured_s)
        .then(pl.lit("idle"))
        .when(most_s >= _STALLED * measured_s)
        .then(worst)
        .when(pl.col("busy_s") >= _BUSY * measured_s)
        .then(pl.lit("gpu"))
        # As many loaders as cores keep them all busy, and none ever queues.
        .when(cpus > 0, pl.col("cpu_used_cores") >= _ALL_ITS_CPUS * cpus)
        .then(pl.lit("cpu"))
    )
