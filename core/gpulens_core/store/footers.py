"""What a table's file says of itself, without its rows being read."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq


class Extent(NamedTuple):
    first: datetime
    last: datetime
    rows: int


def extent_of(file: Path) -> Extent:
    try:
        footer = pq.read_metadata(file)
    except pa.ArrowInvalid as error:
        raise OSError(f"{file} is not whole Parquet") from error
    column = footer.schema.names.index("ts")
    groups = [footer.row_group(n).column(column).statistics for n in range(footer.num_row_groups)]
    return Extent(min(group.min for group in groups), max(group.max for group in groups), footer.num_rows)
