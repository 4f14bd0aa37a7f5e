"""Small logs, and ways to read and analyze them."""

import math
import subprocess
import sys
import tempfile
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from gpulens_core.settings import Settings
from gpulens_pipeline.analyze.run import Analysis, Request, analyzed
from gpulens_producers.logs.notes import Notes
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.read import read_logs
from gpulens_producers.logs.source import Source

START = datetime(2026, 3, 14, 9, 30, tzinfo=UTC)
MIB = 2**20
HEADER = (
    "timestamp, index, name, utilization.gpu [%], memory.used [MiB], temperature.gpu, "
    "clocks.current.sm [MHz], clocks_event_reasons.sw_thermal_slowdown, power.draw [W]"
)
XID_79 = "NVRM: Xid (PCI:0000:3b:00): 79, pid=812, name=python, GPU has fallen off the bus."


class Read(NamedTuple):
    samples: pl.DataFrame
    events: pl.DataFrame
    notes: Notes

    @property
    def rejected(self) -> int:
        return sum(lines.count for lines in self.notes.rejected.values())

    def __call__(self, column: str) -> list[Any]:
        return self.samples[column].to_list() if column in self.samples else [None] * self.samples.height


def read(*contents: str | bytes, **options: Any) -> Read:
    """What the readers make of files with these contents. The notes are the last file's."""
    with tempfile.TemporaryDirectory() as folder:
        sources = [Source(f"log{n}", Path(folder, f"log{n}"), f"node{n}") for n in range(len(contents))]
        for source, content in zip(sources, contents, strict=True):
            source.path.write_bytes(content.encode() if isinstance(content, str) else content)
        tables = defaultdict(list)
        for table, frame in read_logs(sources, ReadOptions(**options), Path(folder)):
            tables[table].append(frame)
    samples, events = (
        pl.concat(tables[name] or [pl.DataFrame()], how="diagonal") for name in ("gpu_samples", "events")
    )
    return Read(samples, events, sources[-1].notes)


def analyze(*files: Path, **request: Any) -> Analysis:
    with analyzed(Request([str(file) for file in files], **request), Settings()) as analysis:
        return analysis


def command(*arguments: object, **run: Any) -> subprocess.CompletedProcess[str]:
    words = [sys.executable, "-m", "gpulens", "analyze", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **run)


def stamp(seconds: float) -> str:
    return f"{START + timedelta(seconds=seconds):%Y/%m/%d %H:%M:%S.%f}"[:-3]


def smi_rows(seconds: int, gpus: int = 2, hot_from_s: float = math.inf) -> list[str]:
    """Rows for HEADER, of busy GPUs. The last GPU throttles for heat from `hot_from_s` on."""
    rows = []
    for second in range(seconds):
        for gpu in range(gpus):
            is_hot = gpu == gpus - 1 and second >= hot_from_s
            heat = "88, 1200 MHz, Active" if is_hot else f"{55 + 5 * gpu + second % 2}, 1755 MHz, Not Active"
            rows.append(
                f"{stamp(second + gpu / 500)}, {gpu}, NVIDIA L40S, {99 - second % 3} %, "
                f"{20_480 + 1024 * gpu} MiB, {heat}, {280.25 + second % 7:.2f} W"
            )
    return rows


def text(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)
