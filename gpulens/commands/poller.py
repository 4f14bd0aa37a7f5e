"""`gpulens poller`."""

import logging
from contextlib import closing
from typing import Annotated, Literal

import typer

from gpulens import options
from gpulens_core.errors import UserError
from gpulens_core.monitoring import serve
from gpulens_core.settings import load_settings
from gpulens_core.text import printable


def poller(
    kafka: options.Kafka = None,
    config: options.Config = None,
    scheduler: Annotated[
        Literal["slurm", "kubernetes"] | None,
        typer.Option(help="Which to ask. [default: the one found here]"),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="The same as its agents'. [default: default]")
    ] = None,
    duration: options.Duration = None,
    metrics: options.Metrics = None,
) -> None:
    """Send the scheduler's jobs and nodes to Kafka. Run one for each cluster."""
    from gpulens_core.transport.kafka import KafkaTransport
    from gpulens_producers.poller.loop import run_poller
    from gpulens_producers.poller.schedulers import open_survey, scheduler_of

    flags = {"kafka.bootstrap": kafka, "agent.scheduler": scheduler, "cluster": cluster}
    settings = load_settings(config, flags | {"monitoring.listen": metrics})
    if not (name := scheduler_of(settings)):
        raise UserError(
            "No scheduler was found here. Run this where squeue works, or name one: --scheduler slurm, "
            "or --scheduler kubernetes. See docs/jobs.md."
        )
    survey = open_survey(name, settings)
    with closing(KafkaTransport(settings.kafka)) as transport, serve(settings.monitoring):
        stop = options.stop_signal(duration)
        where = f"of cluster {settings.cluster} to {settings.kafka.bootstrap}"
        logging.info("Sending the %s jobs and nodes %s.", name, printable(where))
        run_poller(settings, name, survey, transport, stop)
