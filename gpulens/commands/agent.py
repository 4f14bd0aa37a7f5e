"""`gpulens agent`."""

import logging
from contextlib import closing
from typing import Annotated

import typer

from gpulens import options
from gpulens_core.monitoring import serve
from gpulens_core.settings import load_settings
from gpulens_core.text import printable

Node = Annotated[
    str | None, typer.Option(metavar="NAME", help="This node's name. [default: Slurm's, else the host name]")
]
Cluster = Annotated[str | None, typer.Option(metavar="NAME", help="Its cluster's name. [default: default]")]


def agent(
    kafka: options.Kafka = None,
    config: options.Config = None,
    node: Node = None,
    cluster: Cluster = None,
    duration: options.Duration = None,
    metrics: options.Metrics = None,
) -> None:
    """Sample this node's GPUs, host and jobs, and send them to Kafka."""
    from gpulens_core.transport.kafka import KafkaTransport
    from gpulens_producers.agent import run_agent
    from gpulens_producers.agent.schedulers import reported_name

    flags = {"kafka.bootstrap": kafka, "agent.node": node, "cluster": cluster, "monitoring.listen": metrics}
    settings = load_settings(config, flags)
    with closing(KafkaTransport(settings.kafka)) as transport, serve(settings.monitoring):
        stop = options.stop_signal(duration)
        where = f"{reported_name(settings)} of cluster {settings.cluster} to {settings.kafka.bootstrap}"
        logging.info("Sending node %s.", printable(where))
        run_agent(settings, transport, stop)
