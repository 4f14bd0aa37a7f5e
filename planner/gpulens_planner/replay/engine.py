"""The passing of time. Only this module knows how a job will turn out before it has."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count, takewhile
from typing import NamedTuple

from gpulens_planner.replay.amounts import Amounts, fits, unpack
from gpulens_planner.replay.policy import Job, Policy, Pool


class Entry(NamedTuple):
    """A job, with what no policy may see."""

    job: Job
    home: int  # the cluster that it was submitted to
    run_s: float
    used: Amounts  # at most its need


@dataclass(frozen=True)
class Site:
    resources: tuple[str, ...]
    capacities: tuple[Amounts, ...]  # of each cluster
    routes: bool = False
    cloud_after_s: float | None = None

    def clusters_for(self, entry: Entry) -> list[int]:
        """Those that it may go to, and that are large enough."""
        open_to = range(len(self.capacities)) if self.routes else [entry.home]
        return [cluster for cluster in open_to if fits(entry.job.need, self.capacities[cluster])]

    def may_burst(self, job: Job) -> bool:
        """A cloud is priced by the resource that counts, so a job that needs none of it stays."""
        return self.cloud_after_s is not None and any(unpack(self.resources[:1], job.need).values())


@dataclass(slots=True)
class Attempt:
    job: Job
    cluster: int | None  # None in the cloud
    start_s: float
    end_s: float
    kept: Amounts
    took_back_s: float | None = None  # from then on it held all that it asked for
    evicted: bool = False


def replay(entries: Sequence[Entry], site: Site, policy: Callable[[Pool], Policy]) -> list[Attempt]:
    """Entries are in order of submission, and each has a cluster or the cloud to go to."""
    return _Replay(entries, site, policy).run()


class _Replay:
    def __init__(self, entries: Sequence[Entry], site: Site, policy: Callable[[Pool], Policy]) -> None:
        self.site = site
        self.entries = {entry.job: entry for entry in entries}
        self.pools = [Pool(site.resources, capacity, capacity) for capacity in site.capacities]
        self.policies = [policy(pool) for pool in self.pools]
        self.demands = [0] * len(self.pools)  # of each cluster's waiting and running jobs
        self.attempts: list[Attempt] = []
        self.latest: dict[Job, Attempt] = {}
        self.changed: set[int] = set()
        self.now_s = -math.inf
        self.order = count()
        self.events: list[tuple[float, int, Callable[[int, Attempt], None], int, Attempt]] = []
        self.cloud_due: list[tuple[float, int, int, Job]] = []

    def run(self) -> list[Attempt]:
        coming = list(self.entries.values())[::-1]
        events, cloud_due = self.events, self.cloud_due
        while True:
            self.now_s = now_s = min(
                coming[-1].job.submit_s if coming else math.inf,
                events[0][0] if events else math.inf,
                cloud_due[0][0] if cloud_due else math.inf,
                *[policy.wake_s for policy in self.policies],
            )
            if now_s == math.inf:
                return self.attempts
            while events and events[0][0] == now_s:
                _, _, happen, cluster, attempt = heappop(events)
                if not attempt.evicted:
                    happen(cluster, attempt)
            while coming and coming[-1].job.submit_s == now_s:
                self.arrive(coming.pop())
            self.decide()
            while cloud_due and cloud_due[0][0] == now_s:
                self.burst(*heappop(cloud_due)[2:])
                self.decide()

    def arrive(self, entry: Entry) -> None:
        if not (able := self.site.clusters_for(entry)):
            self.start_in_cloud(entry.job)
            return
        cluster = self.route(entry, able) if self.site.routes else entry.home
        self.demands[cluster] += entry.job.need
        self.enqueue(cluster, entry.job)

    def route(self, entry: Entry, able: list[int]) -> int:
        """Home, if it can start there at once. Otherwise the cluster with the least demand for its size."""
        need = entry.job.need
        if fits(self.demands[entry.home] + need, self.pools[entry.home].capacity):
            return entry.home
        return min(able, key=lambda cluster: self.pools[cluster].share(self.demands[cluster] + need))

    def enqueue(self, cluster: int, job: Job) -> None:
        self.pools[cluster].waiting[job] = None
        self.policies[cluster].submitted(job, self.now_s)
        self.changed.add(cluster)
        if self.site.cloud_after_s is not None:
            due_s = max(self.now_s, job.submit_s + self.site.cloud_after_s)
            heappush(self.cloud_due, (due_s, next(self.order), cluster, job))

    def decide(self) -> None:
        for cluster, policy in enumerate(self.policies):
            if cluster in self.changed or policy.wake_s <= self.now_s:
                policy.wake_s = math.inf
                policy.decide(self.now_s)
                for job in self.pools[cluster].just_started:
                    self.begin(cluster, job)
                self.pools[cluster].just_started.clear()
        self.changed.clear()

    def begin(self, cluster: int, job: Job) -> None:
        entry, kept = self.entries[job], self.pools[cluster].running[job].holds
        self.latest[job] = attempt = Attempt(job, cluster, self.now_s, self.now_s + entry.run_s, kept)
        self.attempts.append(attempt)
        if not fits(entry.used, kept):
            # A trace gives a job's peak but not when it came, so take it to come halfway.
            peak_s = self.now_s + entry.run_s / 2
            heappush(self.events, (peak_s, next(self.order), self.take_back, cluster, attempt))
        heappush(self.events, (attempt.end_s, next(self.order), self.finish, cluster, attempt))

    def finish(self, cluster: int, attempt: Attempt) -> None:
        pool, entry = self.pools[cluster], self.entries[attempt.job]
        pool.free += pool.running.pop(entry.job).holds
        self.demands[cluster] -= entry.job.need
        self.policies[cluster].finished(entry.job, self.now_s, entry.run_s, entry.used)
        self.changed.add(cluster)

    def take_back(self, cluster: int, attempt: Attempt) -> None:
        """The job needs more than it kept. Later jobs make room, the latest first, or else it has to go."""
        pool, run = self.pools[cluster], self.pools[cluster].running[attempt.job]
        lent = attempt.job.need - run.holds
        later = list(takewhile(lambda job: job is not attempt.job, reversed(pool.running)))
        if not fits(lent, pool.free + sum(pool.running[job].holds for job in later)):
            self.evict(cluster, attempt.job)
            return
        for job in later:
            wanted, free, held = map(pool.named, (lent, pool.free, pool.running[job].holds))
            if any(held[name] and wanted[name] > free[name] for name in pool.resources):
                self.evict(cluster, job)
        pool.free -= lent
        run.holds, attempt.took_back_s = attempt.job.need, self.now_s
        self.changed.add(cluster)

    def evict(self, cluster: int, job: Job) -> None:
        """It loses its work, and goes back to its old place in the queue."""
        pool, attempt = self.pools[cluster], self.latest[job]
        attempt.end_s, attempt.evicted = self.now_s, True
        pool.free += pool.running.pop(job).holds
        self.enqueue(cluster, job)
        pool.waiting = dict.fromkeys(sorted(pool.waiting, key=lambda each: each.number))

    def burst(self, cluster: int, job: Job) -> None:
        pool = self.pools[cluster]
        if job in pool.waiting and self.site.may_burst(job):
            del pool.waiting[job]
            self.demands[cluster] -= job.need
            self.policies[cluster].withdrawn(job, self.now_s)
            self.changed.add(cluster)
            self.start_in_cloud(job)

    def start_in_cloud(self, job: Job) -> None:
        self.attempts.append(Attempt(job, None, self.now_s, self.now_s + self.entries[job].run_s, job.need))
