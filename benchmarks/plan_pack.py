"""The packing policies on the openb trace, over ten seeds: `python benchmarks/plan_pack.py NODES PODS`."""

import subprocess
import sys
import time
from statistics import mean, stdev

from gpulens_planner.pack.policies import POLICIES
from gpulens_planner.pack.reading import read_inventory
from gpulens_planner.pack.trial import compare

SEEDS = range(10)
DEMAND = 1.3
MOST_S = 30
# Weng et al., USENIX ATC 2023: the percentage of GPUs allocated, and how near ours must come.
PUBLISHED = {"random": (87.47, 1), "best-fit": (93.08, 0.5), "fgd": (95.39, 0.3)}


def command_s(nodes: str, pods: str, policy: str) -> float:
    """One whole run as a user starts it, with its imports and its reading."""
    flags = ["--nodes", nodes, "--pods", pods, "--policy", policy, "--json"]
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gpulens", "plan", "pack", *flags], check=True, capture_output=True)
    return time.perf_counter() - began


def main(nodes: str, pods: str) -> bool:
    inventory, all_met = read_inventory(nodes, pods), True
    print("| Policy | Allocated, % | Published | Fragmentation, % | Multi-GPU pods | Split | One run, s |")
    print("|---|---|---|---|---|---|---|")
    for policy in POLICIES:
        runs = [compare(inventory.machines, inventory.needs, [policy], DEMAND, seed)[0] for seed in SEEDS]
        allocated, took_s = [run.allocated_pct for run in runs], command_s(nodes, pods, policy)
        published, tolerance = PUBLISHED.get(policy, (None, 0))
        met = took_s <= MOST_S and (published is None or abs(mean(allocated) - published) <= tolerance)
        all_met &= met
        print(
            f"| `{policy}` | {mean(allocated):.2f} ± {stdev(allocated):.2f} | {published or ''} "
            f"| {mean(run.fragmentation_pct for run in runs):.2f} "
            f"| {mean(run.multi_gpu_pods for run in runs):.1f} | {mean(run.split_pods for run in runs):.1f} "
            f"| {took_s:.1f} |{'' if met else ' MISSED'}",
            flush=True,
        )
    return all_met


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
