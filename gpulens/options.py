"""Flags that several commands share."""

import _thread
import signal
import threading
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from gpulens_core.text import as_text

# Text, not a Path, which would turn "s3://bucket" into a local folder.
Store = Annotated[
    str | None,
    typer.Option(
        metavar="DIR", help="The Parquet store: a folder or s3://BUCKET/PREFIX. [default: gpulens-store]"
    ),
]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, as TOML.")]
Kafka = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Brokers, separated by commas.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Duration = Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="Stop after this long.")]
Metrics = Annotated[  # for the setting "monitoring.listen"
    str | None,
    typer.Option(
        metavar="[HOST:]PORT", help="Serve /metrics and /healthz, on loopback unless HOST is given."
    ),
]


def names(given: list[str] | None) -> list[str]:
    """From a flag that may be repeated, or take several with commas."""
    return ",".join(given or ()).lower().replace(",", " ").split()


def print_json(value: object) -> None:
    """As bytes, since JSON is UTF-8 whatever the locale."""
    typer.echo(msgspec.json.format(msgspec.json.encode(_encodable(msgspec.to_builtins(value, enc_hook=str)))))


def _encodable(value: object) -> object:
    if isinstance(value, dict):
        return {_encodable(name): _encodable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return as_text(value) if isinstance(value, str) else value


def stop_signal(duration_s: float | None) -> threading.Event:
    """An event that Ctrl-C, SIGTERM or the end of `duration_s` sets."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # From a thread, since the handler may interrupt `stop.wait` while it holds the event's lock.
        signal.signal(number, lambda *_: _thread.start_new_thread(stop.set, ()))
    if duration_s is not None:
        timer = threading.Timer(min(duration_s, threading.TIMEOUT_MAX), stop.set)
        timer.daemon = True
        timer.start()
    return stop
