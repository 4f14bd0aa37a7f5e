"""Bytes on disk per value, in Prometheus's blocks and in Parquet, for the same real samples."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from gpulens_core.metrics import METRICS
from gpulens_core.records import Subject

from ..store_size import GROUPS, bytes_of, live_store, samples_of, tidy
from .exporter import PREFIXES, labels_of

# Prometheus keeps milliseconds. Scraping, it puts samples exactly an interval apart, which takes less room.
_TIMES = {"as recorded": "1ms", "whole seconds": "1s"}
_METRICS = [metric.name for metric in METRICS["gpu_samples"]]
_SUBJECT = ("gpu", "gpu_uuid", "gpu_model", "pci_bus_id", "job")


def _openmetrics(samples: pl.DataFrame) -> Iterator[str]:
    ms = pl.col("ts").dt.epoch("ms")
    # promtool cuts a float down to milliseconds. The half keeps it from falling into the one before.
    seconds = pl.format("{}.{}5", ms // 1000, (ms % 1000).cast(pl.String).str.zfill(3))
    for (node, *subject), rows in samples.group_by("node", *_SUBJECT, maintain_order=True):
        labels = labels_of(node, Subject(**dict(zip(_SUBJECT, subject, strict=True))))
        for name in _METRICS:
            series = pl.lit(f"{PREFIXES['gpu_samples']}{name}{{{labels}}}")
            yield from rows.select(pl.format("{} {} {}\n", series, name, seconds)).to_series().drop_nulls()
    yield "# EOF\n"


def _blocks(samples: pl.DataFrame, values: int, folder: Path) -> tuple[int, int]:
    """The bytes of the chunks alone, and of the whole blocks."""
    text, blocks = folder / "samples.txt", folder / "blocks"
    with text.open("w") as file:
        file.writelines(_openmetrics(samples))
    subprocess.run(["promtool", "tsdb", "create-blocks-from", "-q", "openmetrics", text, blocks], check=True)
    stored = sum(json.loads(meta.read_text())["stats"]["numSamples"] for meta in blocks.glob("*/meta.json"))
    assert stored == values, f"The blocks have {stored:,} values of {values:,}."
    sizes = {file: file.stat().st_size for file in blocks.rglob("*") if file.is_file()}
    return sum(size for file, size in sizes.items() if file.parent.name == "chunks"), sum(sizes.values())


def _row(samples: pl.DataFrame, folder: Path) -> list[str]:
    values = sum(samples[name].count() for name in _METRICS)
    store = live_store(samples, folder / "store")
    committed = bytes_of(store)
    tidy(store)
    compacted = bytes_of(store)
    stored = pl.read_parquet(list(store.files("gpu_samples")), glob=False)
    assert sum(stored[name].count() for name in _METRICS) == values, "The store lacks values."
    sizes = (
        *_blocks(samples, values, folder),
        *(compacted["gpu_samples"], sum(compacted.values()), committed["gpu_samples"]),
    )
    return [f"{values:,}", *(f"{size / values:.2f}" for size in sizes)]


def disk_table(recordings: Path) -> list[list[str]]:
    header = ["Recordings", "Times", "Values", "Prometheus chunks", "With index"]
    rows = [[*header, "`gpu_samples`", "With `features`", "`gpu_samples` before compaction"]]
    for name, pattern in GROUPS.items():
        with tempfile.TemporaryDirectory() as scratch:
            samples = samples_of(sorted(recordings.glob(pattern)), Path(scratch))
        for times, unit in _TIMES.items():
            with tempfile.TemporaryDirectory() as scratch:
                timed = samples.with_columns(pl.col("ts").dt.truncate(unit))
                rows.append([name, times, *_row(timed, Path(scratch))])
    return rows
