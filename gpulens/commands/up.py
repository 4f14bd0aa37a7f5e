"""`gpulens up`."""

import math
import shlex
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from gpulens import options
from gpulens.commands.alert_controls import Webhook
from gpulens.parts import Part, stop_signal_for_polars
from gpulens_core.errors import UserError
from gpulens_core.text import printable

if TYPE_CHECKING:
    from subprocess import Popen

    from gpulens_core.settings import Settings
    from gpulens_core.store.layout import Store
    from gpulens_core.transport.base import Transport

_HOST = "127.0.0.1"
_POLL_S = 0.5
_QUEUE_BYTES = 64 * 2**20  # room for the demo's whole history, so that the agent never waits behind it


def up(
    demo: Annotated[
        bool, typer.Option("--demo", help="Add a simulated cluster, with half an hour of history.")
    ] = False,
    duration: options.Duration = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The dashboard's port.")] = 8501,
    no_dashboard: Annotated[bool, typer.Option("--no-dashboard", help="Serve no dashboard.")] = False,
    webhook: Webhook = None,
    store: options.Store = None,
    config: options.Config = None,
    metrics: options.Metrics = None,
) -> None:
    """Run the agent, the pipeline, alerts and the dashboard on this machine, with no broker."""
    stop = stop_signal_for_polars()

    from gpulens.local_store import open_alone
    from gpulens_alerts.service import alerting
    from gpulens_core.monitoring import serve
    from gpulens_core.settings import load_settings
    from gpulens_dashboard.server import dashboard_url, start_dashboard
    from gpulens_producers.poller.schedulers import scheduler_of

    flags = {"store": store, "alerts.webhook": webhook, "monitoring.listen": metrics}
    settings = load_settings(config, flags)
    url = None if no_dashboard else dashboard_url(settings, _HOST, port)
    if settings.alerts.dashboard_url is None:
        settings = replace(settings, alerts=replace(settings.alerts, dashboard_url=url))
    start_alerts = alerting(settings)
    opened = open_alone(settings.store)
    with ExitStack() as running:
        # First, so that a port in use is refused before anything is written. Leaving the block ends it.
        server = None if no_dashboard else running.enter_context(start_dashboard(settings, _HOST, port))
        running.enter_context(serve(settings.monitoring))

        from gpulens.announcer import Announcer
        from gpulens_core.store import disk

        announcer = Announcer(opened)
        running.callback(announcer.announce)  # what the last commit brings
        # Before the pipeline, so that it stops after it and tells of that commit too.
        alerts = running.enter_context(Part("alerting", start_alerts(opened)))
        scheduler = scheduler_of(settings)
        parts, demo_cluster = _start_parts(running, settings, opened, demo, scheduler)
        _introduce(settings, opened, url, demo_cluster, scheduler)
        deadline = time.monotonic() + (math.inf if duration is None else duration)
        while time.monotonic() < deadline and all(part.is_running() for part in (alerts, *parts)):
            if stop.wait(min(max(_POLL_S, disk.rest_s(opened.root)), deadline - time.monotonic())):
                break
            _check_dashboard(server)
            announcer.announce()
        typer.echo("\nStopping: committing what is queued.")
    typer.echo()
    typer.echo(printable(f"Stopped. Everything is in {opened.root}."))


def _start_parts(
    running: ExitStack, settings: "Settings", store: "Store", demo: bool, scheduler: str | None
) -> tuple[list[Part], str | None]:
    """Also returns the name of the demo's cluster."""
    from gpulens.local_store import unused_cluster
    from gpulens_core.transport.local import LocalTransport
    from gpulens_pipeline.worker import run_pipeline
    from gpulens_producers.agent import run_agent
    from gpulens_producers.poller.loop import run_poller
    from gpulens_producers.poller.schedulers import survey_when_asked

    transport = LocalTransport(capacity_bytes=_QUEUE_BYTES)
    pipeline = Part("pipeline", partial(run_pipeline, settings, transport, store))
    parts = [pipeline, Part("agent", partial(run_agent, settings, transport, spool=False))]
    if scheduler:
        survey = survey_when_asked(scheduler, settings)
        parts.append(Part("poller", partial(run_poller, settings, scheduler, survey, transport)))
    cluster = unused_cluster(store, "demo", [settings.cluster]) if demo else None
    if cluster:
        parts.append(Part("simulator", partial(_play_demo, cluster, transport, pipeline.is_running)))
    return [running.enter_context(part) for part in parts], cluster


def _play_demo(
    cluster: str, transport: "Transport", pipeline_is_running: Callable[[], bool], stop: threading.Event
) -> None:
    from gpulens_producers.simulator import Simulator
    from gpulens_producers.simulator.demo import HISTORY_S, demo_scenario
    from gpulens_producers.simulator.player import Player

    player = Player(Simulator(demo_scenario(cluster, datetime.now(UTC))), transport, pipeline_is_running)
    player.play(HISTORY_S)  # whole, however soon the stop comes
    player.play_live(stop)
    player.close()


def _check_dashboard(server: "Popen[bytes] | None") -> None:
    if server and server.poll() is not None:
        raise UserError(
            f"The dashboard stopped with status {server.returncode}. "
            "See the lines above, or run without it: --no-dashboard."
        )


def _introduce(
    settings: "Settings", store: "Store", url: str | None, demo_cluster: str | None, scheduler: str | None
) -> None:
    flag = f"--store {shlex.quote(str(store.root))}"
    sql = "SELECT cluster, node, count(*) AS samples FROM host_samples GROUP BY ALL ORDER BY ALL"
    receivers = ", ".join(receiver.name for receiver in settings.alerts.all_receivers())
    lines = [
        url and f"Dashboard  {url}",
        f"Store      {store.root}",
        f'Watching   this machine, as cluster "{settings.cluster}"',
        scheduler and f"           the jobs and nodes that {scheduler.title()} has",
        demo_cluster and f'           64 simulated GPUs, from half an hour ago, as cluster "{demo_cluster}"',
        f"Alerts     to {receivers}" if receivers else "Alerts     to no one: add --webhook URL",
        f"Next       gpulens findings {flag}",
        f'           gpulens query {flag} "{sql}"',
        "           gpulens doctor  (what can be read on this machine)",
        "Findings appear below as they open. Ctrl-C stops.",
    ]
    for line in filter(None, lines):
        typer.echo(printable(line))
