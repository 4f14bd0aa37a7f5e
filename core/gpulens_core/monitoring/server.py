"""The HTTP server behind /metrics and /healthz."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpulens_core.errors import UserError
from gpulens_core.monitoring import health
from gpulens_core.monitoring.series import Counter, snapshot

log = logging.getLogger(__name__)


class _Ours(Collector):
    def collect(self) -> Iterator[Metric]:
        for series, values in snapshot().items():
            kind = CounterMetricFamily if isinstance(series, Counter) else GaugeMetricFamily
            family = kind(series.name, series.meaning, labels=series.label_names)
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family
        stuck = GaugeMetricFamily("gpulens_loop_stuck", "1 if the loop no longer turns.", labels=["loop"])
        loops = health.loops()
        for name in dict.fromkeys(loop.name for loop in loops):
            stuck.add_metric([name], any(loop.is_stuck for loop in loops if loop.name == name))
        yield stuck


def _metrics() -> bytes:
    registry = CollectorRegistry()
    registry.register(_Ours())
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _health() -> tuple[HTTPStatus, str]:
    loops = health.loops()
    if stuck := [f"{loop.name}: stuck for {loop.silent_s:.0f} s" for loop in loops if loop.is_stuck]:
        return HTTPStatus.SERVICE_UNAVAILABLE, "\n".join(stuck)
    return (HTTPStatus.OK, "ok") if loops else (HTTPStatus.SERVICE_UNAVAILABLE, "starting or stopping")


class _Handler(BaseHTTPRequestHandler):
    timeout = 10  # or a client that says nothing would hold its thread for ever

    def handle(self) -> None:
        with suppress(ConnectionError):  # a scraper that gave up
            super().handle()

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                self._answer(HTTPStatus.OK, _metrics(), "text/plain; version=0.0.4; charset=utf-8")
            case "/healthz":
                status, text = _health()
                self._answer(status, f"{text}\n".encode())
            case _:
                self._answer(HTTPStatus.NOT_FOUND, b"gpulens serves /metrics and /healthz here.\n")

    do_HEAD = do_GET  # noqa: N815

    def _answer(self, status: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)


@contextmanager
def serving(host: str, port: int) -> Iterator[None]:
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        server = _Server(host, port)
    except OSError as error:
        raise UserError(
            f"Cannot serve metrics on {address}: {error.strerror}. Give another address with --metrics."
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
        log.info("Serving http://%s/metrics and /healthz.", address)
        try:
            yield
        finally:
            server.shutdown()
