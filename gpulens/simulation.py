"""Plays a scenario into Kafka or a store, and tells what came of it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from hashlib import sha256
from pathlib import Path

import msgspec
import polars as pl
import typer

from gpulens.display import print_findings, print_table, print_wrapped
from gpulens.local_store import open_alone, unused_cluster
from gpulens.parts import Part
from gpulens_core import wire
from gpulens_core.errors import UserError
from gpulens_core.findings import clock, counted, finding_json, tally, worst_first
from gpulens_core.settings import Settings
from gpulens_core.store.read import read
from gpulens_core.text import duration
from gpulens_core.transport.base import Outgoing, Record, Topic
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.learning.learn import learn
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.stage import Stamp
from gpulens_pipeline.worker import run_pipeline
from gpulens_producers.simulator import Scenario, Simulator, Truth
from gpulens_producers.simulator.player import Player

_PROGRESS_STEPS = 100
_TWIN_GPUS, _TWIN_S = 128, 1200


@dataclass(frozen=True)
class Outcome:
    simulator: Simulator
    destination: str
    findings: pl.DataFrame | None  # None with Kafka, where a pipeline elsewhere makes them


class _SimulatedTransport(LocalTransport):
    """Silence is judged on arrival times, so here they pass at the simulation's pace.

    They never run backwards within a stream, so each simulation has its own, apart from that of `up`.
    """

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(clock=lambda: simulator.now_us)
        self._cluster = simulator.scenario.cluster

    def stream_id(self, topic: Topic) -> str:
        return self._cluster


def into_store(settings: Settings, scenario: Scenario, duration_s: float, stop: threading.Event) -> Outcome:
    store = open_alone(settings.store)
    cluster = unused_cluster(store, scenario.cluster, [settings.cluster])
    simulator = Simulator(replace(scenario, cluster=cluster))
    transport = _SimulatedTransport(simulator)
    # A refit comes by the wall clock, and so at a moment of the simulation that no rerun would repeat.
    with Part("pipeline", partial(run_pipeline, settings, transport, store, refit=False)) as pipeline:
        if any(fault.kind == "anomaly" for fault in scenario.faults):
            _teach(settings, scenario, transport)
        _play(Player(simulator, transport, pipeline.is_running), duration_s, stop)
    return Outcome(simulator, str(store.root), read(store, "findings").filter(cluster=cluster))


def _teach(settings: Settings, scenario: Scenario, transport: LocalTransport) -> None:
    """Hand the pipeline an anomaly model that a healthy cluster of the same make has taught."""
    twin = Simulator(replace(scenario, faults=(), submissions=(), gpus=_TWIN_GPUS, interval_s=10))
    stage = NodeStage(settings)
    stage.consume([Record(0, 0, each.ts, wire.encode(each)) for each in twin.messages(_TWIN_S)])
    if model := learn(stage.drain(Stamp("twin", 1, 0)).tables["features"], settings.detectors.anomaly):
        transport.publish("samples", [Outgoing(model, partition=0)])


def into_kafka(settings: Settings, scenario: Scenario, duration_s: float, stop: threading.Event) -> Outcome:
    # There is no store to ask which names are taken, so each scenario has its own.
    name = f"{scenario.cluster}-{sha256(repr((scenario, duration_s)).encode()).hexdigest()[:6]}"
    simulator = Simulator(replace(scenario, cluster=name))
    with closing(KafkaTransport(settings.kafka)) as transport:
        _play(Player(simulator, transport, worth_retrying=lambda: False), duration_s, stop)
    return Outcome(simulator, f"Kafka at {settings.kafka.bootstrap}", None)


def _play(player: Player, duration_s: float, stop: threading.Event) -> None:
    steps = range(1, _PROGRESS_STEPS + 1)
    with typer.progressbar(steps, label="Simulating", file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        for step in bar:
            player.play(duration_s * (step / _PROGRESS_STEPS), stop)
    player.close()


def check_truth_file(path: Path) -> None:
    """Before the run, so that a long one is not wasted."""
    with _writing(path):
        path.open("a").close()


def write_truth(path: Path, outcome: Outcome) -> None:
    with _writing(path):
        path.write_bytes(msgspec.json.format(msgspec.json.encode(outcome.simulator.truth)) + b"\n")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Give --truth another file.") from error


def outcome_json(outcome: Outcome) -> dict[str, object]:
    simulator, scenario, findings = outcome.simulator, outcome.simulator.scenario, outcome.findings
    return {
        "cluster": scenario.cluster,
        "seed": scenario.seed,
        "nodes": scenario.nodes,
        "gpus": scenario.gpus,
        "start": scenario.start,
        "end": scenario.start + timedelta(seconds=simulator.elapsed_s),
        "truth": simulator.truth,
        "use": _true_use(simulator),
        "findings": None if findings is None else list(map(finding_json, worst_first(findings).to_dicts())),
    }


def _true_use(simulator: Simulator) -> dict[str, float]:
    """Under the names that `gpulens report` gives them."""
    uses = simulator.use.values()
    return {
        "allocated_gpu_h": round(sum(use.gpu_seconds for use in uses) / 3600, 6),
        "energy_kwh": round(sum(use.energy_j for use in uses) / 3.6e6, 6),
    }


def _truth_row(truth: Truth) -> tuple[str, ...]:
    node = _and_more(truth.node, len(truth.nodes))
    gpus = ",".join(map(str, truth.gpus)) if len(truth.nodes) == 1 else f"all {len(truth.gpu_uuids)}"
    times = (clock(truth.start), clock(truth.end) if truth.end else "")
    return (truth.kind, truth.cause, node, gpus, _and_more(truth.job, len(truth.run_ids)), *times)


def _and_more(first: str, count: int) -> str:
    return first if count == 1 else f"{first} +{count - 1}"


def print_outcome(outcome: Outcome) -> None:
    simulator, scenario = outcome.simulator, outcome.simulator.scenario
    print_wrapped(
        f"Simulated {duration(simulator.elapsed_s)} of {counted(scenario.gpus, 'GPU')} on "
        f'{counted(scenario.nodes, "node")}, as cluster "{scenario.cluster}", into {outcome.destination}.'
    )
    print_wrapped(
        "Its jobs held {allocated_gpu_h:,.1f} GPU-hours and drew {energy_kwh:,.1f} kWh.".format(
            **_true_use(simulator)
        )
    )
    if simulator.truth:
        typer.echo()
        print_table(
            ("injected", "cause", "node", "GPUs", "job", "start (UTC)", "end"),
            map(_truth_row, simulator.truth),
        )
    typer.echo()
    if outcome.findings is not None:
        typer.echo(tally(outcome.findings) + ("\n" if outcome.findings.height else ""))
        print_findings(outcome.findings)
        return
    print_wrapped("A `gpulens pipeline` on that broker turns these samples into findings.")
    if any(truth.kind == "telemetry_gap" for truth in simulator.truth):
        print_wrapped("It judges silence on the broker's clock, so the gap, played fast, raises no finding.")
