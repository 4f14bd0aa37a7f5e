"""The few figures per GPU and window by which the cluster stage compares the GPUs of a job."""

from collections.abc import Sequence

import polars as pl

from gpulens_core.records import EPOCH_MS
from gpulens_detectors.rule import Rule
from gpulens_pipeline.episodes import IDENTITY, OWNER
from gpulens_pipeline.packed_rows import decode_rows, encode_rows

MAX_PULSES = 4_000_000  # in one summary
_FIGURES = (
    *("sampled_s", "activity_pct", "power_w", "loaded_clock_mhz", "memory_used_bytes"),
    *("work", "slack_pct", "spin_pct", "slack_noise_pct", "spin_noise_pct", "spun_s", "longest_stop_s"),
    *("sudden_slack_pct", "own_loss_pct"),
)
_FLAGS = (
    "simulated",
    "slowly_sampled",
    "steady",
    "paused",
    "spinning",
    "had_worked",
    "traffic_known",
    "writing",
    "serving",
    "braked",
)
PULSES = pl.Schema(
    dict.fromkeys(("cluster", "node", "gpu_key", "gpu_model", *IDENTITY, *OWNER), pl.String())
    | {"gpu": pl.Int32()}
    | dict.fromkeys(("window", "start_us", "until_us"), pl.Int64())
    | dict.fromkeys(_FIGURES, pl.Float32())
    | dict.fromkeys(_FLAGS, pl.Boolean())
)


def pulses_of(features: pl.DataFrame, rules: Sequence[Rule]) -> pl.DataFrame:
    """A row for each GPU whose job has started. `window` is on the wall clock, which all nodes share."""
    brakes = [rule for rule in rules if rule.role == "brake" and rule.source == "features"]
    taken = pl.col("run_id").is_not_null() | (pl.col("memory_used_bytes").fill_null(2**30) >= 2**30)
    rows = features.lazy().filter(pl.col("work").is_not_null(), taken, pl.col("mig_enabled").ne_missing(1))
    rows = rows.with_columns(
        window=pl.col("window") % EPOCH_MS,
        sampled_s="pulse_s",  # longer than a window only where samples are, which sets a gang's moments
        braked=pl.any_horizontal(rule.when for rule in brakes).fill_null(False),
        own_loss_pct=pl.max_horizontal(pl.when(rule.when).then(rule.lost_share) for rule in brakes) * 100,
    )
    return rows.select(PULSES.names()).cast(PULSES).collect()


def encode_pulses(pulses: pl.DataFrame) -> bytes:
    return encode_rows(pulses)


def decode_pulses(data: bytes) -> pl.DataFrame:
    return decode_rows(data, PULSES, MAX_PULSES)
