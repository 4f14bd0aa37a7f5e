"""The learned models that a store keeps: each is a wire record, named for the time from which it applies."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import PurePath
from secrets import token_bytes
from typing import NamedTuple

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.lane import BOOKS
from gpulens_core.store.layout import Store
from gpulens_core.wire import MAX_MESSAGE_BYTES

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_CLAIMS_KEPT_S = 3600  # for workers whose clocks are behind
_NAME = re.compile(r"([0-9]{16})\.model")


class TimedModel(NamedTuple):
    since: datetime
    record: bytes


def add_model(store: Store, model: TimedModel) -> None:
    """A model never changes, so one of the same microsecond stays."""
    disk.create(_path(store, model.since), model.record, _scratch(store))


def models_between(store: Store, since: datetime | None, until: datetime | None) -> list[TimedModel]:
    """The model in force at `since`, and those that followed it before `until`, oldest first."""
    try:
        times = [time for time in _times(store) if until is None or time < until]
        earlier = sum(since is not None and time <= since for time in times)
        return [TimedModel(time, _read(_path(store, time))) for time in times[max(earlier - 1, 0) :]]
    except OSError as error:
        raise UserError(f"Cannot read the models in {_folder(store)}: {error.strerror}.") from error


def remove_models(store: Store, before: datetime) -> None:
    """All that had been succeeded by then."""
    for time in [time for time in _times(store) if time <= before][:-1]:
        disk.remove(_path(store, time))


def take_turn(store: Store, start_s: int, work: str = "learning") -> bool:
    """True for one caller, of all the workers that ask for the turn that starts at that time."""
    folder, token = store.root / BOOKS / work, token_bytes(8)
    claim = folder / str(start_s)
    if disk.exists(claim) or disk.create(claim, token, _scratch(store)) != token:
        return False
    for name in disk.names(folder):
        if name.isdecimal() and int(name) < start_s - _CLAIMS_KEPT_S:
            disk.remove(folder / name)
    return True


def _times(store: Store) -> list[datetime]:
    names = filter(None, map(_NAME.fullmatch, disk.names(_folder(store))))
    return sorted(_EPOCH + int(name[1]) * _MICROSECOND for name in names)


def _read(path: PurePath) -> bytes:
    """No more than it takes to see that a file is too large."""
    with disk.opened(path) as file:
        return file.read(MAX_MESSAGE_BYTES + 1)


def _folder(store: Store) -> PurePath:
    return store.root / BOOKS / "models"


def _scratch(store: Store) -> PurePath:
    return store.root / BOOKS / "staging"


def _path(store: Store, since: datetime) -> PurePath:
    return _folder(store) / f"{(since - _EPOCH) // _MICROSECOND:016}.model"
