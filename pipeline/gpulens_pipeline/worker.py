"""A worker: both stages, each in its own loop, between a transport and a store."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import msgspec

from gpulens_core.settings import Settings
from gpulens_core.store.commit import sweep
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import Transport
from gpulens_pipeline.cadence import IN_CREW
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.consumer import Consumer
from gpulens_pipeline.housekeeping.background import housekeeping
from gpulens_pipeline.learning.refit import learning
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.partition import Role
from gpulens_pipeline.stage import Frames, Stage

_SUMMARY_GATHER_S = 0.5  # summaries are small, and an urgent one has waited once already

# Runs the node stage in other processes, until the test that it is given holds.
Crew = Callable[[Callable[[], bool]], None]


def run_pipeline(
    settings: Settings,
    transport: Transport,
    store: Store,
    stop: threading.Event,
    *,
    refit: bool = True,
    crew: Crew | None = None,
) -> None:
    """Run until `stop`. With no broker, all that was published before it is then in the store."""
    worker = settings.worker
    brisk = msgspec.structs.replace(worker, gather_s=min(worker.gather_s, _SUMMARY_GATHER_S))
    node = Role("samples", partial(NodeStage, settings), worker)
    cluster = Role("summaries", partial(_cluster_stage, settings, transport, store), brisk, eager=True)
    with (
        learning(settings.detectors.anomaly, transport, store) if refit else nullcontext(),
        housekeeping(settings.housekeeping, store),
    ):
        run_stages(crew or node, cluster, transport, store, stop)


def run_node_stage(
    settings: Settings, transport: Transport, store: Store, stopping: Callable[[], bool]
) -> None:
    """The part of one process of a crew."""
    node = Role("samples", partial(NodeStage, settings), settings.worker, allowed=IN_CREW)
    Consumer(node, transport, store).run(stopping)


def _cluster_stage(settings: Settings, transport: Transport, store: Store, state: Frames | None) -> Stage:
    lanes = store.partition_lanes("samples", transport.stream_id("samples"), transport.partitions("samples"))
    return ClusterStage(settings, state, [lane.name for lane in lanes])


def run_stages(
    node: Role | Crew, cluster: Role, transport: Transport, store: Store, stop: threading.Event
) -> None:
    """If either loop fails, the other winds up and the error is raised here."""
    store.check_writable(allow_full=True)
    nodes_done = threading.Event()
    with (
        nullcontext() if transport.replayable else store.single_process(),
        ThreadPoolExecutor(1, "cluster-stage") as pool,
    ):
        sweep(store)
        clustering = pool.submit(Consumer(cluster, transport, store).run, nodes_done.is_set)
        try:
            run_nodes = Consumer(node, transport, store).run if isinstance(node, Role) else node
            run_nodes(lambda: stop.is_set() or clustering.done())
        finally:
            nodes_done.set()
        clustering.result()
