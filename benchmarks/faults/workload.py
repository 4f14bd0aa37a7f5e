"""The simulated nodes, and the findings that an undisturbed pipeline makes of the steady ones."""

import threading
from collections import defaultdict
from pathlib import Path

from gpulens_core import wire
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.worker import run_pipeline
from gpulens_producers.simulator import Fault, Scenario, Simulator

from .tapes import TICK_S

STEADY, ROUGH = "steady", "rough"  # clusters: faults change what the rough one's nodes send
Tapes = dict[str, list[wire.Message]]

# A verdict of one node, a verdict of a job across nodes, and an event. The short form has the first two.
_TROUBLES = (
    Fault("thermal_throttling", start_s=150, duration_s=200, strength=1),
    Fault("straggler", start_s=300, duration_s=None, strength=1),
    Fault("hardware_fault", start_s=700),
    Fault("io_contention", start_s=500, duration_s=400, strength=1),
)


def troubles(*, short: bool) -> tuple[Fault, ...]:
    return _TROUBLES[:2] if short else _TROUBLES


def steady_tapes(seed: int, *, short: bool) -> Tapes:
    faults = troubles(short=short)
    simulator = Simulator(Scenario(seed, 8 * Scenario.nodes_needed(faults), faults, cluster=STEADY))
    tapes = defaultdict(list)
    for message in (*simulator.messages(600 if short else 1500), *simulator.closing_messages()):
        tapes[message.node].append(message)
    return dict(tapes)


def rough_tape(seed: int) -> list[wire.Message]:
    return list(Simulator(Scenario(seed, gpus=2, cluster=ROUGH)).messages(60 * TICK_S))


def run_undisturbed(settings: Settings, tapes: Tapes, store: Path) -> None:
    """With one worker, one partition and no broker."""
    transport, stop = LocalTransport(), threading.Event()
    in_time = sorted((message for tape in tapes.values() for message in tape), key=lambda each: each.ts)
    transport.publish("samples", [Outgoing(wire.encode(message)) for message in in_time])
    stop.set()
    run_pipeline(settings, transport, Store.create(str(store)), stop, refit=False)
