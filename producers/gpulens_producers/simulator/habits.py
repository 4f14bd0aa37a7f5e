"""What one healthy job does that another does not. Each habit looks like some fault."""

import math
from enum import IntEnum

import numpy as np

from gpulens_producers.simulator.workloads import Workload


class Evaluation(IntEnum):
    FORWARD = 0  # all GPUs do lighter work
    ON_HOST = 1  # all are idle
    FIRST_RANK = 2  # one works while the others spin at a barrier


# As a structured array, with an entry for each slot. Times are since the job's start-up ended.
HABITS = np.dtype(
    [
        ("startup_s", float),
        ("checkpoint_every_s", float),
        ("checkpoint_s", float),
        ("lone_writer", bool),  # the first rank writes the checkpoint while the others spin
        ("evaluation_every_s", float),
        ("evaluation_at_s", float),  # within that period
        ("evaluation_s", float),
        ("evaluation", int),
        ("lighter_from_s", float),
        ("lighter_share", float),  # of its earlier activity
        ("unsettled_share", float),  # of its memory, which the allocator takes little by little
        ("settling_s", float),
    ]
)


def draw_habits(workload: Workload, rng: np.random.Generator) -> tuple[float, ...]:
    """In the order of HABITS."""
    every_s = workload.checkpoint_every_s
    trains = math.isfinite(every_s)
    lone_writer = rng.random() < 0.4
    return (
        rng.uniform(25, 70),
        every_s,
        rng.uniform(15, 60) if lone_writer else rng.uniform(8, 30),
        lone_writer,
        every_s * int(rng.integers(2, 5)),
        1.5 * every_s,  # between two checkpoints
        rng.uniform(20, 120) if rng.random() < 0.75 else 0,
        int(rng.integers(len(Evaluation))),
        workload.lifetime_s * rng.uniform(0.2, 0.8) if trains and rng.random() < 0.25 else math.inf,
        rng.uniform(0.5, 0.8),
        rng.uniform(0.05, 0.3) if trains and rng.random() < 0.4 else 0,
        rng.uniform(60, 400),
    )
