"""Stores of many small commits, and housekeeping on a clock that the test sets."""

import os
from datetime import timedelta
from functools import cache

import polars as pl

from gpulens_core.settings.housekeeping import HousekeepingSettings, KeepDays
from gpulens_core.store.commit import add_tables
from gpulens_core.store.lane import Draft, Lane
from gpulens_pipeline.housekeeping.tidying import Tidying
from support.results import T0

NOW, HOUR, DAY = T0.timestamp(), 3600, 86_400


def put(store, lane="samples-a-0", stored=0, **tables):
    """A lane's next commit, as if stored that many seconds after T0."""
    lane = Lane(store.root, lane)
    last = lane.last()
    draft = Draft(lane, last.number + 1 if last else 1)
    add_tables(draft, tables)
    for path in draft.staging.folder.glob("*.staged"):
        os.utime(path, (NOW + stored, NOW + stored))
    return draft.commit(int((NOW + stored) * 1e6))


def events(*codes, day=0):
    """`day` is one for all, or a list."""
    days = day if isinstance(day, list) else [day] * len(codes)
    return pl.DataFrame({"ts": [T0 + timedelta(days=each) for each in days], "code": codes, "node": "n1"})


def tidy(store, at=0, grace_s=0, keep=None, **options):
    settings = HousekeepingSettings(grace_s=grace_s, keep_days=KeepDays(**keep or {}))
    return Tidying(store, settings, lambda: NOW + at, **options).run()


@cache
def _values(data, name):
    return pl.read_parquet(data, columns=[name])[name].to_list()


def column(paths, name="code"):
    return sorted(value for path in paths for value in _values(path.read_bytes(), name))


def exact(store, table="events", name="code"):
    return column(store.files(table), name)


def globbed(store, table="events", name="code"):
    return column(store.root.glob(f"{table}/**/*.parquet"), name)


def contents(store):
    return {path: path.is_file() and path.read_bytes() for path in store.root.rglob("*")}
