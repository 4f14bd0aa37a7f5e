"""Time `gpulens analyze` on generated nvidia-smi logs, of one GPU and of many.

    python benchmarks/analyze_speed.py [--rows 5000000] [--gpus 1 8 512] [--interval 1]

The time is the whole command's, start-up included. It exits with 1 if a log is read too slowly or wrongly.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

GOAL_ROWS_PER_S = 200_000
GPUS_PER_NODE = 8
START_MS = 1_767_225_600_000
HEADER = (
    "timestamp, hostname, index, name, utilization.gpu [%], utilization.memory [%], memory.used [MiB], "
    "memory.total [MiB], temperature.gpu, clocks.current.sm [MHz], power.draw [W], power.limit [W], "
    "clocks_event_reasons.active"
)


def write_log(path: Path, rows: int, gpus: int, interval_s: int) -> None:
    """Busy GPUs. The first throttles for heat in the second half of the log."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(f"{HEADER}\n".encode())
        for first in range(0, rows, 250_000):
            row = np.arange(first, min(first + 250_000, rows))
            gpu, second, size = row % gpus, row // gpus * interval_s, len(row)
            is_hot = (gpu == 0) & (row >= rows // 2)
            values = pl.DataFrame(
                {
                    "time": START_MS + second * 1000 + gpu % GPUS_PER_NODE * 2 + random.integers(0, 2, size),
                    "node": gpu // GPUS_PER_NODE,
                    "index": gpu % GPUS_PER_NODE,
                    "busy": random.integers(90, 101, size),
                    "memory_busy": random.integers(30, 60, size),
                    "used": random.integers(60_000, 60_200, size),
                    "temperature": np.where(is_hot, 86, 60) + random.integers(0, 3, size),
                    "clock": np.where(is_hot, 1500, 1950) + 15 * random.integers(0, 3, size),
                    "power": (np.where(is_hot, 520, 640) + 40 * random.random(size)).round(2),
                    "reasons": np.where(is_hot, "20", "00"),
                }
            )
            when = pl.col("time").cast(pl.Datetime("ms")).dt.strftime("%Y/%m/%d %H:%M:%S%.3f")
            form = (
                "{}, node{}, {}, NVIDIA H100 80GB HBM3, {} %, {} %, {} MiB, 81559 MiB, {}, {} MHz, "
                "{} W, 700.00 W, 0x00000000000000{}"
            )
            lines = values.select(pl.format(form, when, *values.columns[1:]))
            lines.write_csv(file, include_header=False, quote_style="never")


def measure(path: Path) -> tuple[dict, float, float, float]:
    """The command's result, its wall and CPU seconds, and its peak memory in MiB."""
    words = [sys.executable, "-m", "gpulens", "analyze", "--json", str(path)]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as notes:
        began = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(words, stdout=output, stderr=notes).pid, 0)
        wall_s = time.perf_counter() - began
        output.seek(0)
        notes.seek(0)
        if status:
            sys.exit(notes.read().decode() or f"gpulens ended with wait status {status}")
        peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return json.load(output), wall_s, usage.ru_utime + usage.ru_stime, peak_mib


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--gpus", type=int, nargs="+", default=[1, 8, 512])
    parser.add_argument("--interval", type=int, default=1, help="seconds between samples")
    arguments = parser.parse_args()
    print(f"{arguments.rows:,} generated rows of 13 columns, on {os.cpu_count()} cores")
    print("| GPUs | File MiB | Wall s | CPU s | Rows/s | Peak MiB | Result |\n|---|---|---|---|---|---|---|")
    failed = False
    for gpus in arguments.gpus:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "gpus.csv")
            # In another process: a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                pool.submit(write_log, path, arguments.rows, gpus, arguments.interval).result()
            file_mib = path.stat().st_size / 2**20
            result, wall_s, cpu_s, peak_mib = measure(path)
        found = (result["rows"], result["rejected"], result["gpus"], [f["kind"] for f in result["findings"]])
        is_right = found == (arguments.rows, 0, gpus, ["thermal_throttling"])
        rate = arguments.rows / wall_s
        verdict = f"wrong: {found}" if not is_right else "ok" if rate >= GOAL_ROWS_PER_S else "too slow"
        failed |= verdict != "ok"
        figures = f"{file_mib:,.0f} | {wall_s:.1f} | {cpu_s:.1f} | {rate:,.0f} | {peak_mib:,.0f}"
        print(f"| {gpus} | {figures} | {verdict} |")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
