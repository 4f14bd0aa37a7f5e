"""Corrected memory errors, against time under load: a failing memory makes none while it is idle."""

import polars as pl

from gpulens_pipeline.features.history import History, before, faded, latest, total

_HALF_LIFE_S = 1800
_MEAN_AGE_H = _HALF_LIFE_S / 0.693147 / 3600


def add_corrected_errors(history: History) -> None:
    if not history.has("ecc_corrected_count", "known_corrected_count"):
        history.add_unknown("new_corrected_count", "corrected_per_hour", "corrected_windows", "clean_load_s")
        return
    count, new = pl.col("ecc_corrected_count"), pl.col("new_corrected_count")
    history.carry(known_corrected_count=latest(count))
    # What a counter holds when it is first seen may have taken years. After a reset it starts from 0.
    was_reset = count < before("known_corrected_count")
    history.add(
        new_corrected_count=pl.when(was_reset).then(count).otherwise(count - before("known_corrected_count"))
    )
    at_work = (new > 0) | (pl.col("activity_pct") >= 5) | (pl.col("loaded_s") > 0)
    history.add(exposed_s=pl.when(at_work & count.is_not_null()).then("sampled_s"))
    history.scope("exposure", was_reset, longest_step_s=pl.when(at_work).then(86_400).otherwise(0))
    history.scope("clean", new > 0)
    history.carry(
        corrected_per_hour=faded(new / _MEAN_AGE_H, _HALF_LIFE_S, "exposure"),
        corrected_windows=faded(new > 0, _HALF_LIFE_S, "exposure"),
        clean_load_s=total(pl.when(new == 0).then("exposed_s"), "clean"),
    )
    history.add(load_since_error_s=before("clean_load_s") + pl.col("exposed_s"))
