"""What several pages read from the store."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import PurePath

import polars as pl

from gpulens_core.findings import worst_first
from gpulens_core.freshness import LATELY
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.names import TableFile, is_merged
from gpulens_core.store.read import files_between, reading, scan_files
from gpulens_core.store.revisions import latest, newest_revisions
from gpulens_core.store.space import stored_s


def ranked_findings(store: Store) -> pl.DataFrame:
    """An open finding is written again with each commit, while merged files stay the same for an hour."""
    with reading(store):
        files = store.files("findings")
        parts = (_findings_in(tuple(f for f in files if is_merged(f) == merged)) for merged in (True, False))
        return worst_first(newest_revisions(pl.concat(parts).lazy()).collect())


@lru_cache(maxsize=4)
def _findings_in(files: tuple[PurePath, ...]) -> pl.DataFrame:
    return latest(whole(files), "findings")


def stored_since(store: Store, table: str, moment: datetime) -> list[PurePath]:
    """The files that can tell of that time or later, unless a node's clock ran far ahead."""
    return whole(file.path for file in _listed_since(store, table, moment))


def stored_for(store: Store, table: str, since: datetime, until: datetime) -> list[TableFile]:
    """As `stored_since`, for a table with a `ts`, and without touching the files of later days."""
    files = _listed_since(store, table, since)
    kept = set(whole(files_between([file.path for file in files], since, until)))
    return [file for file in files if file.path in kept]


def _listed_since(store: Store, table: str, moment: datetime) -> list[TableFile]:
    # A running job is written again every ten minutes.
    slack = LATELY + timedelta(minutes=10 if table == "jobs" else 0)
    cutoff_s = (min(moment, datetime.now(UTC)) - slack).timestamp()
    return [file for file in store.listing(table).files if stored_s(file) >= cutoff_s]


def runs_since(store: Store, moment: datetime, *wanted: pl.Expr) -> pl.DataFrame:
    """At least those that ran then or later. One that has waited since before may be missing."""
    with reading(store):
        return latest(stored_since(store, "jobs", moment), "jobs", *wanted)


def accounts_reach(store: Store, since: datetime, findings: pl.DataFrame) -> datetime:
    """The accounts from `since` on need no run that ended before this.

    A finding's cost is shared among all its runs, so they need those of each finding of the runs since.
    """
    earlier = findings.filter(pl.col("start") < since, pl.col("lost_gpu_seconds") > 0)
    if earlier.is_empty():
        return since
    with reading(store):
        every = scan_files(stored_since(store, "jobs", since), "jobs")
        theirs = every.filter((pl.col("end") >= since).fill_null(True)).select("findings").explode("findings")
        ids = theirs.unique().collect()["findings"]
    return min([since, *earlier.filter(pl.col("id").is_in(ids.implode()))["start"].bottom_k(1)])
