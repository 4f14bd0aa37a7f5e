"""Disk per GPU-day before and after compaction, with real recordings' values, and what a tidying costs.

    python benchmarks/store_size.py FOLDER_OF_RECORDINGS [--commits 120 1440]

Each recording is a node. It is thinned to one sample a second, diagnosed, and committed every 30 s as a
worker would. No sample is used twice for the sizes. For the cost, those commits' files are repeated.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import polars as pl

from gpulens_core.metrics import METRICS
from gpulens_core.settings import Settings
from gpulens_core.store.commit import add_tables
from gpulens_core.store.lane import Draft, Lane
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read
from gpulens_pipeline.analyze.run import Request, analyzed
from gpulens_pipeline.offline import Diagnosis

GROUPS = {"H100, 8 to a node": "h100x*.csv", "GTX and RTX, 1 to a node": "[gr]tx[12]0*.csv"}
TABLES = ("gpu_samples", "features")
START_US = 1_767_225_600_000_000
COMMIT_S = 30


def samples_of(recordings: list[Path], scratch: Path) -> pl.DataFrame:
    request = Request([str(path) for path in recordings], job="train", store=str(scratch / "import"))
    with analyzed(request, Settings()):
        rows = read(Store.open(str(scratch / "import")), "gpu_samples").drop("late", "invalid")
    ts = pl.col("ts").dt.epoch("us")
    rows = rows.with_columns((ts - ts.min().over("node") + START_US).cast(rows.schema["ts"]))
    return rows.sort("ts").filter(pl.struct("node", "gpu", ts // 10**6).is_first_distinct())


def live_store(samples: pl.DataFrame, folder: Path) -> Store:
    diagnosis, store = Diagnosis(Settings()), Store.create(str(folder))
    parts = [diagnosis.feed({"gpu_samples": samples}), diagnosis.finish(0)]
    number = (pl.col("ts").dt.epoch("us") - START_US) // (COMMIT_S * 10**6) + 1
    tables = {table: pl.concat([p[table] for p in parts if table in p], how="diagonal") for table in TABLES}
    for commit in range(1, samples.select(number.max()).item() + 1):
        draft = Draft(Lane(store.root, "samples-a-0"), commit)
        add_tables(draft, {table: rows.filter(number == commit) for table, rows in tables.items()})
        draft.commit(START_US)
    return store


def repeated(source: Store, commits: int, folder: Path) -> Store:
    store = Store.create(str(folder))
    for table in TABLES:
        for number, file in zip(range(1, commits + 1), cycle(source.files(table))):
            target = store.root / table / file.parent.name / f"samples-a-0-{number:012}-0.parquet"
            target.parent.mkdir(parents=True, exist_ok=True)
            target.hardlink_to(file)
    return store


def tidy(store: Store) -> tuple[float, float]:
    """CPU seconds and peak MiB of the whole command."""
    # Through a small process, as a child's peak starts from its parent's size.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used[0] + used[1], used[2] / 1024)"
    )
    command = [sys.executable, "-m", "gpulens", "tidy", "--now", "--store", os.fspath(store.root)]
    cpu_s, peak_mib = subprocess.check_output([sys.executable, "-c", measure, *command]).split()
    return float(cpu_s), float(peak_mib)


def bytes_of(store: Store) -> dict[str, int]:
    return {table: sum(file.stat().st_size for file in store.files(table)) for table in TABLES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--commits", type=int, nargs="*", default=[120, 1440])
    arguments = parser.parse_args()
    for index, (name, pattern) in enumerate(GROUPS.items()):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            samples = samples_of(sorted(arguments.recordings.glob(pattern)), scratch)
            store = live_store(samples, scratch / "live")
            for commits in arguments.commits if index == 0 else []:
                cpu_s, peak_mib = tidy(repeated(store, commits, scratch / str(commits)))
                print(f"Tidying {commits} commits of {name}: {cpu_s:.1f} CPU-s, {peak_mib:.0f} MiB")
            before = bytes_of(store)
            tidy(store)
            after, gpu_days = bytes_of(store), samples.height / 86_400
            values = sum(samples[metric.name].count() for metric in METRICS["gpu_samples"])
            gpus = samples.n_unique(["node", "gpu"])
            print(f"{name}: {gpus} GPUs, {samples.height:,} samples of {values / samples.height:.1f} values")
            for table in TABLES:
                sizes = (before[table] / gpu_days / 1e6, after[table] / gpu_days / 1e6)
                print(f"  {table}: {sizes[0]:.2f} MB per GPU-day as committed, {sizes[1]:.2f} compacted")
            print(f"  {after['gpu_samples'] / values:.2f} bytes per value in gpu_samples")


if __name__ == "__main__":
    main()
