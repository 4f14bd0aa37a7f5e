"""Refits the anomaly model as a worker does: without labels, from an even sample of the features so far."""

import math

import msgspec
import numpy as np
import polars as pl

from gpulens_core import wire
from gpulens_core.settings.anomaly import Anomaly
from gpulens_pipeline.learning.learn import learn_from, lessons_of
from gpulens_pipeline.learning.record import decode_record
from gpulens_pipeline.learning.refit import is_due

from .deployment import PARTITIONS

_MOST_LESSONS = 100_000


class Learner:
    def __init__(self, settings: Anomaly) -> None:
        self._settings = settings
        self._rng = np.random.default_rng(0)
        self._lessons = pl.DataFrame()
        self._fitted_s, self._first_fitted_s = -math.inf, math.inf

    def see(self, features: pl.DataFrame, now_s: float) -> None:
        lessons = lessons_of(features)
        lessons = lessons.with_columns(lot=self._rng.random(lessons.height), seen_s=now_s)
        lessons = pl.concat([self._lessons, lessons], how="diagonal_relaxed")
        recent = lessons.filter(pl.col("seen_s") > now_s - self._settings.history_s)
        self._lessons = recent.sort("lot").head(_MOST_LESSONS).rechunk()

    def refit(self, now_s: float) -> bytes | None:
        """A record for every partition, if one is due and there is enough to learn from."""
        young = now_s - self._first_fitted_s < self._settings.refit_s
        if not is_due(now_s - self._fitted_s, young, self._settings) or self._lessons.is_empty():
            return None
        if not (record := learn_from(self._lessons.drop("lot", "seen_s"), self._settings)):
            return None
        self._fitted_s, self._first_fitted_s = now_s, min(self._first_fitted_s, now_s)
        return wire.encode(msgspec.structs.replace(decode_record(record), partitions=PARTITIONS))
