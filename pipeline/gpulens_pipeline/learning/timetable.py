"""Stored models, handed to the engine as recorded data reaches their times."""

import logging
from collections import deque
from collections.abc import Iterable

import polars as pl

from gpulens_core.store.models import TimedModel
from gpulens_core.wire import Learned, MalformedMessage
from gpulens_pipeline.learning.record import decode_record

log = logging.getLogger(__name__)


class Timetable:
    def __init__(self, models: Iterable[TimedModel]) -> None:
        self._waiting = deque(sorted(models))

    def due(self, clock: pl.DataFrame) -> list[tuple[int, Learned]]:
        """A batch's `models`. The `clock` is in order of time, and numbered from 0."""
        due = {}
        while self._waiting:
            seq = clock["clock_ms"].search_sorted(round(self._waiting[0].since.timestamp() * 1000))
            if seq == clock.height:
                break
            if record := usable(self._waiting.popleft()):
                due[seq] = record
        return list(due.items())


def usable(model: TimedModel) -> Learned | None:
    try:
        return decode_record(model.record)
    except MalformedMessage as error:
        log.warning("The stored anomaly model of %s is ignored: %s.", model.since, error)
        return None
