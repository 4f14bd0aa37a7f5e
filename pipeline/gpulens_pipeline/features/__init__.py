"""Cross-layer features. Beside the stored ones, these files add the working columns that detectors read."""

import polars as pl

from gpulens_core.settings import Settings
from gpulens_pipeline.features import (
    bursts,
    clocks,
    cooling,
    corrected_errors,
    health,
    host_memory,
    idleness,
    memory,
    pace,
    peers,
    runs,
    shared,
    stalls,
    waiting,
)
from gpulens_pipeline.features.history import History, unfold
from gpulens_pipeline.windows import WINDOW


def compute_features(
    windows: pl.DataFrame, saved: pl.DataFrame, settings: Settings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The windows with their features, and the state to pass as `saved` next time."""
    rows, state = unfold(
        _describe, windows, saved, Settings(pipeline=settings.pipeline, detectors=settings.detectors)
    )
    return peers.add_peer_gaps(rows), state


def _describe(history: History, settings: Settings) -> None:
    history.add(moment=pl.struct(WINDOW).hash())  # one node in one window, and quicker to group by
    runs.add_sampling(history, settings.pipeline.window_s)
    runs.add_runs(history)
    clocks.add_clock_loss(history, settings.detectors)
    memory.add_memory_growth(history)
    host_memory.add_host_memory_growth(history)
    pace.add_pace(history)
    stalls.add_stalls(history, settings.detectors)
    waiting.add_waiting(history, settings.detectors)
    bursts.add_bursts(history, settings)
    idleness.add_idleness(history)
    shared.add_network(history)
    health.add_health(history)
    cooling.add_cooling(history)
    corrected_errors.add_corrected_errors(history)
