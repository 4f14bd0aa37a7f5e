"""The load of `load.py` as Prometheus would scrape it. Pages are written beforehand, so serving is cheap."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from typing import NamedTuple

import numpy as np

from gpulens_core import wire
from gpulens_core.metrics import METRICS
from gpulens_core.records import Subject
from gpulens_producers.simulator import Simulator

from . import load

PREFIXES = {"gpu_samples": "gpu_", "host_samples": "node_", "cgroup_samples": "container_"}
_NAMES = {(table, m.id): prefix + m.name for table, prefix in PREFIXES.items() for m in METRICS[table]}
XID = "gpu_xid"  # an event to gpulens, and a gauge to dcgm-exporter
NAMES = (*_NAMES.values(), XID)
_SECONDS = 10


class Page(NamedTuple):
    text: bytes
    values: int


def labels_of(node: str, subject: Subject) -> str:
    """Those of dcgm-exporter, cAdvisor and node_exporter, less the driver's version and the pod's."""
    labels = {
        "gpu": subject.gpu,
        "UUID": subject.gpu_uuid,
        "pci_bus_id": subject.pci_bus_id,
        "device": None if subject.gpu is None else f"nvidia{subject.gpu}",
        "modelName": subject.gpu_model,
        "id": subject.cgroup,
        "Hostname": node,
        "hpc_job": subject.job,
    }
    return ",".join(f"{name}={json.dumps(str(text))}" for name, text in labels.items() if text is not None)


def _rows(node: str, block: wire.Block) -> Iterator[tuple[int, list[str]]]:
    """Each row's lines, with the place of its time among the block's times."""
    labels = [labels_of(node, subject) for subject in block.subjects]
    names = [_NAMES[block.table, field] for field in block.fields]
    _, places = np.unique(np.frombuffer(block.ts, "<i8"), return_inverse=True)
    values = np.frombuffer(block.values, "<f8").reshape(len(names), block.rows).T.tolist()
    for place, index, row in zip(places, np.frombuffer(block.subject_index, "<u2"), values, strict=True):
        own = labels[index]
        lines = [f"{name}{{{own}}} {x!r}".removesuffix(".0") for name, x in zip(names, row, strict=True)]
        if block.table == "gpu_samples":
            lines.append(f'{XID}{{{own},err_code="0"}} 0')
        yield int(place), lines


def pages_of(gpus: int, nodes_per_target: int) -> list[list[Page]]:
    """For each target, a page for each simulated second."""
    pages: dict[int, list[Page]] = defaultdict(list)
    for messages in load.ticks(Simulator(load.scenario(gpus)), _SECONDS):
        for target, first in enumerate(range(0, len(messages), nodes_per_target)):
            seconds: dict[int, list[str]] = defaultdict(list)
            for message in messages[first : first + nodes_per_target]:
                for block in message.blocks:
                    for place, lines in _rows(message.node, block):
                        seconds[place] += lines
            pages[target] += (
                Page("\n".join([*lines, ""]).encode(), len(lines)) for lines in seconds.values()
            )
    return list(pages.values())


class Exporter(ThreadingHTTPServer):
    """Target N is at /N. Each scrape gets its next page, round and round, and never compressed."""

    request_queue_size = 1024

    def __init__(self, pages: list[list[Page]]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages = {f"/{target}": cycle(own) for target, own in enumerate(pages)}
        self.served: list[int] = []  # the values in each answer
        self.dry = False  # gives empty pages, so that both sides' counts come to rest

    def handle_error(self, request: object, client_address: object) -> None:
        """Prometheus hung up. If that was in a scrape, it counts the failure itself."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Exporter

    def do_GET(self) -> None:
        page = Page(b"", 0) if self.server.dry else next(self.server.pages[self.path])
        self.server.served.append(page.values)
        self.send_response_only(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.send_header("Content-Length", str(len(page.text)))
        self.end_headers()
        self.wfile.write(page.text)


@contextmanager
def serving(pages: list[list[Page]]) -> Iterator[Exporter]:
    with Exporter(pages) as exporter:
        threading.Thread(target=exporter.serve_forever, args=(0.05,)).start()
        try:
            yield exporter
        finally:
            exporter.shutdown()
