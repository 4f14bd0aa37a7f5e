"""What retention removes. A row must be old both by its date and by when it was stored.

So a node whose clock is far behind, or a log of last year, is kept for as long as any other. And a date far
ahead, which would never grow old, counts as the day of storing.
"""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

import polars as pl

from gpulens_core.store.commit_rows import batches
from gpulens_core.store.layout import IMPORT_PREFIX, Listing
from gpulens_core.store.names import TableFile
from gpulens_core.store.space import stored_s
from gpulens_core.tables import TIME, conform
from gpulens_pipeline.housekeeping.merging import gathered

_DAY = timedelta(days=1)
_LATEST = pl.Schema({"id": pl.String(), "revision": pl.Int64(), "end": TIME})
_FOLD_BYTES = 32 * 2**20


class Expiry(NamedTuple):
    files: list[TableFile]
    held: int  # files, or ids, that are old by their date alone
    ids: pl.Series | None = None  # if only the rows of these go


def folder_of(day: date) -> str:
    return f"date={day}"


def cutoff(now_s: float, keep_days: int) -> datetime:
    """A midnight, so that a day goes at once, and a file of revisions is written anew only once a day."""
    return datetime.combine(datetime.fromtimestamp(now_s, UTC).date() - keep_days * _DAY, time(), UTC)


def expired_files(listing: Listing, now_s: float, keep_days: int) -> Expiry:
    first_kept = folder_of(cutoff(now_s, keep_days).date())
    tomorrow = folder_of(datetime.fromtimestamp(now_s, UTC).date() + _DAY)
    files, held = [], 0
    for file in listing.files:
        if (file.day < first_kept or file.day > tomorrow) and listing.is_settled(file):
            if stored_s(file) < now_s - keep_days * _DAY.total_seconds():
                files.append(file)
            else:
                held += _stored_long_after_its_day(file)
    return Expiry(files, held)


def _stored_long_after_its_day(file: TableFile) -> bool:
    return file.day < folder_of(datetime.fromtimestamp(stored_s(file), UTC).date() - _DAY)


def expired_revisions(listing: Listing, now_s: float, keep_days: int) -> Expiry:
    """An id goes with all its revisions or not at all, once its latest has long ended.

    It raises Damaged, since such a file may hold a revision of any id.
    """
    limit = cutoff(now_s, keep_days)
    ids = (
        _latest_in_each(listing.files)
        .group_by("id")
        .agg(
            # Of two with one revision, an open one counts.
            pl.col("end").sort_by("revision", pl.col("end").is_null()).last(),
            pl.max("stored"),
            "file",
            settled=pl.col("file")
            .is_in([n for n, f in enumerate(listing.files) if listing.is_settled(f)])
            .all(),
        )
    )
    ended = pl.col("end") < limit
    misdated = pl.col("end") > datetime.fromtimestamp(now_s, UTC) + _DAY
    gone = ids.filter(ended | misdated, pl.col("stored") < limit, "settled")
    held = ids.filter(ended, pl.col("stored") >= limit, pl.col("stored") > pl.col("end") + 2 * _DAY).height
    files = [listing.files[index] for index in gone["file"].explode().drop_nulls().unique().sort()]
    return Expiry(files, held, gone["id"])


def _latest_in_each(files: Sequence[TableFile]) -> pl.DataFrame:
    found = [_LATEST.to_frame().with_columns(file=pl.lit(0), stored=pl.lit(None, TIME))]
    for index, file in enumerate(files):
        # A revision is the time of its writing, but an import may choose its own.
        imported_us = int(stored_s(file) * 1e6) if file.lane.startswith(IMPORT_PREFIX) else 0
        for rows in gathered(batches(file.path, _LATEST.names()), _FOLD_BYTES):
            latest = conform(pl.DataFrame(rows), _LATEST).filter(
                pl.col("revision") == pl.max("revision").over("id")
            )
            stored = pl.max_horizontal("revision", imported_us).cast(TIME)
            found.append(latest.with_columns(file=pl.lit(index), stored=stored))
    return pl.concat(found)
