"""`nvidia-smi --query-gpu=... --format=csv`, and any table like it: a row for each sample."""

from collections.abc import Iterator

import polars as pl

from gpulens_producers.logs.header import Header
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.samples import SampleReader
from gpulens_producers.logs.source import Source
from gpulens_producers.logs.table import TableReader
from gpulens_producers.logs.turns import SampleCounter


def read_smi_csv(
    source: Source, header: Header, options: ReadOptions, counter: SampleCounter
) -> Iterator[pl.DataFrame]:
    blocks = TableReader(header, source.notes, options).read(source.lines())
    return SampleReader(source, options, counter).read(blocks)
