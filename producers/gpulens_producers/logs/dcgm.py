"""DCGM's data comes a value at a time, often a file for each metric. This gathers it into samples."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_producers.logs.fields import LABEL_NAMES, Field, resolve
from gpulens_producers.logs.labels import BAD_INDEX, GPU_KEY, subjects
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.samples import with_reason_mask
from gpulens_producers.logs.source import Source
from gpulens_producers.logs.spill import Spill
from gpulens_producers.logs.times import counted_times
from gpulens_producers.logs.units import RatioOrPercent

_SLICE_VALUES = 2_000_000
# One reading of a GPU may be stamped over several seconds, a metric at a time.
_READING_SPREAD = "10s"
_OWNER = ("job", "namespace", "user")

Labels = Mapping[str, str]


class Readings:
    """Takes the values of every file, then gives them back as samples."""

    def __init__(self, options: ReadOptions, scratch: Path) -> None:
        self._options = options
        self._spill = Spill(scratch / "readings")
        self._fields: list[Field] = []
        self._counts: dict[int, int] = defaultdict(int)
        self._scales: dict[int, RatioOrPercent] = defaultdict(RatioOrPercent)
        self._series: dict[tuple[str, str], int] = {}  # by the file's node and the labels' text
        self._subjects = pl.DataFrame()  # a row for each series
        self._devices: dict[tuple[object, ...], int] = {}
        self._open_scrape = pl.DataFrame()
        self._scrapes_before = 0

    def add(self, source: Source, rows: pl.DataFrame, labels_of: Callable[[str], Labels]) -> int:
        """Take rows of `name`, `labels` (any text for `labels_of`), `value` and perhaps `ts`; count them."""
        rows = self._with_fields(source, rows)
        if rows.is_empty():
            return 0
        rows = self._with_series(source, rows, labels_of)
        rows = source.notes.without(rows, rows["bad_index"], BAD_INDEX, "labels")
        rows = source.notes.without(rows, rows["device"].is_null(), "no gpu or UUID label", "labels")
        if "ts" not in rows and rows.height:
            rows = rows.with_columns(ts=counted_times(self._scrape_numbers(rows), source, self._options))
        for (number,), part in rows.partition_by("field", as_dict=True).items():
            self._counts[number] += part.height
            if (field := self._fields[number]).may_be_ratio:
                self._scales[number].see(field, part["value"], part["line"], source.name)
        if rows.height:
            self._spill.add("values", rows.select("ts", "series", "device", "field", "value"))
        return rows.height

    def _with_fields(self, source: Source, rows: pl.DataFrame) -> pl.DataFrame:
        numbers = {}
        for name in rows["name"].drop_nulls().unique(maintain_order=True):
            field = resolve(name, self._options.renames)
            if field and field.is_reading:
                if field not in self._fields:
                    self._fields.append(field)
                numbers[name] = self._fields.index(field)
            else:
                source.notes.ignored.add(name)
        number = pl.col("name").replace_strict(numbers, default=None, return_dtype=pl.Int16)
        return rows.with_columns(field=number).drop_nulls("field")

    def _with_series(
        self, source: Source, rows: pl.DataFrame, labels_of: Callable[[str], Labels]
    ) -> pl.DataFrame:
        texts = rows["labels"].unique(maintain_order=True).to_list()
        if new := [text for text in texts if (source.node, text) not in self._series]:
            self._series |= {
                (source.node, text): number for number, text in enumerate(new, len(self._series))
            }
            found = self._new_subjects([labels_of(text) for text in new], source.node)
            self._subjects = pl.concat([self._subjects, found]) if self._subjects.height else found
        numbers = [self._series[source.node, text] for text in texts]
        series = rows["labels"].replace_strict(texts, numbers, return_dtype=pl.UInt32).alias("series")
        return rows.hstack([series, *self._subjects.select("device", "bad_index")[series]])

    def _new_subjects(self, label_sets: list[Labels], node: str) -> pl.DataFrame:
        names = {name for labels in label_sets for name in labels}
        fields = {name: field for name in sorted(names) if (field := resolve(name, self._options.renames))}
        columns = defaultdict(list)
        cells = [pl.Series("row", range(len(label_sets)))]
        for name, field in sorted(fields.items(), key=lambda pair: pair[1].rank):
            if field.target in LABEL_NAMES:
                columns[field.target].append(f"label_{name}")
                cells.append(
                    pl.Series(f"label_{name}", [labels.get(name) for labels in label_sets], pl.String)
                )
        found = subjects(pl.DataFrame(cells), columns, node)
        devices = [
            None
            if gpu is None and uuid is None
            else self._devices.setdefault((node, gpu, uuid), len(self._devices))
            for node, gpu, uuid in found.select(GPU_KEY).iter_rows()
        ]
        return found.with_columns(device=pl.Series(devices, dtype=pl.UInt32))

    def _scrape_numbers(self, rows: pl.DataFrame) -> pl.Series:
        """A new scrape starts where a GPU's metric comes again, other than straight away for another job."""
        carried = self._open_scrape.height
        rows = rows.select("series", "device", "field")
        rows = pl.concat([self._open_scrape, rows]) if carried else rows
        row = pl.int_range(pl.len())
        previous = pl.col("row").shift().over("device", "field")
        other_job = (previous == pl.col("row") - 1) & (pl.col("series") != pl.col("series").shift())
        latest = pl.when(~other_job).then(previous).fill_null(-1).cum_max()
        repeats = rows.with_columns(row=row).select(latest).to_series().to_numpy()
        starts = [0]
        while (start := int(np.searchsorted(repeats, starts[-1]))) < rows.height:
            starts.append(start)
        numbers = np.searchsorted(starts, np.arange(carried, rows.height), "right") - 1 + self._scrapes_before
        self._open_scrape = rows.slice(starts[-1])
        self._scrapes_before += len(starts) - 1
        return pl.Series(numbers)

    def samples(self) -> Iterator[pl.DataFrame]:
        names = [field.name for field in self._fields]
        factors = {number: field.stated_factor or field.factor for number, field in enumerate(self._fields)}
        factors |= {number: scale.factor(names) for number, scale in self._scales.items()}
        sources = defaultdict(list)
        for number in sorted(factors, key=lambda number: self._fields[number].rank):
            value = pl.col("value").filter(pl.col("field") == number).max() * factors[number]
            sources[self._fields[number].target].append(value)
        for tables in self._spill.slices(_SLICE_VALUES):
            values = tables["values"]
            if "value" not in values:
                values = values.with_columns(value=pl.lit(None, pl.Float64))
            values = _aligned(values, max(self._counts, key=lambda number: self._counts[number]))
            # A shared GPU's series repeat for each job: they are one sample, never a sum.
            samples = values.group_by("ts", "device", maintain_order=True).agg(
                pl.coalesce(options).alias(target) for target, options in sources.items()
            )
            samples = samples.join(self._labels(values), on=("ts", "device"), maintain_order="left")
            if "utilization_pct" in samples:  # DCGM gives 0 for a MIG slice, however busy
                samples = samples.with_columns(
                    pl.when(pl.col("parent_uuid").is_null()).then("utilization_pct")
                )
            yield with_reason_mask(samples.drop("device"))

    def _labels(self, values: pl.DataFrame) -> pl.DataFrame:
        """Each sample's labels. Of several jobs the first by name is its owner."""
        groups = values.group_by("ts", "device").agg(members=pl.col("series").unique().sort())
        distinct = groups.select("members").unique().with_row_index("group")
        jobs = pl.col("job").drop_nulls().unique(maintain_order=True)
        labels = (
            distinct.with_columns(series="members")
            .explode("series")
            .join(self._subjects.drop("device", "bad_index").with_row_index("series"), on="series")
            .sort("job", "series", nulls_last=True)
            .group_by("group")
            .agg(
                pl.exclude("series", "members", *_OWNER).drop_nulls().first(),
                pl.col("members", *_OWNER).first(),
                other_jobs=jobs.slice(1).str.join(",").str.head(MAX_LABEL_CHARS),
                tenant_count=jobs.len().cast(pl.Float64),
            )
            .with_columns(pl.col("other_jobs").replace("", None), pl.col("tenant_count").replace(0, None))
        )
        return groups.join(labels, on="members").drop("members", "group")


def _aligned(values: pl.DataFrame, anchor_field: int) -> pl.DataFrame:
    """Move each value to the time of the nearest value of the most frequent field on its GPU."""
    anchors = values.filter(field=anchor_field).select("device", "ts", anchor="ts")
    if values["ts"].n_unique() == anchors["ts"].n_unique():
        return values
    values = values.join_asof(
        anchors, on="ts", by="device", strategy="nearest", tolerance=_READING_SPREAD, check_sortedness=False
    )
    distance = (pl.col("ts") - pl.col("anchor")).abs()
    is_nearest = distance == distance.min().over("device", "field", "anchor")
    return values.with_columns(ts=pl.when(is_nearest).then("anchor").otherwise("ts")).drop("anchor")
