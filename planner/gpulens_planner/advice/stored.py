"""Advice from a store, as plain values that are also its JSON."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import polars as pl

from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.read import files_between, read, reading, scan, scan_files
from gpulens_planner.advice import advise
from gpulens_planner.advice.room import CpuRoom


def advice_for(store: Store, jobs: pl.DataFrame, run_id: str | None = None) -> list[dict[str, Any]]:
    """`jobs` are the runs to learn from."""
    with reading(store):
        recent = whole(files_between(store.files("nodes"), datetime.now(UTC) - timedelta(days=1), None))
        room = CpuRoom.of(jobs.lazy(), scan_files(recent, "nodes"))
        # All jobs take long to read, and matter only where the nodes are unknown.
        if not set(jobs["cluster"]) <= room.built.keys():
            room = room.with_given(scan(store, "jobs"))
    return [msgspec.to_builtins(advice) for advice in advise(jobs, room, run_id)]


def advice_for_run(store: Store, run: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For the recurring job that this row of `jobs` is a run of."""
    same = (pl.col(name).eq_missing(run[name]) for name in ("cluster", "user", "namespace", "job"))
    return advice_for(store, read(store, "jobs", *same), run["id"])
