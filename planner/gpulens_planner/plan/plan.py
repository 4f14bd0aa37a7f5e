"""A start for every waiting job, kept up as things happen.

A new job gets the earliest start that moves no other. When room comes free, jobs move up in the order of
their starts, and none moves back. Only lost room can delay one: a node that goes out, a job that overruns,
or a start that was missed. Events are only noted, so that many cost one replanning, at the next question.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from gpulens_planner.plan.model import Limit, Obstacle, Request, Reservation, Resources, Slot
from gpulens_planner.plan.room import Demand, Room, limits_of
from gpulens_planner.replay.amounts import Amounts

OVERRUN_S = 300.0  # a job that is past its end is given this much more, again and again

Key = TypeVar("Key")


@dataclass(slots=True)
class _Run:
    demand: Demand
    slot: Slot
    shares: Sequence[Amounts] = ()


class Plan(Generic[Key]):
    def __init__(
        self,
        nodes: Mapping[str, Resources],
        reservations: Sequence[Reservation] = (),
        limits: Sequence[Limit] = (),
        now_s: float = 0.0,
    ) -> None:
        self.now_s = now_s
        self._room = Room(nodes, reservations, limits)
        self._waiting: dict[Key, Demand] = {}
        self._slots: dict[Key, Slot] = {}  # of those that have a start
        self._running: dict[Key, _Run] = {}
        self._out: set[str] = set()
        self._last: tuple[Demand, float] | None = None  # the latest job's start, until room comes free
        self._check_times = self._lost = self._freed = False

    def add(self, key: Key, request: Request) -> Slot | None:
        self._replan()
        # A task of an array can start no sooner than the one before it, which spares most of the search.
        if self._last and self._last[0].request == request:
            demand, since_s = self._last
        else:
            demand, since_s = self._room.demand(request), self.now_s
        self._waiting[key] = demand
        slot = self._book(key, self._find(demand, max(since_s, self.now_s)))
        self._last = demand, slot.start_s if slot else math.inf
        return slot

    def adopt(self, key: Key, request: Request, shares: Mapping[str, Resources]) -> None:
        """A job that runs already, whether it fits or not, with the time that it has left and what it holds
        on each node."""
        total = sum(map(Counter, shares.values()), Counter[str]())
        slot = Slot(self.now_s, self.now_s + request.duration_s, tuple(shares))
        run = _Run(self._room.demand(request, total), slot, [*map(self._room.packed, shares.values())])
        self._running[key] = run
        self._room.change(run.demand, slot, -1, run.shares)
        self._check_times = self._lost = True

    def advance(self, now_s: float) -> None:
        self.now_s, self._check_times = now_s, True

    def start_due(self) -> list[Key]:
        """The jobs whose time has come. From here on they count as running."""
        due = [key for key, slot in self.slots().items() if slot.start_s == self.now_s]
        for key in due:
            self._running[key] = _Run(self._waiting.pop(key), self._slots.pop(key))
        return due

    def remove(self, key: Key) -> None:
        """It has ended, or has left the queue."""
        if run := self._running.pop(key, None):
            self._room.change(run.demand, Slot(self.now_s, *run.slot[1:]), 1, run.shares)
            self._freed |= run.slot.end_s > self.now_s
        else:
            self._freed |= self._unbook(key) is not None
            del self._waiting[key]

    def set_out(self, node: str, out: bool) -> None:
        """A node that is out starts no job. Those that run there go on until they are removed."""
        if out != (node in self._out):
            self._out ^= {node}
            self._room.set_out(node, self.now_s, out)
            self._lost |= out
            self._freed |= not out

    def slots(self) -> Mapping[Key, Slot]:
        """Of the waiting jobs that have a start."""
        self._replan()
        return self._slots

    def running(self) -> dict[Key, Slot]:
        self._replan()
        return {key: run.slot for key, run in self._running.items()}

    def probe(self, request: Request) -> Slot | None:
        """The slot that `add` would give."""
        self._replan()
        return self._find(self._room.demand(request), self.now_s)

    def obstacles(self, key: Key) -> list[Obstacle]:
        """The last things that a waiting job waits for, or why it has no start."""
        slot, demand = self.slots().get(key), self._waiting[key]
        request = demand.request
        if slot and slot.start_s == self.now_s:
            return []
        if slot and slot.start_s == request.begin_s:
            return [Obstacle("begin")]
        if slot:
            return self._room.obstacles(demand, slot.nodes, slot.start_s)
        if len(demand.nodes) < request.node_count:
            return [Obstacle("size")]
        if len(in_service := [node for node in demand.nodes if node not in self._out]) < request.node_count:
            return [Obstacle("nodes_out")]
        if self._find(demand._replace(request=replace(request, deadline_s=math.inf)), self.now_s):
            return [Obstacle("deadline")]
        since_s = max(self.now_s, request.begin_s)
        return limits_of(
            charge
            for charge in demand.charges
            if charge.line.earliest(charge.probe, request.duration_s, since_s, math.inf) == math.inf
        ) or self._room.obstacles(demand, in_service, math.inf)

    def _replan(self) -> None:
        if self._check_times:
            self._extend_overruns()
            self._lost |= any(slot.start_s < self.now_s for slot in self._slots.values())
        if self._lost:
            self._move_back()
        if self._freed:
            self._move_up()
            self._last = None
        self._check_times = self._lost = self._freed = False

    def _extend_overruns(self) -> None:
        for run in self._running.values():
            if run.slot.end_s <= self.now_s:
                run.slot = run.slot._replace(end_s=self.now_s + OVERRUN_S)
                self._room.change(run.demand, Slot(self.now_s, *run.slot[1:]), -1, run.shares)
                self._lost = True

    def _move_back(self) -> None:
        """All are put back in their order, so that a displaced job does not go to the end of the plan. One
        with a deadline goes first, lest a job that could wait should take its place."""
        old = dict(self._slots)
        for key in old:
            self._unbook(key)
        for key in sorted(old, key=lambda key: (self._waiting[key].request.deadline_s == math.inf, old[key])):
            demand, slot = self._waiting[key], old[key]
            since_s = max(slot.start_s, self.now_s)
            same = self._find(demand._replace(nodes=slot.nodes), since_s, math.nextafter(since_s, math.inf))
            self._book(key, same or self._find(demand, since_s))
            self._freed |= not same or since_s != slot.start_s

    def _move_up(self) -> None:
        starts = {key: slot.start_s for key, slot in self._slots.items()}
        for key in sorted(self._waiting, key=lambda key: starts.get(key, math.inf)):
            old = self._unbook(key)
            self._book(key, self._find(self._waiting[key], self.now_s, starts.get(key, math.inf)) or old)

    def _find(self, demand: Demand, since_s: float, before_s: float = math.inf) -> Slot | None:
        slot = self._room.earliest(demand, max(since_s, demand.request.begin_s), before_s)
        return slot if slot and slot.end_s <= demand.request.deadline_s else None

    def _book(self, key: Key, slot: Slot | None) -> Slot | None:
        if slot:
            self._slots[key] = slot
            self._room.change(self._waiting[key], slot, -1)
        return slot

    def _unbook(self, key: Key) -> Slot | None:
        if slot := self._slots.pop(key, None):
            self._room.change(self._waiting[key], slot, 1)
        return slot
