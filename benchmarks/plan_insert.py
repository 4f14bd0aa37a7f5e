"""How long it takes to add a job to a full plan, and to plan again.

python benchmarks/plan_insert.py [--waiting 5000]
python benchmarks/plan_insert.py --trace FILE     # instead: how promised starts compare with a replay's

It exits with 1 if adding a job is too slow, or a promise is broken.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable

import numpy as np

from gpulens_planner.plan.model import THOUSANDTHS, Limit, Request, Reservation
from gpulens_planner.plan.plan import Plan
from gpulens_planner.replay.comparison import POLICIES, compare
from gpulens_planner.replay.planning import Planning
from gpulens_planner.replay.policy import Job
from gpulens_planner.workload.reading import read_workload

GOAL_MS = 10
GIB, HOUR, DAY = 2**30, 3600, 86_400
# Name, nodes, cores, GiB and GPUs: 196 nodes with 10,000 cores.
KINDS = [
    ("old", 83, 32, 128, 0),
    ("cpu", 50, 64, 256, 0),
    ("fat", 4, 128, 2048, 0),
    ("v100", 23, 48, 384, 4),
    ("a100", 29, 64, 512, 4),
    ("h100", 7, 96, 1024, 8),
]
NODES = {
    f"{kind}{number:02}": {"cpus": cpus * THOUSANDTHS, "memory_bytes": gib * GIB, "gpus": gpus * THOUSANDTHS}
    for kind, count, cpus, gib, gpus in KINDS
    for number in range(count)
}
MODELS = {
    kind: frozenset(node for node in NODES if node.startswith(kind)) for kind in ("v100", "a100", "h100")
}
GROUPS = [frozenset({f"group{number}"}) for number in range(20)]


def make_plan() -> Plan[int]:
    days = tuple((day * DAY + 8 * HOUR, day * DAY + 18 * HOUR) for day in range(365))
    reservations = [
        Reservation("maintenance", ((10 * DAY, 10.5 * DAY),)),
        Reservation("course", days[::7], frozenset(sorted(MODELS["v100"])[:4]), GROUPS[0]),
    ]
    limits = [
        Limit("solver", {"solver": 10}, kind="licence"),
        *(Limit("always", {"cpus": 3000 * THOUSANDTHS}, owners=group) for group in GROUPS),
        *(Limit("by day", {"gpus": 64 * THOUSANDTHS}, days, group) for group in GROUPS[:5]),
    ]
    return Plan(NODES, reservations, limits)


def make_request(rng: random.Random) -> Request:
    """No two are alike. A third want GPUs, and a fifth several nodes."""
    gpus = rng.choice([1, 1, 2, 4]) if rng.random() < 1 / 3 else 0
    nodes = rng.choice([2, 2, 4, 4] if gpus else [2, 2, 4, 4, 8, 16, 32]) if rng.random() < 0.2 else 1
    cpus = gpus * rng.choice([4, 8, 12]) or rng.choice([1, 2, 4, 8, 16, 32] if nodes == 1 else [16, 32])
    return Request(
        {
            "cpus": cpus * THOUSANDTHS,
            "memory_bytes": int(cpus * rng.uniform(1, 6) * GIB),
            "gpus": gpus * THOUSANDTHS,
        },
        duration_s=round(600 * 288 ** rng.random()),  # ten minutes to two days
        node_count=nodes,
        among=rng.choice([None, *MODELS.values()]) if gpus else None,
        shared={"solver": 1} if rng.random() < 0.03 else {},
        owners=rng.choice(GROUPS),
    )


def timed(action: Callable[..., object], *arguments: object) -> float:
    began = time.process_time()
    action(*arguments)
    return time.process_time() - began


def speed(waiting: int) -> bool:
    rng, plan, running, key, built_s = random.Random(1), make_plan(), [], 0, 0.0
    while len(plan.slots()) < waiting:
        built_s += timed(plan.add, key := key + 1, make_request(rng))
        running += plan.start_due()
    cores = sum(has["cpus"] for has in NODES.values()) // THOUSANDTHS
    days = max(slot.end_s for slot in plan.slots().values()) / DAY
    print(
        f"{len(NODES)} nodes, {cores:,} cores; {len(running)} jobs run, {waiting:,} wait, for {days:.0f} days"
    )
    print(f"Planning them all: {built_s:.1f} CPU-s")

    adds_ms = [1000 * timed(plan.add, key + 1 + more, make_request(rng)) for more in range(500)]
    median, p95, p99, longest = np.percentile(adds_ms, [50, 95, 99, 100])
    print(f"Adding 500 more, CPU-ms: median {median:.2f}, p95 {p95:.1f}, p99 {p99:.1f}, most {longest:.1f}")
    print(f"The goal is a median of {GOAL_MS} ms: {'ok' if median <= GOAL_MS else 'too slow'}")

    ends = {job: slot.end_s for job, slot in plan.running().items()}
    for event, happen in {
        "the longest job ends early": lambda: plan.remove(max(ends, key=ends.get)),
        "a node goes out": lambda: plan.set_out("a10000", True),
        "it returns": lambda: plan.set_out("a10000", False),
    }.items():
        before = dict(plan.slots())
        happen()
        took_s = timed(plan.slots)
        moved = sum(slot != before.get(job) for job, slot in plan.slots().items())
        print(f"Planning again when {event}: {took_s:.1f} CPU-s, {moved:,} jobs moved")
    return bool(median <= GOAL_MS)


def promises(trace: str) -> bool:
    promised, waits = {}, []

    class Recording(Planning):
        def _add(self, job: Job) -> None:
            super()._add(job)
            promised[job] = self._plan.slots()[job].start_s - job.submit_s

        def finished(self, job: Job, now_s: float, run_s: float, used: int) -> None:
            super().finished(job, now_s, run_s, used)
            waits.append((promised[job], round(now_s - run_s - job.submit_s, 3)))

    POLICIES["recording"] = Recording
    print(f"Replay: {timed(compare, read_workload(trace), ['recording']):.1f} CPU-s")
    told, waited = np.array([pair for pair in waits if pair[0] > 0]).T
    late = sum(wait_s > promise_s for promise_s, wait_s in waits)
    print(f"Of {len(waits):,} jobs, {late} started later than promised, and {len(told):,} were told to wait.")
    print(f"Those waited a median {np.median(waited / told):.0%} of what they were told.")
    return not late


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--waiting", type=int, default=5000)
    parser.add_argument("--trace")
    arguments = parser.parse_args()
    return int(not (promises(arguments.trace) if arguments.trace else speed(arguments.waiting)))


if __name__ == "__main__":
    sys.exit(main())
