"""Time `gpulens plan replay` on KTH-SP2 under EASY, then compare every policy on it.

    python benchmarks/plan_replay.py KTH-SP2.swf

The time is the whole command's, start-up included. It exits with 1 if that is too slow or wrong.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import replace
from statistics import median
from unittest.mock import patch

import numpy as np
import polars as pl

from gpulens_planner.replay import learning, profile
from gpulens_planner.replay.comparison import POLICIES, compare
from gpulens_planner.workload.model import Workload
from gpulens_planner.workload.reading import read_workload

GOAL_S = 5
PUBLISHED_SLOWDOWN = 92.58
RUNS = 3
SHAKES, SHAKE_S = 10, 60


def timed(trace: str) -> tuple[dict, float]:
    words = [sys.executable, "-m", "gpulens", "plan", "replay", trace, "--policy", "easy", "--json"]
    began = time.perf_counter()
    output = subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output), time.perf_counter() - began


def print_policies(whole: Workload) -> None:
    """`profile` was tuned on the first third, so the rest is also replayed alone."""
    rest = replace(whole, jobs=whole.jobs[whole.jobs.height // 3 :])
    print("| Policy | Slowdown | Last two thirds | Mean wait, h | 95% | 99% | Longest | Fairness | CPU s |")
    print("|---" * 9 + "|")
    for policy in POLICIES:
        began = time.process_time()
        [found] = compare(whole, [policy]).results
        cpu_s = time.process_time() - began
        [held_out] = compare(rest, [policy]).results
        waits_s = found.mean_wait_s, found.p95_wait_s, found.p99_wait_s, found.max_wait_s
        cells = [policy, *(f"{each.mean_bounded_slowdown:,.1f}" for each in (found, held_out))]
        cells += [*(f"{wait_s / 3600:.2f}" for wait_s in waits_s), f"{found.fairness:.2f}", f"{cpu_s:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def print_sensitivity(workload: Workload) -> None:
    """How much of `profile`'s result is owed to the tuning: one constant is changed at a time."""
    print("\n| `profile` with | Slowdown | 99% wait, h | Longest wait, h | Longest flow, s |")
    print("|---" * 5 + "|")
    variants = [(profile, "PATIENCE_S", hours * 3600) for hours in (2, 4, 8, 16, 24)]
    variants += [(learning, "_RUNS_KEPT", runs) for runs in (1, 2, 10)]
    for module, name, value in variants:
        with patch.object(module, name, value):
            [found] = compare(workload, ["profile"]).results
        print(
            f"| {name} = {value} | {found.mean_bounded_slowdown:.1f} | {found.p99_wait_s / 3600:.1f} "
            f"| {found.max_wait_s / 3600:.1f} | {found.max_flow_s:,.0f} |",
            flush=True,
        )


def print_shaken(workload: Workload) -> None:
    """A few short jobs with long waits can decide a mean slowdown. Moving the arrivals shows the luck."""
    jobs, policies, slowdowns = workload.jobs, ("easy", "sjbf", "fair-share", "profile"), []
    for seed in range(SHAKES):
        later_s = np.random.default_rng(seed).integers(SHAKE_S, size=jobs.height, endpoint=True)
        shaken = jobs.with_columns(pl.col("submit_s") + later_s).sort("submit_s", maintain_order=True)
        found = compare(replace(workload, jobs=shaken), policies).results
        slowdowns.append([each.mean_bounded_slowdown for each in found])
    print(f"\nSlowdown with each arrival up to {SHAKE_S} s later, over {SHAKES} seeds:")
    for policy, each in zip(policies, np.transpose(slowdowns), strict=True):
        print(f"{policy}: mean {each.mean():.1f}, from {each.min():.1f} to {each.max():.1f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", help="KTH-SP2 from the Parallel Workloads Archive")
    trace = parser.parse_args().trace
    results, walls_s = zip(*(timed(trace) for _ in range(RUNS)), strict=True)
    usage, slowdown = resource.getrusage(resource.RUSAGE_CHILDREN), results[0]["mean_bounded_slowdown"]
    is_right = abs(slowdown / PUBLISHED_SLOWDOWN - 1) <= 0.01
    verdict = "wrong" if not is_right else "ok" if median(walls_s) <= GOAL_S else "too slow"
    print(
        f"EASY, {results[0]['jobs']:,} jobs, slowdown {slowdown:.2f}: {median(walls_s):.1f} s, the median of "
        f"{RUNS} runs ({(usage.ru_utime + usage.ru_stime) / RUNS:.1f} CPU-s each), "
        f"on {os.cpu_count()} cores: {verdict}\n",
        flush=True,
    )
    workload = read_workload(trace)
    print_policies(workload)
    print_sensitivity(workload)
    print_shaken(workload)
    return int(verdict != "ok")


if __name__ == "__main__":
    sys.exit(main())
