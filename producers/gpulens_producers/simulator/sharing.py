"""How a cluster is shared out for the jobs of a trace. A slot keeps its size for the whole simulation."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate

from gpulens_producers.simulator.scenario import GPUS_PER_NODE, Submission
from gpulens_producers.simulator.workloads import Shares


def layouts_for(submissions: Sequence[Submission], gpus: int) -> list[Shares]:
    """Blocks of nodes, with as many slots of each size as are wanted at once, or else a fair part."""
    wanted, slots = _most_at_once(submissions), Counter[int]()
    blocks: list[list[int]] = []
    room: list[int] = []  # in each block
    while wanted:
        # Each size gets its first slot before any gets its second, and the largest goes first.
        size = min(wanted, key=lambda size: (slots[size] / wanted[size], -size))
        block = next((at for at, free in enumerate(room) if free >= size), len(room))
        if block == len(room) and size <= gpus:
            blocks.append([])
            room.append(min(math.ceil(size / GPUS_PER_NODE) * GPUS_PER_NODE, gpus))
            gpus -= room[-1]
        if block < len(room):
            blocks[block].append(size)
            room[block] -= size
            slots[size] += 1
        if block == len(room) or slots[size] == wanted[size]:
            del wanted[size]
    blocks += [[1] for _ in range(math.ceil(gpus / GPUS_PER_NODE))]
    filled = (block + [1] * (-sum(block) % GPUS_PER_NODE) for block in blocks)
    return [tuple((size, _work_on(size)) for size in block) for block in filled]


def _work_on(gpus: int) -> str:
    return "pretraining" if gpus >= GPUS_PER_NODE else "finetuning"


def _most_at_once(submissions: Sequence[Submission]) -> dict[int, int]:
    changes = defaultdict[int, list[tuple[float, int]]](list)
    for job in submissions:
        changes[job.gpus] += [(job.submit_s, 1), (job.submit_s + max(job.run_s, 1), -1)]
    return {size: max(accumulate(step for _, step in sorted(each))) for size, each in changes.items()}
