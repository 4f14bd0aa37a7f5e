"""`gpulens simulate`."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpulens import options
from gpulens.parts import stop_signal_for_polars
from gpulens_core.errors import UserError
from gpulens_core.text import printable

if TYPE_CHECKING:
    from gpulens_producers.simulator import Scenario
    from gpulens_producers.simulator.causes import Cause

_DEFAULT_NODES = 8
_DAY_S = 86_400
_LONGEST_S = 366 * _DAY_S
_SHORTEST_DEFAULT_S = 1800
_SLOW_INTERVAL_S = 60  # between samples, for a fault that takes days


def simulate(
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The same seed gives the same cluster.")] = 0,
    gpus: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="GPUs, eight to a node. [default: 64, or what the faults need]"
        ),
    ] = None,
    nodes: Annotated[int | None, typer.Option(min=1, metavar="N", help="Nodes, in place of --gpus.")] = None,
    duration: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Simulated time, played as fast as it can be. [default: 1800, or what the faults need]",
        ),
    ] = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND[:CAUSE]",
            help="Inject a fault, such as thermal_throttling or io_contention:nfs. Repeat it for more.",
        ),
    ] = None,
    workload: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Run this trace's jobs: anything that `gpulens workload` reads."),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Such as 2026-01-31T12:00:00Z. [default: so that it ends now]"),
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the injected faults here, as JSON.")
    ] = None,
    kafka: options.Kafka = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Play a seeded cluster with known faults into Kafka, or through the pipeline into a store."""
    stop = stop_signal_for_polars()

    from gpulens import simulation
    from gpulens_core.settings import load_settings

    if kafka and store:
        raise UserError("Give --kafka or --store, not both: with Kafka, `gpulens pipeline` writes the store.")
    settings = load_settings(config, {"kafka.bootstrap": kafka, "store": store})
    duration = _duration_s(duration, fault or [])
    scenario = _scenario(seed, gpus, nodes, duration, fault or [], start)
    if workload is not None:
        scenario = _with_workload(scenario, workload, duration)
    if truth:
        simulation.check_truth_file(truth)
    play = simulation.into_kafka if settings.kafka.bootstrap and not store else simulation.into_store
    outcome = play(settings, scenario, duration, stop)
    if truth:
        simulation.write_truth(truth, outcome)
    if as_json:
        options.print_json(simulation.outcome_json(outcome))
    else:
        simulation.print_outcome(outcome)


def _causes(faults: list[str]) -> list["Cause"]:
    from gpulens_producers.simulator.causes import find_cause

    return [find_cause(kind, name or None) for kind, _, name in (text.partition(":") for text in faults)]


def _duration_s(given_s: float | None, faults: list[str]) -> float:
    if given_s is None:
        return max([_SHORTEST_DEFAULT_S, *(2 * cause.lasts_s for cause in _causes(faults))])
    if not 0 < given_s <= _LONGEST_S:
        raise UserError(f"--duration must be above 0 and at most {_LONGEST_S:,} seconds, which is a year.")
    return given_s


def _scenario(
    seed: int, gpus: int | None, nodes: int | None, duration_s: float, named: list[str], start: str | None
) -> "Scenario":
    from gpulens_producers.simulator import Fault, Scenario
    from gpulens_producers.simulator.scenario import GPUS_PER_NODE

    if gpus and nodes:
        raise UserError("Give --gpus or --nodes, not both.")
    causes = _causes(named)
    # A quarter to show what is normal, a half for the fault and a quarter to recover.
    faults = tuple(Fault(cause.kind, cause.name, duration_s / 4, duration_s / 2) for cause in causes)
    return Scenario(
        seed=seed,
        gpus=gpus or GPUS_PER_NODE * (nodes or max(_DEFAULT_NODES, Scenario.nodes_needed(faults))),
        faults=faults,
        interval_s=_SLOW_INTERVAL_S if any(cause.lasts_s > _DAY_S for cause in causes) else 1.0,
        start=_parse_time(start)
        if start is not None
        else (datetime.now(UTC) - timedelta(seconds=duration_s)).replace(microsecond=0),
    )


def _with_workload(scenario: "Scenario", source: str, duration_s: float) -> "Scenario":
    from gpulens_planner.workload.excerpt import excerpt
    from gpulens_planner.workload.reading import read_workload

    submissions, notes = excerpt(read_workload(source), duration_s, scenario.healthy_gpus)
    for note in notes:
        typer.echo(printable(note), err=True)
    return replace(scenario, submissions=submissions)


def _parse_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UserError(f"--start {text!r} is not a time such as 2026-01-31T12:00:00Z.") from None
