"""How far a GPU stands from the others of its run and model on the same node."""

import polars as pl

from gpulens_pipeline.features.health import LINKS
from gpulens_pipeline.windows import WINDOW

_FEWEST_LINK_PEERS = 4  # a workstation's few slots differ by design
_GAPS = {
    "peer_utilization_gap_pct": "activity_pct",
    "peer_temperature_gap_c": "temperature_c",
    "peer_clock_gap_mhz": "loaded_clock_mhz",
    "peer_power_gap_w": "power_w",
    **{f"peer_{link}_gap": link for link in LINKS},
}


def add_peer_gaps(windows: pl.DataFrame) -> pl.DataFrame:
    peers = [*WINDOW, "run_id", "gpu_model"]
    medians = windows.group_by(peers).agg(
        pl.when(pl.col(source).count() >= (_FEWEST_LINK_PEERS if source in LINKS else 2))
        .then(pl.col(source).median())
        .alias(gap)
        for gap, source in _GAPS.items()
    )
    return windows.join(medians, on=peers, how="left", nulls_equal=True, maintain_order="left").with_columns(
        (pl.col(source) - pl.col(gap)).alias(gap) for gap, source in _GAPS.items()
    )
