"""Cross-layer features. Beside the stored ones, these files add the working columns that detectors read."""

import polars as pl

from gpulens_core.settings import Settings
from gpulens_pipeline.features import bursts, clocks, health, memory, pace, peers, runs, stalls, waiting
from gpulens_pipeline.features.history import History


def compute_features(
    windows: pl.DataFrame, saved: pl.DataFrame, settings: Settings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The windows with their features, and the state to pass as `saved` next time."""
    history = History(windows, saved)
    runs.add_sampling(history, settings.pipeline.window_s)
    runs.add_runs(history)
    clocks.add_clock_loss(history, settings.detectors)
    memory.add_memory_growth(history)
    stalls.add_stalls(history, settings.detectors)
    waiting.add_waiting(history, settings.detectors)
    bursts.add_bursts(history)
    pace.add_pace(history, settings.detectors)
    health.add_health(history)
    return peers.add_peer_gaps(history.rows()), history.state()
