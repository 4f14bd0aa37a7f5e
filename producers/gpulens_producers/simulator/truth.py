"""Keeps the ground truth: where each fault struck, when it began to harm, and what it cost."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from gpulens_core.records import Subject
from gpulens_producers.simulator.arrays import Floats, Index, Mask
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout, Target
from gpulens_producers.simulator.scenario import Scenario, Truth

_NOTICEABLE_SHARE = 0.02  # of throughput: the pace of a sound job varies by less


@dataclass
class Case:
    """A fault that has begun."""

    target: Target
    truth: Truth
    began_s: float
    job_gpus: Index  # all that the struck jobs hold
    lost_gpu_seconds: float = 0.0


class Ledger:
    def __init__(self, scenario: Scenario, layout: Layout, jobs: Jobs) -> None:
        self._scenario = scenario
        self._layout = layout
        self._jobs = jobs
        self._cases: list[Case] = []

    @property
    def truth(self) -> list[Truth]:
        return [
            replace(case.truth, lost_gpu_seconds=round(case.lost_gpu_seconds, 1))
            if case.target.cause.slows
            else case.truth
            for case in self._cases
        ]

    def open(self, target: Target, now_s: float, culprit: Subject | None) -> Case:
        layout, cause, slots = self._layout, target.cause, list(target.slots)
        if cause.strikes == "shared" and cause.storage:
            # Other faults may have put their jobs on the same server.
            slots += [s for s in layout.readers_of(cause.storage) if s not in slots and self._jobs.owners[s]]
        owners = [owner for slot in slots if (owner := self._jobs.owners[slot])]
        job_gpus = [gpu for slot in slots for gpu in layout.slots[slot].gpus]
        struck = job_gpus if cause.strikes == "shared" else list(target.gpus)
        worst = [target.odd_gpu] if cause.name == "stuck_rank" else struck
        node = layout.nodes.of_gpu[worst[0]]
        truth = Truth(
            kind=cause.kind,
            cause=cause.name,
            strength=target.fault.strength,
            cluster=self._scenario.cluster,
            node=layout.node_names[node],
            gpus=tuple(layout.identities[gpu].gpu or 0 for gpu in worst if layout.nodes.of_gpu[gpu] == node),
            gpu_uuids=tuple(str(layout.identities[gpu].gpu_uuid) for gpu in struck),
            job=str(owners[0].job),
            run_id=str(owners[0].run_id),
            user=str(owners[0].user),
            culprit=culprit.job if culprit else None,
            start=self._time(now_s),
            end=None,
            nodes=self._node_names(struck),
            job_nodes=self._node_names(job_gpus),
            run_ids=tuple(str(owner.run_id) for owner in owners),
            driver_flagged=bool(cause.xids) or (cause.flagged and self._scenario.clock_flags),
            harm_start=self._time(now_s) if cause.xids else None,
        )
        self._cases.append(Case(target, truth, now_s, np.array(job_gpus)))
        return self._cases[-1]

    def charge(self, case: Case, times_s: Floats, lost_share: Floats, flagged: Mask) -> None:
        """Both arrays are for each sample and GPU."""
        if not case.target.cause.slows:
            return
        share, gpus = lost_share[:, case.job_gpus], case.target.gpus
        if case.truth.harm_start is None:
            harmed = share.max(axis=1) > _NOTICEABLE_SHARE
            if case.target.cause.flagged:
                harmed |= flagged[:, gpus.start : gpus.stop].any(axis=1)
            if not harmed.any():
                return
            case.truth = replace(case.truth, harm_start=self._time(times_s[harmed.argmax()]))
        case.lost_gpu_seconds += float(share.sum()) * self._scenario.interval_s

    def close(self, case: Case, now_s: float, out_of_memory: bool) -> None:
        now = self._time(now_s)
        case.truth = replace(case.truth, end=now)
        if out_of_memory:
            case.truth = replace(case.truth, oom=now, harm_start=case.truth.harm_start or now)

    def _node_names(self, gpus: list[int]) -> tuple[str, ...]:
        nodes = dict.fromkeys(self._layout.nodes.of_gpu[gpus].tolist())
        return tuple(self._layout.node_names[node] for node in nodes)

    def _time(self, now_s: float) -> datetime:
        return self._scenario.start + timedelta(seconds=float(now_s))
