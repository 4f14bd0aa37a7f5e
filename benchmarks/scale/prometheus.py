"""gpulens beside a real Prometheus: values per CPU-second, memory, and bytes on disk.

    .venv/bin/python -m benchmarks.scale.prometheus [--gpus 100000] [--seconds 120] [--recordings FOLDER]

The target is 5 times the best of Prometheus's trials, with our broker's CPU counted. The aim is 20 times.
It needs Java, `prometheus` and `promtool`, and a machine with nothing else to do.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from ..detection.rules import PUBLISHED
from .disk import disk_table
from .promql import rule_group
from .scraping import Scraped, Trial, run_trial
from .worker import measure

TARGETS = {"target": 5, "aim": 20}
# Few series fit the CPU's cache, and frequent large scrapes spread the cost of rules and requests. The last
# trial is what a site would run.
TRIALS = (Trial(64, 0.1, 8, tuned=True), Trial(512, 0.25, 8, tuned=True), Trial(2048, 1, 1, tuned=False))
_HEADER = ["", "GPUs", "Every", "Values", "CPU s", "Values per CPU s", "MiB", "KiB per GPU", "KiB per series"]


def _row(
    name: str, gpus: int, every_s: float, values: float, cpu_s: float, size: int, series: float
) -> list[str]:
    return [
        *(name, f"{gpus:,}", f"{every_s:g} s", f"{values:,.0f}", f"{cpu_s:.1f}", f"{values / cpu_s:,.0f}"),
        *(f"{size / 2**20:,.0f}", f"{size / 1024 / gpus:,.0f}", f"{size / 1024 / series:.2f}"),
    ]


def _print_table(rows: list[list[str]]) -> None:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    print("", header, "|---" * len(rows[0]) + "|", *body, "", sep="\n", flush=True)


def _scrape(trial: Trial) -> Scraped:
    with tempfile.TemporaryDirectory() as scratch:
        scraped = run_trial(Path(scratch), trial, rule_group(PUBLISHED.values()))
    checks = "; ".join(scraped.faults) or "every scrape and rule succeeded, and every value was stored"
    print(f"{trial}: {checks}. The rules took {scraped.rules_s:.2f} s.", flush=True)
    return scraped


def compare(gpus: int, seconds: float, trials: list[Trial]) -> None:
    theirs = [_scrape(trial) for trial in trials]
    with tempfile.TemporaryDirectory() as scratch:
        filled, receiving_s, drained = measure(Path(scratch), gpus, seconds)
    cpu_s = drained.worker_cpu_s + drained.broker_cpu_s + receiving_s
    ours, series = (gpus, 1, filled.values), filled.values / filled.seconds
    rows = [
        _HEADER,
        _row("gpulens and Kafka", *ours, cpu_s, drained.worker_peak_bytes + drained.broker_bytes, series),
        _row("the worker alone", *ours, drained.worker_cpu_s, drained.worker_peak_bytes, series),
    ]
    for trial, values, their_cpu_s, _, their_series, size, _ in theirs:
        name = f"Prometheus{', tuned' * trial.tuned}, {trial.nodes_per_target} node(s) to a target"
        rows.append(_row(name, trial.gpus, trial.interval_s, values, their_cpu_s, size, their_series))
    _print_table(rows)
    print(f"The worker took {drained.wall_s:.0f} s for {filled.seconds:.0f} s of samples.")
    # A trial that failed a check still counts, as leaving it out could only help gpulens.
    ratio = filled.values / cpu_s / max(each.values_per_cpu_s for each in theirs)
    print(f"gpulens and Kafka take {ratio:.1f} times the values per CPU-second of Prometheus's best trial.")
    for name, times in TARGETS.items():
        print(f"The {name} of {times} times is {'met' if ratio >= times else 'missed'}.")
    if any(each.faults for each in theirs):
        print("But a trial failed a check, so Prometheus may be able to do better. Run it again.")
    print(f"Load average: {os.getloadavg()[0]:.1f}")


def trial(text: str) -> Trial:
    gpus, interval_s, nodes = text.split(",")
    parsed = Trial(int(gpus), float(interval_s), int(nodes), tuned=True)
    if min(parsed[:3]) <= 0:
        raise ValueError(text)
    return parsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpus", type=int, default=100_000, help="for gpulens")
    parser.add_argument("--seconds", type=float, default=120, help="of samples in the topic")
    parser.add_argument(
        "--trials", type=trial, nargs="+", default=TRIALS, metavar="GPUS,INTERVAL_S,NODES_PER_TARGET"
    )
    parser.add_argument("--recordings", type=Path, metavar="FOLDER", help="also compare bytes on disk")
    parser.add_argument("--disk-only", action="store_true", help="with --recordings")
    options = parser.parse_args()
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        parser.error("Install Prometheus: apt-get install prometheus")
    if options.recordings or options.disk_only:
        if not (options.recordings and options.recordings.is_dir()):
            parser.error("--recordings must name the folder of real recordings.")
        _print_table(disk_table(options.recordings))
    if not options.disk_only:
        compare(options.gpus, options.seconds, options.trials)


if __name__ == "__main__":
    main()
