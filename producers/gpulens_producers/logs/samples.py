"""Rows of a table with a column for each metric, as GPU samples."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from gpulens_producers.logs.ahead import ahead
from gpulens_producers.logs.cells import NumberReader
from gpulens_producers.logs.fields import LABEL_NAMES, REASON_PREFIX, Field
from gpulens_producers.logs.gauges import LOST
from gpulens_producers.logs.header import Header
from gpulens_producers.logs.labels import BAD_INDEX, row_subjects
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.source import Source
from gpulens_producers.logs.times import UNREADABLE_TIME, TimeReader, counted_times
from gpulens_producers.logs.turns import SampleCounter, with_indices
from gpulens_producers.logs.units import RatioOrPercent, believed_factor

_GPU_LOST = r"GPU is lost|GPU requires reset"


def time_columns(header: Header) -> list[str]:
    return [*header.columns("date")[:1], *header.columns("ts")[:1]]


def label_columns(header: Header) -> dict[str, list[str]]:
    return {target: columns for target in LABEL_NAMES if (columns := header.columns(target))}


def with_times(rows: pl.DataFrame, header: Header, times: TimeReader, source: Source) -> pl.DataFrame:
    """The rows with `ts`, if the table has times; a row whose time cannot be read is rejected."""
    columns = time_columns(header)
    if not columns:
        return rows
    if rows[columns[-1]].head(100).str.contains(r"\d{4}.*:|^\s*\d{9}").any():
        columns = columns[-1:]  # it has the date too
    rows = rows.with_columns(when=pl.concat_str(pl.col(columns).str.strip_chars(), separator=" "))
    unit_s = header.known[columns[-1]].stated_factor or 1
    rows = rows.with_columns(ts=times.read(rows["when"], rows["line"], unit_s))
    return source.notes.without(rows, rows["ts"].is_null(), UNREADABLE_TIME, "when")


def with_reason_mask(samples: pl.DataFrame) -> pl.DataFrame:
    """Columns of single reasons become the driver's mask, and a mask of the bits that were reported."""
    flags = [name for name in samples.columns if name.startswith(REASON_PREFIX)]
    if not flags:
        return samples
    bits = {name: float(name.removeprefix(REASON_PREFIX)) for name in flags}
    known = pl.sum_horizontal(pl.col(name).is_not_null() * bit for name, bit in bits.items())
    active = pl.sum_horizontal((pl.col(name) > 0) * bit for name, bit in bits.items())
    whole, supported = (
        pl.col(name) if name in samples else pl.lit(None, pl.Float64)
        for name in ("clock_reasons", "clock_reasons_known")
    )
    from_flags = whole.is_null() & (known > 0)
    return samples.with_columns(
        clock_reasons=pl.when(from_flags).then(active).otherwise(whole),
        clock_reasons_known=pl.when(from_flags).then(known).otherwise(supported),
    ).drop(flags)


class SampleReader:
    """Turns the rows of one file into samples."""

    def __init__(self, source: Source, options: ReadOptions, counter: SampleCounter) -> None:
        self._source = source
        self._options = options
        self._counter = counter
        self._numbers = NumberReader(source.name, options.decimal_mark)
        self._times: dict[Header, TimeReader] = defaultdict(lambda: TimeReader(source, options))
        self._scales: dict[str, RatioOrPercent] = defaultdict(RatioOrPercent)

    def read(self, blocks: Iterator[tuple[Header, pl.DataFrame]]) -> Iterator[pl.DataFrame]:
        pieces = (self._samples(header, rows) for header, rows in ahead(blocks))
        for samples in with_indices((p for p in pieces if p.height), self._source.notes, self._options.gpus):
            if "ts" not in samples:
                times = counted_times(self._counter.count(samples), self._source, self._options)
                samples = samples.with_columns(ts=times)
            yield samples.drop("ordinal")

    def _samples(self, header: Header, rows: pl.DataFrame) -> pl.DataFrame:
        notes, readings, labels = self._source.notes, header.readings, label_columns(header)
        used = [*readings, *time_columns(header), *(name for names in labels.values() for name in names)]
        notes.ignored |= header.unused(used)
        rows = with_times(rows, header, self._times[header], self._source)
        self._numbers.learn(rows, list(readings), header.separator)
        for column, field in readings.items():
            rows = self._with_values(rows, column, field, header)
        # A line of dashes or of words in brackets is no sample, unless it has a time or names a GPU.
        if not (time_columns(header) or labels):
            rows = rows.filter(pl.col("counted") | pl.any_horizontal(pl.col("^value_.*$").is_not_null()))
        subjects = row_subjects(rows, labels, self._source.node)
        rows = rows.hstack(subjects)
        rows = notes.without(rows, rows["bad_index"], BAD_INDEX)
        sources = defaultdict(list)
        for column, field in readings.items():
            sources[field.target].append(f"value_{column}")
        lost = rows["text"].str.contains(_GPU_LOST)
        samples = rows.select(
            pl.col("^ts$"),
            "ordinal",
            *subjects.drop("bad_index").columns,
            *(pl.coalesce(columns).alias(target) for target, columns in sources.items()),
            *([lost.cast(pl.Float64).alias(LOST)] if lost.any() else []),
        )
        return with_reason_mask(samples)

    def _with_values(self, rows: pl.DataFrame, column: str, field: Field, header: Header) -> pl.DataFrame:
        factor = believed_factor(field, rows[column], self._source.notes)
        values, unreadable = self._numbers.read(rows[column], rows["line"], factor, field.units)
        if field.may_be_ratio:
            self._scales[field.name].see(field, values, rows["line"], self._source.name)
            values *= self._scales[field.name].factor(list(header.names))
        rows = rows.with_columns(values.alias(f"value_{column}"))
        return self._source.notes.without(rows, unreadable, f"a {field.name} that is not a number", column)
