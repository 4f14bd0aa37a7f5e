"""Long CSV: a row for each value, with the metric's name in a column."""

from collections import defaultdict
from functools import partial

import polars as pl

from gpulens_producers.logs.ahead import ahead
from gpulens_producers.logs.cells import NumberReader
from gpulens_producers.logs.dcgm import Labels, Readings
from gpulens_producers.logs.exposition import parse_labels
from gpulens_producers.logs.header import Header
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.samples import label_columns, time_columns, with_times
from gpulens_producers.logs.source import Source
from gpulens_producers.logs.table import TableReader
from gpulens_producers.logs.times import TimeReader

_JOINT = "\0"  # no line holds one


def read_long_csv(source: Source, header: Header, options: ReadOptions, readings: Readings) -> int:
    numbers = NumberReader(source.name, options.decimal_mark)
    times: dict[Header, TimeReader] = defaultdict(lambda: TimeReader(source, options))
    count = 0
    for above, rows in ahead(TableReader(header, source.notes, options).read(source.lines())):
        if not above.is_long:
            source.notes.without(rows, rows["counted"], "under a header with no metric and value columns")
            continue
        metric, value = above.columns("metric")[0], above.columns("value")[0]
        labels = [
            *above.columns("labels"),
            *(c for columns in label_columns(above).values() for c in columns),
        ]
        source.notes.ignored |= above.unused([metric, value, *labels, *time_columns(above)])
        rows = with_times(rows, above, times[above], source)
        numbers.learn(rows, [value], above.separator)
        values, unreadable = numbers.read(rows[value], rows["line"])
        rows = rows.with_columns(
            name=pl.col(metric).str.strip_chars(),
            labels=pl.concat_str(*(pl.col(c).fill_null("") for c in labels), pl.lit(""), separator=_JOINT),
            value=values,
        )
        rows = source.notes.without(rows, unreadable, "a value that is not a number", value)
        count += readings.add(source, rows, partial(_labels, above, labels))
    return count


def _labels(header: Header, columns: list[str], text: str) -> Labels:
    """A column of its own goes before the same label in a column of all labels."""
    labels: dict[str, str] = {}
    for column, cell in zip(columns, text.split(_JOINT), strict=False):
        field = header.known[column]
        if field.target == "labels":
            labels |= parse_labels(cell)
        elif cell.strip():
            labels[field.name] = cell
    return labels or {"gpu": "0"}
