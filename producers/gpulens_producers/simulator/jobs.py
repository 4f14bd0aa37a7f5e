"""Starts and ends jobs, and keeps what each GPU is running as arrays."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from gpulens_core.records import Subject
from gpulens_producers.simulator.arrays import Floats, Groups
from gpulens_producers.simulator.habits import HABITS, draw_habits
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.scenario import Submission
from gpulens_producers.simulator.workloads import WORKLOADS, Workload

ETHERNET_SHARE = 0.25  # of InfiniBand's bandwidth, and of the traffic that jobs are tuned to send
_USERS = 12
_TRAITS = tuple(field.name for field in fields(Workload) if field.type is float)
# A pipeline's later stages draw more power and hold more memory than its first.
_LATER_STAGE = {"demand_w": 1.15, "sm_active": 1.15, "memory_share": 1.3}


class Change(NamedTuple):
    """A slot's job ends, if it has one, and `owner` takes its place."""

    slot: int
    at_s: float
    outcome: str
    owner: Subject | None
    asked: Submission | None = None


class Jobs:
    def __init__(
        self, layout: Layout, rng: np.random.Generator, submissions: Iterable[Submission] = ()
    ) -> None:
        self._layout = layout
        self._rng = rng
        self._job_numbers = itertools.count(int(rng.integers(100_000, 900_000)))
        count = len(layout.identities)
        self.slots = Groups([len(slot.gpus) for slot in layout.slots])
        self.owners: list[Subject | None] = [None] * len(layout.slots)
        self.guests: dict[int, Subject] = {}  # second tenants, by GPU
        self.changed_nodes = set(range(len(layout.nodes)))  # whose owners are not yet reported
        self.changes: list[Change] = []  # that are not yet in the books
        # When each slot's job ends or, if it has none, the next one starts.
        self.next_change_s = np.zeros(len(layout.slots))

        self._coming = deque(submissions)
        self.queues: defaultdict[int, deque[tuple[Subject, Submission]]] = defaultdict(deque)  # by size
        self._queued_for = [slot for slot, place in enumerate(layout.slots) if place.is_queued_for]

        self.started_s = np.zeros(len(layout.slots))
        self.habits = np.zeros(len(layout.slots), dtype=HABITS)

        # For each GPU.
        leader = self.slots.spread(self.slots.first)
        self.first_rank = leader == np.arange(count)
        self.first_node = layout.nodes.of_gpu[leader] == layout.nodes.of_gpu
        self.held = np.zeros(count, dtype=bool)
        self.traits: dict[str, Floats] = {
            name: np.full(count, float(getattr(WORKLOADS["idle"], name))) for name in _TRAITS
        }
        self._fill_cluster()

    def advance(self, now_s: float) -> None:
        for slot in np.flatnonzero(self.next_change_s <= now_s).tolist():
            if self.owners[slot]:
                self.end(slot, now_s)
            else:
                self.start(slot, now_s)
        self._dispatch(now_s)

    def _dispatch(self, now_s: float) -> None:
        """First come, first served, for each size."""
        while self._coming and self._coming[0].submit_s <= now_s:
            asked = self._coming.popleft()
            self.queues[asked.gpus].append((self.new_owner(asked.name or "train", asked.user), asked))
        for slot in self._queued_for:
            if not self.owners[slot] and (queue := self.queues[len(self._layout.slots[slot].gpus)]):
                owner, asked = queue.popleft()
                start_s = now_s or asked.submit_s  # those that are there at the start did not wait
                self._equip(slot, start_s)
                self._occupy(Change(slot, start_s, "cancelled", owner, asked), asked.run_s)

    def new_owner(self, name: str, user: str | None = None) -> Subject:
        number = next(self._job_numbers)
        return Subject(
            cgroup=f"/system.slice/slurmstepd.scope/job_{number}",
            job=name,
            run_id=self._layout.stable_id("run", number).hex[:16],
            user=user or f"user{self._rng.integers(_USERS) + 1:02}",
        )

    def start(self, slot: int, now_s: float, name: str | None = None) -> Subject:
        rng, workload = self._rng, self._equip(slot, now_s)
        run_s = min(workload.lifetime_s * rng.lognormal(0, 0.5), workload.longest_s)
        owner = self.new_owner(name or workload.names[rng.integers(len(workload.names))])
        self._occupy(Change(slot, now_s, "cancelled", owner), run_s)
        return owner

    def _equip(self, slot: int, now_s: float) -> Workload:
        """Draw the traits and habits of the slot's next job."""
        rng, gpus, kind = self._rng, self._layout.slots[slot].gpus, self._layout.slots[slot].workload
        workload, where = WORKLOADS[kind], slice(gpus.start, gpus.stop)
        for trait in _TRAITS:
            self.traits[trait][where] = getattr(workload, trait)
        for trait, spread in (("demand_w", 0.05), ("memory_share", 0.03), ("cycle_s", 0.3)):
            self.traits[trait][where] *= rng.uniform(1 - spread, 1 + spread)
        if kind == "pipeline":
            for trait, factor in _LATER_STAGE.items():
                self.traits[trait][gpus.start + len(gpus) // 2 : gpus.stop] *= factor
        if len(gpus) == 1:
            self.traits["nvlink_bytes_per_s"][where] = 0
        nodes = self._layout.nodes_of(gpus)
        bandwidth = 1 if self._layout.infiniband[nodes[0]] else ETHERNET_SHARE
        self.traits["fabric_bytes_per_s"][where] *= bandwidth * (len(nodes) > 1)
        self.started_s[slot] = now_s
        self.habits[slot] = draw_habits(workload, rng)
        return workload

    def _occupy(self, change: Change, run_s: float) -> None:
        gpus = self._layout.slots[change.slot].gpus
        self.held[gpus.start : gpus.stop] = True
        self.owners[change.slot] = change.owner
        self.next_change_s[change.slot] = change.at_s + run_s
        self.changes.append(change)
        self._mark_changed(gpus)

    def end(self, slot: int, now_s: float, outcome: str = "completed") -> None:
        gpus = self._layout.slots[slot].gpus
        self.held[gpus.start : gpus.stop] = False
        self.owners[slot] = None
        self.changes.append(Change(slot, now_s, outcome, None))
        self.next_change_s[slot] = now_s + self._rng.uniform(20, 180)
        if self._layout.slots[slot].is_queued_for:
            self.hold(slot)
        self._mark_changed(gpus)

    def hold(self, slot: int) -> None:
        """Leave the slot as it is, running or empty, until `release`."""
        self.next_change_s[slot] = math.inf

    def release(self, slot: int, now_s: float) -> None:
        wait_s = self._rng.uniform(900, 3600) if self.owners[slot] else self._rng.uniform(20, 180)
        self.next_change_s[slot] = now_s + wait_s

    def set_guest(self, gpu: int, guest: Subject | None) -> None:
        if guest:
            self.guests[gpu] = guest
        else:
            del self.guests[gpu]
        self._mark_changed(range(gpu, gpu + 1))

    def _fill_cluster(self) -> None:
        """Begin in the middle of a working day: jobs are at any point of their lives."""
        for slot, place in enumerate(self._layout.slots):
            if place.is_queued_for:
                self._equip(slot, 0)  # the model runs over empty slots too
                self.hold(slot)
                continue
            age_s = 100 + self._rng.random() * WORKLOADS[place.workload].lifetime_s
            self.start(slot, -age_s)
            self.next_change_s[slot] = (self.next_change_s[slot] + age_s) * self._rng.random()

    def _mark_changed(self, gpus: range) -> None:
        self.changed_nodes.update(self._layout.nodes_of(gpus))
