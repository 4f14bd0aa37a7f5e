"""A real HTTP server on loopback that records requests, and fails, stalls or rate-limits on demand.

with HttpServer() as server:
    server.script += [Reply(503), Reply(429, {"Retry-After": "7"}), STALL]   # then `server.default`
    post(server.url + "/any/path")
    server.wait_for(1)[0].json
"""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b"ok"

    def __call__(self, handler, closing):
        handler.send_response(self.status)
        for name, value in ({"Content-Length": len(self.body)} | self.headers).items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(self.body)


def endless(head, piece, pause_s=0.0):
    """An answer that starts with `head` and then repeats `piece` for as long as the client listens."""

    def answer(handler, closing):
        handler.wfile.write(head)
        while not closing.wait(pause_s):
            handler.wfile.write(piece)

    return answer


def _stall(handler, closing):
    closing.wait()


def _hang_up(handler, closing):
    pass


STALL, HANG_UP = _stall, _hang_up
DRIP = endless(b"HTTP/1.1 200 OK\r\nX-Slow: ", b"z", pause_s=0.02)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict  # with names in lower case
    body: bytes
    time: float
    accepted: bool  # answered with a 2xx status

    @property
    def json(self):
        return json.loads(self.body)


class HttpServer:
    def __init__(self, port=0, tls=None):
        self.requests = []
        self.script = []  # the next answers
        self.default = Reply()
        self._changed = threading.Condition()
        self._closing = threading.Event()
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def do_POST(self):
                owner._answer(self)

            do_GET = do_PUT = do_POST  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    @property
    def accepted(self):
        return [request for request in self.requests if request.accepted]

    def wait_for(self, count, timeout_s=60):
        """The accepted requests, once there are `count`."""
        self.wait_until(lambda: len(self.accepted) >= count, timeout_s)
        return self.accepted

    def wait_until(self, condition, timeout_s=60):
        """The first true value of `condition`, which is asked after each request."""
        with self._changed:
            value = self._changed.wait_for(condition, timeout_s)
        assert value, f"Still waiting after {len(self.requests)} requests"
        return value

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, handler):
        length = int(handler.headers.get("Content-Length", 0))
        if len(body := handler.rfile.read(length)) < length:  # the sender was killed
            return
        headers = {name.lower(): value for name, value in handler.headers.items()}
        with self._changed:
            answer = self.script.pop(0) if self.script else self.default
            accepted = isinstance(answer, Reply) and 200 <= answer.status < 300
            self.requests.append(Request(handler.command, handler.path, headers, body, time.time(), accepted))
            self._changed.notify_all()
        answer(handler, self._closing)
