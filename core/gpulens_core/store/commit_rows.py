"""Rows with the commit that stored them, wherever compaction has put them since."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np
import polars as pl
import pyarrow as pa

from gpulens_core.store.damage import report_damaged
from gpulens_core.store.footers import Damaged, parquet, parts_in
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS, conform

COMMIT = "_commit"
_BATCH_ROWS = 2**14


def batches(file: PurePath, columns: Sequence[str] | None = None, after: int = -1) -> Iterator[pa.Table]:
    """The rows of commits after that one, a few at a time, with a column COMMIT. It raises Damaged."""
    with parquet(file) as opened:
        footer, end = opened.metadata, 0
        parts = parts_in(footer, file)
        offsets, commits = np.array([p.offset for p in parts]), np.array([p.commit for p in parts])
        first = min((part.offset for part in parts if part.commit > after), default=footer.num_rows)
        for group in range(footer.num_row_groups):
            start, end = end, end + footer.row_group(group).num_rows
            if end <= first:
                continue
            for batch in opened.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False):
                batch.validate(full=True)
                commit = commits[offsets.searchsorted(np.arange(start, start + len(batch)), "right") - 1]
                rows = pa.table(batch).append_column(COMMIT, pa.array(commit))
                yield rows if start >= first and commit.min() > after else rows.filter(commit > after)
                start += len(batch)
            if start != end:
                raise ValueError("rows are missing")


def rows_of_commits(store: Store, table: str, lane: str, first: int, last: int) -> pl.DataFrame:
    """Every revision, in the order of the commits, even of those whose records are pruned."""
    schema = pl.Schema({**SCHEMAS[table], COMMIT: pl.Int64()})
    found = [schema.to_frame()]
    for file in store.listing(table).files:
        if file.lane == lane and file.number >= first and (file.swap or file.number <= last):
            try:
                for batch in batches(file.path, after=first - 1):
                    found.append(conform(pl.DataFrame(batch).filter(pl.col(COMMIT) <= last), schema))
            except Damaged:
                report_damaged(file.path)
    return pl.concat(found).sort(COMMIT, maintain_order=True).drop(COMMIT)


def was_replaced(store: Store, table: str, lane: str, number: int) -> bool:
    """Whether a file that housekeeping made may hold rows of that commit."""
    return any(
        file.swap and file.lane == lane and file.number >= number for file in store.listing(table).files
    )
