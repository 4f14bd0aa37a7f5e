"""What several pages read from the store."""

from datetime import datetime
from functools import lru_cache
from pathlib import PurePath

import polars as pl

from gpulens_core.findings import worst_first
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.names import is_merged
from gpulens_core.store.read import latest, newest_revisions, read, reading


def ranked_findings(store: Store) -> pl.DataFrame:
    """An open finding is written again with each commit, while merged files stay the same for an hour."""
    with reading(store):
        files = store.files("findings")
        parts = (_findings_in(tuple(f for f in files if is_merged(f) == merged)) for merged in (True, False))
        return worst_first(newest_revisions(pl.concat(parts).lazy()).collect())


@lru_cache(maxsize=4)
def _findings_in(files: tuple[PurePath, ...]) -> pl.DataFrame:
    return latest(whole(files), "findings")


def lasting_until(store: Store, table: str, moment: datetime) -> pl.DataFrame:
    """The `findings` or `jobs` that had not ended by then."""
    return read(store, table, (pl.col("end") >= moment).fill_null(True))
