"""Slurm's allocations on this node. The cgroup tree tells when they change; slurmctld is asked only then."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpulens_core.scheduling import QUEUED, RUNNING, SUSPENDED
from gpulens_core.settings import Settings
from gpulens_core.settings.slurm import SlurmSettings
from gpulens_producers.attribution.allocations import Allocation, LocalScheduler, Minor, Stale
from gpulens_producers.collectors.system import System
from gpulens_producers.slurm.asking import Asker, Conclusion, Question, in_background
from gpulens_producers.slurm.cgroups import JobCgroup, JobCgroups
from gpulens_producers.slurm.client import SlurmClient, is_configured
from gpulens_producers.slurm.devices import NodeGpus
from gpulens_producers.slurm.memory import Memory, Remembered
from gpulens_producers.slurm.naming import slurm_node_name
from gpulens_producers.slurm.squeue import Listed, find_job
from gpulens_producers.slurm.sweep import Sweeper

QUESTIONS_PER_S = 10  # that all the nodes of one job put together, once they know how many they are


def open_local(
    settings: Settings, system: System, node: str, state: Path | None = None
) -> LocalScheduler | None:
    if settings.agent.scheduler != "slurm" and not is_configured(settings.slurm):
        return None
    name = slurm_node_name(settings.slurm, system, node)
    return SlurmNode(settings.slurm, SlurmClient(settings.slurm), system, name, state)


@dataclass
class _Claim:
    """What is known of one job here."""

    due_s: float  # of the next question about it
    cgroup: JobCgroup | None = None
    listed: Listed | None = None
    devices: frozenset[Minor] | None = None
    confirmed: bool = False  # Slurm has said that it is here since it last had a cgroup
    disowned: bool = False  # Slurm knows no such job


def _turn_s(listed: Listed) -> float:
    return len(listed.job.nodes) / QUESTIONS_PER_S


class SlurmNode:
    name = "slurm"

    def __init__(
        self,
        settings: SlurmSettings,
        client: SlurmClient,
        system: System,
        node: str,
        state: Path | None = None,
        start: Callable[[Callable[[], None]], None] = in_background,
    ) -> None:
        self._settings, self._client, self._clock, self._node = settings, client, system.clock, node
        self._cgroups = JobCgroups(system, node)
        self._gpus = NodeGpus(client, system, node)
        self._sweeper = Sweeper(client, self._gpus, node)
        self._asker = Asker(system.clock, start)
        self._claims: dict[str, _Claim] = {}
        self._memory = Memory(state, system.boot_id())
        self._remembered = self._memory.load()
        self._sweep_s = self._within(settings.spread_s)

    def allocations(self, now_us: int) -> Mapping[str, Allocation]:
        self._asker.settle()
        self._follow(self._cgroups.scan())
        self._remembered = {}
        self._asker.ask(self._due())
        self._memory.save(
            {
                key: Remembered(claim.cgroup, claim.listed, claim.devices if not self._gpus.trouble else None)
                for key, claim in self._claims.items()
                if claim.cgroup and claim.listed
            }
        )
        known = {
            key: Allocation(
                claim.listed.job, claim.devices or frozenset(), claim.cgroup and claim.cgroup.path
            )
            for key, claim in self._claims.items()
            if claim.listed and (claim.cgroup or claim.confirmed)
        }
        if trouble := self._asker.trouble or self._sweeper.trouble or self._gpus.trouble:
            raise Stale(trouble.reason, trouble.fix, known)
        return known

    def locate(self, cgroup: str) -> tuple[str, str] | None:
        found = self._cgroups.locate(cgroup)
        claim = self._claims.get(found[0]) if found else None
        return None if claim and claim.disowned else found

    def _follow(self, cgroups: Mapping[str, JobCgroup]) -> None:
        for key, cgroup in cgroups.items():
            if key not in self._claims:
                self._claims[key] = self._new_claim(key, cgroup)
            claim = self._claims[key]
            # While a job ends, its batch step may go before its others.
            ends_with_job = cgroup.ends_with_job or bool(claim.cgroup and claim.cgroup.ends_with_job)
            claim.cgroup = cgroup._replace(ends_with_job=ends_with_job)
        for key, claim in list(self._claims.items()):
            if claim.cgroup and key not in cgroups:
                if claim.cgroup.ends_with_job or claim.disowned:
                    del self._claims[key]
                else:  # it has ended, or is between two steps
                    claim.cgroup, claim.confirmed = None, False
                    claim.due_s = self._within(_turn_s(claim.listed)) if claim.listed else claim.due_s

    def _new_claim(self, key: str, cgroup: JobCgroup) -> _Claim:
        claim, before = _Claim(self._within(self._settings.spread_s)), self._remembered.get(key)
        if before and before.cgroup.inode == cgroup.inode:
            claim.listed, claim.devices = before.listed, before.devices
        return claim

    def _due(self) -> Iterator[Question]:
        now_s = self._clock()
        claims = [(key, claim) for key, claim in self._claims.items() if not claim.disowned]
        for key, claim in claims:
            if now_s >= claim.due_s and not (claim.cgroup and claim.listed):
                yield partial(self._identify, key, claim)
        for key, claim in claims:
            if now_s >= claim.due_s and claim.listed and claim.devices is None:
                yield partial(self._find_devices, key, claim)
        if now_s >= self._sweep_s and all(claim.devices is not None for _, claim in claims):
            yield partial(self._sweep, frozenset().union(*(claim.devices or () for _, claim in claims)))

    def _identify(self, key: str, claim: _Claim) -> Conclusion:
        return partial(self._take, key, claim, find_job(self._client, key))

    def _take(self, key: str, claim: _Claim, listed: Listed | None) -> None:
        if self._claims.get(key) is not claim:  # it ended while the question was out
            return
        is_here = listed and listed.job.state in (RUNNING, SUSPENDED) and self._node in listed.job.nodes
        claim.due_s = self._again()
        if not is_here and not claim.cgroup:
            del self._claims[key]
        elif listed is None:
            claim.disowned = True
        elif listed.job.state != QUEUED:  # else it was requeued, and these are the last run's processes
            if claim.listed is None or claim.listed.job.run_id != listed.job.run_id:
                claim.devices = self._gpus.evident(listed) if is_here else frozenset()
                claim.due_s = claim.due_s if claim.devices is not None else self._within(_turn_s(listed))
            claim.listed, claim.confirmed = listed, True
            if key != str(listed.raw_id):  # a sweep knew it by its id, and its cgroup by its SLUID
                self._claims.pop(str(listed.raw_id), None)
            self._doubt_rivals(claim)

    def _find_devices(self, key: str, claim: _Claim) -> Conclusion:
        assert claim.listed
        if (devices := self._gpus.held_by(claim.listed)) is None:  # it has been renamed, or has gone
            return self._identify(key, claim)

        def conclude() -> None:
            claim.devices, claim.due_s = devices, self._again()
            self._doubt_rivals(claim)

        return conclude

    def _doubt_rivals(self, claim: _Claim) -> None:
        """A job without a cgroup has probably ended if a running one has been given its GPU."""
        for other in self._claims.values():
            if claim.cgroup and not other.cgroup and (other.devices or set()) & (claim.devices or set()):
                other.due_s = self._clock()

    def _sweep(self, held: frozenset[Minor]) -> Conclusion:
        return partial(self._adopt, self._sweeper.sweep(held))

    def _adopt(self, jobs: list[Listed]) -> None:
        self._sweep_s = self._again()
        known = {claim.listed.raw_id for claim in self._claims.values() if claim.listed}
        for listed in jobs:
            if listed.may_hold_gpus and listed.raw_id not in known:
                key = str(listed.raw_id)
                self._take(key, self._claims.setdefault(key, _Claim(math.inf)), listed)

    def _within(self, seconds: float) -> float:
        return self._clock() + random.uniform(0, seconds)

    def _again(self) -> float:
        return self._clock() + random.uniform(0.5, 1) * self._settings.recheck_s
