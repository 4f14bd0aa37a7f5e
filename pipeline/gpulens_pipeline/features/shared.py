"""What a node shares with others: file servers and the network, against how they usually behave."""

import polars as pl

from gpulens_core.metrics.model import MIB
from gpulens_core.settings.waiting import Contention
from gpulens_pipeline.features.history import History, faded_mean
from gpulens_pipeline.windows import WINDOW

FILESYSTEMS = ("nfs", "lustre")
_USUAL_HALF_LIFE_S = 4 * 3600
_CALM_HALF_LIFE_S = 120
_SLOWER = 6  # times its usual latency, for a file server to be slow
_FAST_S = 0.004  # and no request that is faster than this is
_WORSE = 4  # times its usual trouble for each byte, for a network to be congested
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


def _add_surge(history: History, name: str, load: pl.Expr, troubled: pl.Expr) -> None:
    """Add `{name}_load`, and `{name}_calm_load`: what the node asked of it in this run before the trouble."""
    history.add(**{f"{name}_load": load})
    calm = pl.when(~troubled).then("sampled_s")
    faded_mean(history, f"{name}_calm_load", load, calm, _CALM_HALF_LIFE_S, "run")


def add_filesystems(history: History, limits: Contention) -> None:
    """Add `{name}_slow` for each."""
    for name in FILESYSTEMS:
        latency, ops = pl.col(f"host_{name}_latency_s"), pl.col(f"host_{name}_ops_per_s")
        if not history.has(f"host_{name}_latency_s", f"{name}_level"):
            history.add_unknown(f"{name}_excess", f"{name}_load", f"{name}_calm_load")
            history.add(**{f"{name}_slow": pl.lit(None, pl.Boolean)})
            continue
        _add_excess(history, name, pl.when(latency > 0).then(latency))
        slower = (pl.col(f"{name}_excess") >= _SLOWER) & (latency >= _FAST_S)
        slow = (latency >= limits.filesystem_latency_s) | slower.fill_null(False)
        # The odd slow request on a mount that is hardly used stalls nothing.
        history.add(**{f"{name}_slow": slow & ~(ops * latency < 0.05).fill_null(False)})
        # A storm of small requests burdens a server as large ones do.
        moved = pl.sum_horizontal(f"host_{name}_{way}_bytes_per_s" for way in ("read", "write"))
        _add_surge(history, name, pl.max_horizontal(moved, ops * MIB / 16), pl.col(f"{name}_slow"))


def add_network(history: History) -> None:
    """Add `congestion_excess`, where the network is congested, and the work that the GPU has lost since."""
    history.add(node_jobs=pl.col("run_id").drop_nulls().n_unique().over(WINDOW))
    present = [name for name in _TROUBLES if history.has(f"host_{name}_per_s", f"{name}_level")]
    if not present:
        history.add_unknown("congestion_excess", "network_slack_pct", "network_load", "network_calm_load")
        return
    signs = []
    for name in present:
        (link, nothing), trouble = _TROUBLES[name], pl.col(f"host_{name}_per_s")
        traffic = pl.col(f"host_{link}_tx_bytes_per_s") + pl.col(f"host_{link}_rx_bytes_per_s")
        per_byte = pl.when(traffic >= _LEAST_TRAFFIC).then((trouble + nothing / 10) / traffic)
        _add_excess(history, name, per_byte)
        excess = pl.col(f"{name}_excess")
        signs.append(pl.when((excess >= _WORSE) & (trouble >= nothing)).then(excess))
    history.add(congestion_excess=pl.max_horizontal(signs))
    congested = pl.col("congestion_excess").is_not_null()
    sent = pl.max_horizontal("host_ib_tx_bytes_per_s", "host_network_tx_bytes_per_s")
    _add_surge(history, "network", sent, congested)
    going = pl.when(~congested & ~pl.col("paused")).then("sampled_s")
    faded_mean(history, "calm_work", pl.col("work"), going, _CALM_HALF_LIFE_S, "work")
    lost = (1 - pl.col("lately_work") / pl.col("calm_work")).fill_nan(None) * 100
    history.add(network_slack_pct=pl.when(congested & ~pl.col("paused")).then(lost))
