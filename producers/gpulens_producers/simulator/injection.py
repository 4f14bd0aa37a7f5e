"""Switches causes on and off, and kills the jobs that they kill."""

import math

import msgspec
import numpy as np

from gpulens_core.records import Event, EventKind, Subject
from gpulens_producers.simulator.arrays import Mask
from gpulens_producers.simulator.causes import CAUSES, XID_TEXTS, Levels
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout, Target
from gpulens_producers.simulator.scenario import GPUS_PER_NODE, Scenario
from gpulens_producers.simulator.truth import Case, Ledger

# These end when someone cancels the job, or drains the node to repair it.
_ENDED_WITH_THE_JOB = ("hang", "idle_allocation", "hardware_fault")
# One node in sixteen has an application's Xid in its kernel log from before the simulation.
_OLD_XID_GPUS = slice(11 * GPUS_PER_NODE + 2, None, 16 * GPUS_PER_NODE)
_OLD_XID_AGE_S = 5 * 3600


class Injector:
    def __init__(self, scenario: Scenario, layout: Layout, jobs: Jobs, ledger: Ledger) -> None:
        self._scenario = scenario
        self._layout = layout
        self._jobs = jobs
        self._ledger = ledger
        names = (*(cause.name for cause in CAUSES), "odd_rank")
        self.levels: Levels = {name: np.zeros(scenario.gpus) for name in names}
        self.active: list[Case] = []
        self._waiting = sorted(layout.targets, key=lambda target: target.fault.start_s, reverse=True)
        self._events: dict[int, list[Event]] = {}
        for target in layout.targets:
            for slot in target.slots:
                jobs.hold(slot)
                jobs.habits["lighter_from_s"][slot] = math.inf  # or the fault might do no harm
            self._empty(target.neighbour_slot, 0)
        for gpu in range(scenario.gpus)[_OLD_XID_GPUS]:
            self._log(gpu, -_OLD_XID_AGE_S, EventKind.XID, layout.identities[gpu], 31, XID_TEXTS[31])

    def advance(self, now_s: float, gpu_full: Mask, host_full: Mask) -> dict[int, list[Event]]:
        """Act at the start of a tick. Returns what each node's kernel and driver report."""
        while self._waiting and self._waiting[-1].fault.start_s <= now_s:
            self._begin(self._waiting.pop(), now_s)
        for case in list(self.active):
            target, gpu = case.target, case.target.gpus.start
            if host_full[gpu]:
                detail = "Memory cgroup out of memory: Killed process (python)"
                self._log(gpu, now_s, EventKind.OOM_KILL, self._owner(target), detail=detail)
            if out_of_memory := bool(host_full[gpu] or gpu_full[gpu]):
                self._jobs.end(target.slots[0], now_s, "out_of_memory" if host_full[gpu] else "failed")
            if out_of_memory or now_s >= target.fault.start_s + _duration_s(target):
                self.active.remove(case)
                self._ledger.close(case, now_s, out_of_memory)
                self._finish(target, now_s)
            elif target.cause.growth:
                self._set_levels(target.cause.name, now_s)
        events, self._events = self._events, {}
        return events

    def _begin(self, target: Target, now_s: float) -> None:
        cause, slot, gpu, culprit = target.cause, target.slots[0], target.gpus.start, None
        if cause.name == "never_started":
            self._jobs.start(slot, now_s)
            self._jobs.hold(slot)
        if target.neighbour_slot is not None:
            culprit = self._jobs.start(target.neighbour_slot, now_s, cause.neighbour)
            # What it does to others begins with its own work, and not while it is still loading.
            self._jobs.started_s[target.neighbour_slot] -= self._jobs.habits["startup_s"][
                target.neighbour_slot
            ]
            self._jobs.hold(target.neighbour_slot)
        if cause.name == "second_tenant":
            culprit = self._jobs.new_owner("eval-harness")
            self._jobs.set_guest(gpu, culprit)
        self.active.append(self._ledger.open(target, now_s, culprit))
        subject = owned(self._layout.identities[gpu], self._owner(target))
        for xid in cause.xids:
            self._log(gpu, now_s, EventKind.XID, subject, xid, XID_TEXTS[xid])
        if cause.name == "gpu_lost":
            self._log(gpu, now_s, EventKind.GPU_LOST, subject, detail="GPU is lost")
        if cause.xids:
            self._empty(slot, now_s, "failed")
        if cause.name == "cooling_decay":
            self._jobs.release(slot, now_s)  # it outlasts many jobs
        self._switch(target, now_s)

    def _finish(self, target: Target, now_s: float) -> None:
        gpu = target.gpus.start
        for slot in target.slots:
            if target.cause.kind in _ENDED_WITH_THE_JOB:
                self._jobs.end(slot, now_s, "cancelled")
            self._jobs.release(slot, now_s)
        self._empty(target.neighbour_slot, now_s)
        if target.cause.name == "second_tenant":
            self._jobs.set_guest(gpu, None)
        if target.cause.kind == "hardware_fault":
            self._log(gpu, now_s, EventKind.GPU_RESET, self._layout.identities[gpu])
        self._switch(target, now_s)

    def _switch(self, target: Target, now_s: float) -> None:
        self._set_levels(target.cause.name, now_s)
        if target.cause.name == "stuck_rank":
            self.levels["odd_rank"][target.odd_gpu] = self.levels["stuck_rank"][target.odd_gpu]
        self._jobs.changed_nodes.update(self._layout.nodes_of(target.gpus))

    def _set_levels(self, name: str, now_s: float) -> None:
        layout, levels = self._layout, self.levels[name]
        levels[:] = 0
        for case in self.active:
            cause, gpus = case.target.cause, case.target.gpus
            if cause.name != name:
                continue
            level = cause.level(case.target.fault.strength)
            if cause.growth:
                level *= cause.growth(now_s - case.began_s)
            if cause.strikes == "shared" and cause.storage:
                levels += level * (layout.storage == cause.storage)[layout.nodes.of_gpu]
                continue
            if cause.neighbour and not cause.neighbour_nodes:  # what it does, it does to the whole node
                gpus = layout.nodes.gpus(layout.nodes_of(gpus)[0])
            levels[gpus.start : gpus.stop] = level

    def _empty(self, slot: int | None, now_s: float, outcome: str = "completed") -> None:
        if slot is not None:
            self._jobs.end(slot, now_s, outcome)
            self._jobs.hold(slot)

    def _owner(self, target: Target) -> Subject:
        owner = self._jobs.owners[target.slots[0]]
        assert owner, "a target's job is held until its fault ends"
        return owner

    def _log(
        self,
        gpu: int,
        now_s: float,
        kind: EventKind,
        subject: Subject,
        code: int | None = None,
        detail: str | None = None,
    ) -> None:
        source = "kernel_log" if kind in (EventKind.XID, EventKind.OOM_KILL) else "nvml"
        event = Event(self._scenario.micros(now_s), kind.value, subject, source, code, detail)
        self._events.setdefault(gpu // GPUS_PER_NODE, []).append(event)


def owned(identity: Subject, owner: Subject | None, guest: Subject | None = None) -> Subject:
    """A GPU with the job that holds it."""
    if owner is None:
        return identity
    return msgspec.structs.replace(
        identity, job=owner.job, run_id=owner.run_id, user=owner.user, other_jobs=guest.job if guest else None
    )


def _duration_s(target: Target) -> float:
    if target.cause.kind == "application_fault":
        return 0  # a crash is over at once
    return math.inf if target.fault.duration_s is None else target.fault.duration_s
