"""`nvidia-smi dmon`: a table with spaces between its cells, under headers that start with "#"."""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from gpulens_producers.logs.fields import DMON
from gpulens_producers.logs.header import Header
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.samples import SampleReader
from gpulens_producers.logs.source import Source
from gpulens_producers.logs.table import TableReader, first_header
from gpulens_producers.logs.turns import SampleCounter

# "# gpu    pwr  gtemp", or with -o DT "#Date       Time        gpu    pwr". pmon's has "pid" next.
_HEADER = re.compile(r"(?i)#?\s*(?:date[\s,]+)?(?:time[\s,]+)?gpu[\s,]+(?!pid\b)[a-z]")
_ROW = re.compile(r"[-\d:/.]+(?:\s+[-\d:.]+)+")


def dmon_header(texts: list[str], options: ReadOptions) -> Header | None:
    """The header to read the file with, if these lines are dmon's."""
    is_headed = any(_HEADER.match(text) and (text.startswith("#") or "," not in text) for text in texts)
    is_bare = options.columns and 2 * sum(bool(_ROW.fullmatch(text)) for text in texts) > len(texts)
    if not (is_headed or is_bare):
        return None
    return first_header(_with_commas(pl.Series(texts)).to_list(), options, DMON)


def read_dmon(
    source: Source, header: Header, options: ReadOptions, counter: SampleCounter
) -> Iterator[pl.DataFrame]:
    if not header.columns("ts"):  # -o D alone gives the day, which is no timestamp
        options = replace(options, renames={"date": "", **options.renames})
    pieces = (lines.with_columns(_with_commas(lines["text"])) for lines in source.lines())
    blocks = TableReader(header, source.notes, options, DMON).read(pieces)
    return SampleReader(source, options, counter).read(blocks)


def _with_commas(texts: pl.Series) -> pl.Series:
    return texts.str.strip_chars().str.replace(r"^#\s+", "#").str.replace_all(r"[\s,]+", ",")
