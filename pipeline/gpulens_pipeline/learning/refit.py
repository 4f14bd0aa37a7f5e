"""The background work: refit from the store now and then, and hand the newest model to every partition."""

import logging
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import PurePath

import msgspec
import polars as pl

from gpulens_core import wire
from gpulens_core.settings.anomaly import Anomaly
from gpulens_core.store.footers import Part, parts_of
from gpulens_core.store.layout import Store
from gpulens_core.store.models import TimedModel, add_model, models_between, take_turn
from gpulens_core.store.names import is_merged
from gpulens_core.store.read import files_between, scan_files
from gpulens_core.store.s3 import as_away
from gpulens_core.transport.base import Outgoing, Transport
from gpulens_pipeline.learning.learn import COLUMNS, learn_from, lessons_of
from gpulens_pipeline.learning.record import decode_record
from gpulens_pipeline.learning.timetable import usable

log = logging.getLogger(__name__)

MOST_STRETCHES, STRETCH_FILES, MOST_LESSONS = 60, 16, 100_000
_ROWS_OF_A_FILE = 15_000
TURN_S = 600
_LOOK_S = 60


@contextmanager
def learning(settings: Anomaly, transport: Transport, store: Store) -> Iterator[None]:
    """Take turns with the other workers while the block runs. Leaving it waits for no fit."""
    stop = threading.Event()

    def run() -> None:
        while not stop.wait(min(_LOOK_S, settings.refit_s)):
            turn(settings, transport, store, datetime.now(UTC))

    if settings.enabled:
        threading.Thread(target=run, name="learning", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def turn(settings: Anomaly, transport: Transport, store: Store, now: datetime) -> None:
    """One worker in each turn refits if that is due, and publishes the newest model. It never raises.

    Publishing at every turn mends whatever lost a model: a crash, a new topic or a damaged snapshot.
    """
    turn_s = max(min(TURN_S, round(settings.refit_s)), 1)
    with _survived("The anomaly model was not handed out"):
        store.check_present()
        if not take_turn(store, int(now.timestamp()) // turn_s * turn_s):
            return
        newest = _newest(store, now)
        young = _newest(store, now - timedelta(seconds=settings.refit_s)) is None
        if newest is None or is_due((now - newest[0]).total_seconds(), young, settings):
            with _survived("The anomaly model was not refitted"):
                if record := learn_from(
                    _sample(store, now - timedelta(seconds=settings.history_s), now), settings
                ):
                    decode_record(record)  # a model that partitions would refuse must not replace the last
                    store.check_present()
                    add_model(store, TimedModel(now, record))
        if newest := _newest(store, now):
            partitions = transport.partitions("samples")
            value = wire.encode(msgspec.structs.replace(newest[1], partitions=partitions))
            transport.publish("samples", [Outgoing(value, partition=index) for index in range(partitions)])


def is_due(since_fit_s: float, young: bool, settings: Anomaly) -> bool:
    """While `young`, in the first `refit_s` of having a model, each turn has much more to learn from."""
    turn_s = min(TURN_S, settings.refit_s)
    # Turns do not fall at even steps, so one that comes a little early counts.
    return since_fit_s > (turn_s if young else settings.refit_s) - turn_s / 2


@contextmanager
def _survived(what: str) -> Iterator[None]:
    try:
        yield
    # The pipeline must outlive anything here, and Polars raises its panics as BaseException.
    except (Exception, pl.exceptions.PanicException) as error:
        log.warning("%s, and the next turn tries again. %s: %s", what, type(error).__name__, error)


def _newest(store: Store, now: datetime) -> tuple[datetime, wire.Learned] | None:
    for model in models_between(store, now, now + timedelta(microseconds=1)):
        if record := usable(model):
            return model.since, record
    return None


def _sample(store: Store, since: datetime, until: datetime) -> pl.DataFrame:
    """Lessons from an even draw of stretches of the period. A stretch is some commits of one partition."""
    parts = [
        (path, part) for path in files_between(store.files("features"), since, until) for part in _parts(path)
    ]
    starts = range(0, len(parts), STRETCH_FILES)
    chosen = random.Random(0).sample(starts, min(len(starts), MOST_STRETCHES))
    lessons = [lessons_of(pl.DataFrame())]
    for start in chosen:
        files = [_read(path, part, since, until) for path, part in parts[start : start + STRETCH_FILES]]
        rows = lessons_of(pl.concat(files, how="diagonal"))
        lessons.append(rows.sample(min(rows.height, MOST_LESSONS // len(chosen)), seed=start))
    return pl.concat(lessons, rechunk=True)


def _parts(path: PurePath) -> list[Part | None]:
    """Each commit in a merged file is as likely to be drawn as one with a file of its own."""
    try:
        return [*parts_of(path)] if is_merged(path) else [None]
    except OSError:
        return [None]


def _read(path: PurePath, part: Part | None, since: datetime, until: datetime) -> pl.DataFrame:
    rows = scan_files([path], "features")
    rows = rows.slice(part.offset, part.rows) if part else rows
    rows = rows.filter(pl.col("ts").is_between(since, until)).select(COLUMNS)
    try:
        return rows.head(_ROWS_OF_A_FILE).collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        if away := as_away(error, path):
            raise away from None
        log.warning("The anomaly model learns nothing from %s: %s", path, str(error).partition("\n")[0])
        return pl.DataFrame()
