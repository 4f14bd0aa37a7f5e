"""What a node shares with others: file servers and the network, against how they usually behave."""

import math

import polars as pl

from gpulens_core.metrics.model import MIB
from gpulens_core.settings.waiting import Contention
from gpulens_pipeline.features.history import History, faded, faded_mean
from gpulens_pipeline.features.pace import add_calm_level

FILESYSTEMS = ("nfs", "lustre")
_USUAL_HALF_LIFE_S = 4 * 3600
_CALM_HALF_LIFE_S = 120
_SURGE_S = 600
_SLOWER = 6  # times its usual latency, for storage to be slow
_WORSE = 3  # times its usual trouble for each byte, for a network to be congested
_LEAST_TRAFFIC = 10 * MIB
# Signs of a congested network, the traffic that each grows with, and how much of it is nothing.
_TROUBLES = {
    "ib_wait_ticks": ("ib", 1e5),
    "ib_errors": ("ib", 1),
    "tcp_retransmits": ("network", 20),
    "network_drops": ("network", 20),
}


def _add_excess(history: History, name: str, value: pl.Expr) -> None:
    """Add `{name}_excess`: how many times its usual level the value is."""
    level, seconds = value.log(), pl.col("sampled_s")
    faded_mean(history, f"{name}_level", level, seconds, _USUAL_HALF_LIFE_S)
    # A second mean leaves out what stands above the first, so that a fault takes hours to become usual.
    ordinary = pl.when(level <= pl.col(f"{name}_level") + 0.5).then(seconds)
    faded_mean(history, f"{name}_usual_level", level, ordinary, _USUAL_HALF_LIFE_S)
    history.add(**{f"{name}_excess": (level - pl.col(f"{name}_usual_level")).exp()})


def is_slow(history: History, storage: str, limit_s: float) -> pl.Expr:
    """Whether its requests take longer than the limit, or many times as long as they usually do."""
    latency = pl.col(f"host_{storage}_latency_s")
    if not history.has(f"host_{storage}_latency_s", f"{storage}_level"):
        return pl.lit(None, pl.Boolean)
    _add_excess(history, storage, pl.when(latency > 0).then(latency))
    slower = (pl.col(f"{storage}_excess") >= _SLOWER) & (latency >= limit_s / 5)
    return (latency >= limit_s) | slower.fill_null(False)


def add_filesystems(history: History, limits: Contention) -> None:
    """For each, add whether it is slow, what the node asks of it, and what it asked before that."""
    history.add(node_jobs=pl.col("run_id").drop_nulls().n_unique().over("moment"))
    for name in FILESYSTEMS:
        latency, ops = pl.col(f"host_{name}_latency_s"), pl.col(f"host_{name}_ops_per_s")
        if not history.has(f"host_{name}_latency_s", f"{name}_level"):
            history.add_unknown(f"{name}_load", f"{name}_calm_load")
            history.add(**{f"{name}_slow": pl.lit(None, pl.Boolean)})
            continue
        slow = is_slow(history, name, limits.filesystem_latency_s)
        # The odd slow request on a mount that is hardly used stalls nothing.
        history.add(**{f"{name}_slow": slow & ~(ops * latency < 0.05).fill_null(False)})
        # A storm of small requests burdens a server as large ones do.
        moved = pl.sum_horizontal(f"host_{name}_{way}_bytes_per_s" for way in ("read", "write"))
        history.add(**{f"{name}_load": pl.max_horizontal(moved, ops * MIB / 16)})
        calm = pl.when(~pl.col(f"{name}_slow")).then("sampled_s")
        faded_mean(history, f"{name}_calm_load", pl.col(f"{name}_load"), calm, _CALM_HALF_LIFE_S, "run")


def add_network(history: History) -> None:
    """Add `congestion_excess` where the network is congested, and what the job has lost since."""
    present = [name for name in _TROUBLES if history.has(f"host_{name}_per_s", f"{name}_level")]
    if not present:
        history.add_unknown(
            "congestion_excess", "network_slack_pct", "traffic_drop_pct", "network_load", "network_calm_load"
        )
        return
    history.add(network_load=pl.max_horizontal("host_ib_tx_bytes_per_s", "host_network_tx_bytes_per_s"))
    signs = [_add_sign(history, name) for name in present]
    history.add(network_excess=pl.max_horizontal(signs))
    load, seconds = pl.col("network_load"), pl.col("sampled_s")
    # This starts from nothing, so that a new job counts as a rise in traffic for its first minutes.
    history.carry(network_calm_load=faded(load * seconds * math.log(2) / _SURGE_S, _SURGE_S, "run"))

    congested, going = pl.col("network_excess").is_not_null(), ~pl.col("paused")
    history.scope("congested", ~congested, longest_step_s=pl.col("moments"))
    during = pl.when(congested & going).then(seconds)
    faded_mean(history, "congestion_level", pl.col("network_excess").log(), during, 10, "congested")
    history.add(congestion_excess=pl.when(congested).then(pl.col("congestion_level").exp()))
    # A job that something else slows still moves the same bytes for its work. One that evaluates does not.
    per_work, at_best = load / pl.col("work").clip(1), pl.col("slack_pct") < 10
    faded_mean(history, "usual_load_per_work", per_work, pl.when(at_best).then(seconds), _SURGE_S, "work")
    ordinary = at_best | (per_work / pl.col("usual_load_per_work")).is_between(0.6, 1.5)
    for name, value in (("network_slack_pct", pl.col("work")), ("traffic_drop_pct", load)):
        add_calm_level(history, f"{name}_calm", value, ~congested, ordinary)
        faded_mean(history, f"{name}_since", value, during, 10, "congested")
        drop = (1 - pl.col(f"{name}_since") / pl.col(f"{name}_calm")).fill_nan(None) * 100
        history.add(**{name: pl.when(congested & going).then(drop.mean().over("moment", "run_id"))})


def _add_sign(history: History, name: str) -> pl.Expr:
    """The excess of one kind of trouble for each byte, where it is more than the usual ups and downs."""
    (link, nothing), trouble = _TROUBLES[name], pl.col(f"host_{name}_per_s")
    traffic = pl.col(f"host_{link}_tx_bytes_per_s") + pl.col(f"host_{link}_rx_bytes_per_s")
    _add_excess(history, name, pl.when(traffic >= _LEAST_TRAFFIC).then((trouble + nothing / 10) / traffic))
    excess = pl.col(f"{name}_excess")
    return pl.when((excess >= _WORSE) & (trouble >= nothing)).then(excess)
