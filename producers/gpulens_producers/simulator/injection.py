"""Switches causes on and off, kills the jobs that they kill, and keeps the ground truth."""

import math
from dataclasses import replace
from datetime import datetime, timedelta

import msgspec
import numpy as np

from gpulens_core.records import Event, EventKind, Subject
from gpulens_producers.simulator.arrays import Mask
from gpulens_producers.simulator.causes import CAUSES, XID_TEXTS, Levels
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout, Target
from gpulens_producers.simulator.scenario import Scenario, Truth


class Injector:
    def __init__(self, scenario: Scenario, layout: Layout, jobs: Jobs) -> None:
        self._scenario = scenario
        self._layout = layout
        self._jobs = jobs
        self.levels: Levels = {cause.name: np.zeros(scenario.gpus) for cause in CAUSES}
        self.truth: list[Truth] = []
        self._waiting = sorted(layout.targets, key=lambda target: target.fault.start_s, reverse=True)
        self._active: dict[int, Target] = {}  # by place in `truth`
        self._events: dict[int, list[Event]] = {}
        for target in layout.targets:
            jobs.hold(target.slot)
            if target.neighbour_slot is not None:
                jobs.end(target.neighbour_slot, 0)
                jobs.hold(target.neighbour_slot)

    def advance(self, now_s: float, gpu_full: Mask, host_full: Mask) -> dict[int, list[Event]]:
        """Act at the start of a tick. Returns what each node's kernel and driver report."""
        self._events = {}
        while self._waiting and self._waiting[-1].fault.start_s <= now_s:
            self._begin(self._waiting.pop(), now_s)
        for place, target in list(self._active.items()):
            fault, gpu = target.fault, target.gpus.start
            if host_full[gpu]:
                detail = "Memory cgroup out of memory: Killed process (python)"
                self._log(target, now_s, EventKind.OOM_KILL, self._owner(target), detail=detail)
            if host_full[gpu] or gpu_full[gpu]:
                self._jobs.end(target.slot, now_s)
            elif now_s < fault.start_s + _duration_s(target):
                continue
            self._finish(target, now_s)
            self.truth[place] = replace(self.truth[place], end=self._time(now_s))
            del self._active[place]
        return self._events

    def _begin(self, target: Target, now_s: float) -> None:
        cause, owner, culprit = target.cause, self._owner(target), None
        identities = [self._layout.identities[gpu] for gpu in target.gpus]
        if target.neighbour_slot is not None:
            culprit = self._jobs.start(target.neighbour_slot, now_s, cause.neighbour)
            self._jobs.hold(target.neighbour_slot)
        if cause.name == "second_tenant":
            culprit = self._jobs.new_owner("eval-harness")
            self._jobs.set_guest(target.gpus.start, culprit)
        for xid in cause.xids:
            subject = owned(identities[0], owner)
            self._log(target, now_s, EventKind.XID, subject, code=xid, detail=XID_TEXTS[xid])
        if cause.name == "gpu_lost":
            self._log(target, now_s, EventKind.GPU_LOST, owned(identities[0], owner), detail="GPU is lost")
        if cause.xids:
            self._jobs.end(target.slot, now_s)
            self._jobs.hold(target.slot)
        self._set_level(target, cause.level(target.fault.strength))
        self._active[len(self.truth)] = target
        self.truth.append(
            Truth(
                kind=cause.kind,
                cause=cause.name,
                strength=target.fault.strength,
                cluster=self._scenario.cluster,
                node=self._layout.node_names[target.node],
                gpus=tuple(identity.gpu or 0 for identity in identities),
                gpu_uuids=tuple(str(identity.gpu_uuid) for identity in identities),
                job=str(owner.job),
                run_id=str(owner.run_id),
                user=str(owner.user),
                culprit=culprit.job if culprit else None,
                start=self._time(now_s),
                end=None,
                nodes=(self._layout.node_names[target.node],),
                job_nodes=(self._layout.node_names[target.node],),
                run_ids=(str(owner.run_id),),
                driver_flagged=bool(cause.xids) or (cause.flagged and self._scenario.clock_flags),
            )
        )

    def _finish(self, target: Target, now_s: float) -> None:
        self._set_level(target, 0)
        self._jobs.release(target.slot, now_s)
        if target.neighbour_slot is not None:
            self._jobs.end(target.neighbour_slot, now_s)
            self._jobs.hold(target.neighbour_slot)
        if target.cause.name == "second_tenant":
            self._jobs.set_guest(target.gpus.start, None)
        if target.cause.kind == "hardware_fault":
            self._log(target, now_s, EventKind.GPU_RESET, self._layout.identities[target.gpus.start])

    def _set_level(self, target: Target, level: float) -> None:
        # What a neighbour does, it does to the whole node.
        gpus = self._layout.nodes.gpus(target.node) if target.cause.neighbour else target.gpus
        self.levels[target.cause.name][gpus.start : gpus.stop] = level
        self._jobs.changed_nodes.add(target.node)

    def _owner(self, target: Target) -> Subject:
        owner = self._jobs.owners[target.slot]
        assert owner, "a target's job is held until its fault ends"
        return owner

    def _time(self, now_s: float) -> datetime:
        return self._scenario.start + timedelta(seconds=now_s)

    def _log(
        self,
        target: Target,
        now_s: float,
        kind: EventKind,
        subject: Subject,
        code: int | None = None,
        detail: str | None = None,
    ) -> None:
        source = "kernel_log" if kind in (EventKind.XID, EventKind.OOM_KILL) else "nvml"
        event = Event(self._scenario.micros(now_s), kind.value, subject, source, code, detail)
        self._events.setdefault(target.node, []).append(event)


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
