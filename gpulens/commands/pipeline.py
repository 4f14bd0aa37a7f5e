"""`gpulens pipeline`."""

import logging
from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from gpulens import options
from gpulens.runtime import tune_for_throughput

log = logging.getLogger(__name__)


def pipeline(
    kafka: options.Kafka = None,
    store: options.Store = None,
    config: options.Config = None,
    duration: options.Duration = None,
    metrics: options.Metrics = None,
    processes: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Share the heavy work among this many, one for each core. [default: 1]"
        ),
    ] = None,
) -> None:
    """Turn the samples in Kafka into features and findings in the store. Start more to share the work."""
    tune_for_throughput()
    from gpulens.crew import run_crew
    from gpulens_core.monitoring import serve
    from gpulens_core.settings import load_settings
    from gpulens_core.store.layout import Store
    from gpulens_core.text import printable
    from gpulens_core.transport.kafka import KafkaTransport
    from gpulens_pipeline.worker import run_pipeline

    flags = {"kafka.bootstrap": kafka, "store": store, "monitoring.listen": metrics}
    settings = load_settings(config, flags | {"worker.processes": processes})
    crew = partial(run_crew, settings) if settings.worker.processes > 1 else None
    with closing(KafkaTransport(settings.kafka)) as transport, serve(settings.monitoring):
        opened = Store.create(settings.store)
        stop = options.stop_signal(duration)
        log.info(printable(f"Reading from Kafka at {settings.kafka.bootstrap} into {opened.root}."))
        run_pipeline(settings, transport, opened, stop, crew=crew)
    log.info("Stopped.")
