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

from gpulens_planner.replay.comparison import POLICIES, compare
from gpulens_planner.workload.reading import read_workload

GOAL_S = 5
PUBLISHED_SLOWDOWN = 92.58
RUNS = 3


def timed(trace: str) -> tuple[dict, float]:
    words = [sys.executable, "-m", "gpulens", "plan", "replay", trace, "--policy", "easy", "--json"]
    began = time.perf_counter()
    output = subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output), time.perf_counter() - began


def print_policies(trace: str) -> None:
    """`profile` was tuned on the first third, so the rest is also replayed alone."""
    whole = read_workload(trace)
    rest = replace(whole, jobs=whole.jobs[whole.jobs.height // 3 :])
    print(
        "| Policy | Slowdown | On the last two thirds | Mean wait, h | 95% | 99% | Longest | Fairness | CPU s |"
    )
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
        f"{RUNS} runs ({(usage.ru_utime + usage.ru_stime) / RUNS:.1f} CPU-s each), on {os.cpu_count()} cores: "
        f"{verdict}\n",
        flush=True,
    )
    print_policies(trace)
    return int(verdict != "ok")


if __name__ == "__main__":
    sys.exit(main())
