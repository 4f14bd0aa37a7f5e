"""The whole cluster, for the poller. It lists everything once, and then reads only what has changed."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from msgspec.structs import replace

from gpulens_core.kubernetes_api import NODES, PODS, KubernetesError, Resource
from gpulens_core.scheduling import NodeCapacity, SchedulerJob, Survey, kubernetes_run_id
from gpulens_core.settings import Settings
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.kubernetes import dra, plans
from gpulens_producers.kubernetes.capacity import Node, capacity_of, offer_of
from gpulens_producers.kubernetes.demand import Demand
from gpulens_producers.kubernetes.local import on_a_node
from gpulens_producers.kubernetes.members import deleted, member_of
from gpulens_producers.kubernetes.mirror import Digest, Mirror
from gpulens_producers.kubernetes.objects import Metadata, Object, Owner, Pod
from gpulens_producers.kubernetes.runs import Run, describe
from gpulens_producers.kubernetes.workloads import JOBS, RAY_CLUSTERS, STATEFUL_SETS, identify, trimmed

T = TypeVar("T")


def is_present(settings: Settings) -> bool:
    return bool(settings.kubernetes.server) or on_a_node(settings)


def open_survey(settings: Settings) -> Callable[[], Survey]:
    return Cluster(settings.kubernetes).survey


class Cluster:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings

        def mirror(
            kind: Sequence[Resource], shape: type[T], digest: Callable[[T, KubernetesSettings], Digest | None]
        ) -> Mirror[Digest]:
            optional = kind[0] not in (PODS, NODES, JOBS, STATEFUL_SETS)
            return Mirror(settings, kind, shape, lambda found: digest(found, settings), optional=optional)

        self._pods = mirror([PODS], Pod, member_of)
        self._nodes = mirror([NODES], Node, offer_of)
        self._slices = mirror(dra.SLICES, dra.Slice, lambda found, _: dra.offered(found))
        self._claims = mirror(dra.CLAIMS, dra.Claim, lambda found, _: dra.taken(found))
        self._jobs = mirror([JOBS], plans.Job, plans.plan_of_job)
        self._queues = [
            mirror(plans.KUEUE, plans.KueueWorkload, plans.plan_of_kueue),
            mirror(plans.VOLCANO, plans.VolcanoJob, plans.plan_of_volcano),
        ]
        self._owners = {kind: mirror([kind], Object, _metadata_of) for kind in (STATEFUL_SETS, RAY_CLUSTERS)}
        self._others: list[Mirror[Any]] = [self._nodes, self._slices, self._claims, self._jobs]
        self._others += [*self._queues, *self._owners.values()]
        self._identities: dict[str, SchedulerJob] = {}  # by pod
        self._runs: dict[str, SchedulerJob] = {}

    def survey(self) -> Survey:
        try:
            # Pods first, so that each one's owner is known. The rest together, since a watch lasts a second.
            self._pods.update()
            with ThreadPoolExecutor(len(self._others)) as threads:
                list(threads.map(Mirror.update, self._others))
        except KubernetesError as error:
            raise Unavailable(error.reason, error.fix) from None
        shared = {offer.empty.node: offer.shared for offer in self._nodes.items.values()}
        self._runs = {
            run_id: describe(run, self._runs.get(run_id), shared) for run_id, run in self._gather().items()
        }
        for mirror in [self._pods, *self._others]:
            mirror.deleted.clear()
        return Survey(list(self._runs.values()), self._capacities())

    def _gather(self) -> dict[str, Run]:
        runs: dict[str, Run] = {}

        def run_of(identity: SchedulerJob) -> Run:
            return runs.get(identity.run_id) or runs.setdefault(identity.run_id, Run(identity))

        now_us, identities = time.time_ns() // 1000, {}
        gone = {uid: deleted(member, now_us) for uid, member in self._pods.deleted.items()}
        for uid, member in (self._pods.items | gone).items():
            if member.metadata:
                # Asked once, as the agents do: a pod outlives its owner while it stops.
                identity = self._identities.get(uid) or self._identify(member.metadata, member.demand)
                run = run_of(identity)
                run.members.append(member)
                identities[uid] = run.identity
        self._identities = identities
        ended = [_cancelled(plan, now_us) for plan in self._jobs.deleted.values()]
        for plan in [*self._jobs.items.values(), *ended]:
            run_of(self._identify(plan.pod, Demand())).plans.append(plan)
        for plan in (plan for queue in self._queues for plan in queue.items.values()):
            run = run_of(self._identify(plan.pod, Demand()))
            # A queue learns late that pods have finished. If it stopped them itself, the run waits again.
            if all(member.outcome in (None, "cancelled", "preempted") for member in run.members):
                run.plans.append(plan)
        runs.pop(kubernetes_run_id(""), None)  # plans whose pods will each be a run
        return runs

    def _identify(self, pod: Metadata, demand: Demand) -> SchedulerJob:
        return identify(pod, demand, self._read_owner, self._settings)

    def _read_owner(self, resource: Resource, namespace: str, owner: Owner) -> Metadata | None:
        if resource == JOBS:
            plan = self._jobs.items.get(owner.uid) or self._jobs.deleted.get(owner.uid)
            return plan.own if plan else None
        mirror = self._owners[resource]
        return mirror.items.get(owner.uid) or mirror.deleted.get(owner.uid)

    def _capacities(self) -> list[NodeCapacity]:
        demands, pools = defaultdict(list), defaultdict(list)
        for member in self._pods.items.values():
            if not member.outcome:
                demands[member.node].append(member.demand)
        for devices in self._slices.items.values():
            for device in devices:
                pools[device.node].append(device)
        claimed = {name for names in self._claims.items.values() for name in names}
        return [
            capacity_of(offer, demands[offer.empty.node], pools[offer.empty.node], claimed)
            for offer in self._nodes.items.values()
        ]


def _cancelled(plan: plans.Plan, now_us: int) -> plans.Plan:
    return plan if plan.outcome else replace(plan, outcome="cancelled", end=now_us)


def _metadata_of(found: Object, settings: KubernetesSettings) -> Metadata:
    return trimmed(found.metadata, settings)
