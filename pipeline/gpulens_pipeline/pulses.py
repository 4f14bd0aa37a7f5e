"""The few figures per GPU and window by which the cluster stage compares the GPUs of a job."""

from collections.abc import Sequence

import polars as pl

from gpulens_detectors.rule import Rule


def pulses_of(features: pl.DataFrame, rules: Sequence[Rule]) -> pl.DataFrame:
    return pl.DataFrame()
