"""What finished jobs tell of the next one like them."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from functools import partial

from gpulens_planner.replay.amounts import Amounts, pack, unpack
from gpulens_planner.replay.policy import Job

_RUNS_KEPT = 5
_SHORTEST_S = 10
_USES_KEPT, _FEWEST_USES = 10, 3
_HEADROOM = 1.3


class RunTimes:
    def __init__(self) -> None:
        self._logs: defaultdict[Hashable, deque[float]] = defaultdict(partial(deque, maxlen=_RUNS_KEPT))
        self._guesses: defaultdict[str | None, dict[Hashable, float]] = defaultdict(dict)

    def learn(self, job: Job, run_s: float) -> None:
        for kind in _kinds(job):
            self._logs[kind].append(math.log(max(run_s, _SHORTEST_S)))
        self._guesses[job.user].clear()

    def guess(self, job: Job) -> float:
        """The geometric mean of its limit and of the latest runs that were most like it."""
        guesses, request = self._guesses[job.user], (job.name, job.limit_s, job.need)
        if request not in guesses:
            limit = math.log(max(job.limit_s, _SHORTEST_S))
            logs = next((self._logs[kind] for kind in _kinds(job) if kind in self._logs), ())
            guesses[request] = math.exp((limit + sum(min(log, limit) for log in logs)) / (1 + len(logs)))
        return guesses[request]


def _kinds(job: Job) -> list[Hashable]:
    """From the closest likeness to the loosest."""
    likeness = (job.user, job.name, job.limit_s, job.need)
    return [likeness, likeness[:3], likeness[:2], likeness[:1]]


class Needs:
    def __init__(self, resources: tuple[str, ...]) -> None:
        self._resources = resources
        self._uses: defaultdict[Hashable, deque[Amounts]] = defaultdict(partial(deque, maxlen=_USES_KEPT))
        self._guesses: dict[Hashable, Amounts] = {}

    def learn(self, job: Job, used: Amounts) -> None:
        kind = job.user, job.name, job.need
        (uses := self._uses[kind]).append(used)
        if len(uses) < _FEWEST_USES or job.need in uses:
            self._guesses.pop(kind, None)
            return
        named = [unpack(self._resources, used) for used in uses]
        peaks = {name: max(used[name] for used in named) for name in self._resources}
        self._guesses[kind] = pack(self._resources, enough(peaks, unpack(self._resources, job.need)))

    def guess(self, job: Job) -> Amounts:
        """Enough for the most that its latest runs used. All that it asks for, until it has had a few."""
        return self._guesses.get((job.user, job.name, job.need), job.need)


def enough(used: Mapping[str, int], asked: Mapping[str, int]) -> dict[str, int]:
    """GPUs are counted. CPUs and memory are sampled, so they get headroom."""
    return {
        name: min(most, used[name] if name.startswith("gpus") else math.ceil(used[name] * _HEADROOM))
        for name, most in asked.items()
    }
