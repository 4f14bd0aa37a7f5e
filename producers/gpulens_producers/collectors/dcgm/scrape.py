"""One GET of the exporter's page, bounded in time and size. It uses no proxy and follows no redirect."""

import socket
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import urlsplit

from gpulens_core.errors import UserError
from gpulens_core.text import size

MOST_BYTES = 4 * 2**20  # 56 MIG slices with 100 fields each take under 2 MiB


class BadScrape(Exception):
    """Its text says why the exporter gives no readings."""


class Address(NamedTuple):
    secure: bool
    host: str
    port: int
    path: str


def address_of(url: str) -> Address:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and " " not in url and "@" not in parts.netloc
        if is_plain and parts.scheme in ("http", "https") and parts.hostname:
            secure, path = parts.scheme == "https", "/metrics" if parts.path in ("", "/") else parts.path
            query = f"?{parts.query}" if parts.query else ""
            return Address(secure, parts.hostname, parts.port or (443 if secure else 80), path + query)
    raise UserError(
        "agent.dcgm_exporter_url must be such as http://127.0.0.1:9400/metrics, with no password."
    )


class Scrape:
    def __init__(self, address: Address, timeout_s: float) -> None:
        self._address, self._timeout_s = address, timeout_s
        self._socket: socket.socket | None = None

    def text(self) -> str:
        secure, host, port, path = self._address
        connect = HTTPSConnection if secure else HTTPConnection
        try:
            with closing(connect(host, port, timeout=self._timeout_s)) as connection:
                connection.connect()
                self._socket = connection.sock
                connection.request("GET", path, headers={"Accept": "text/plain", "User-Agent": "gpulens"})
                with connection.getresponse() as answer:
                    if answer.status != 200:
                        raise BadScrape(f"it answers HTTP {answer.status}")
                    body, missing = answer.read(MOST_BYTES + 1), answer.length
        except TimeoutError:
            raise self.overdue() from None
        except OSError as error:
            raise BadScrape(f"it cannot be reached: {error.strerror or error}") from None
        except (HTTPException, ValueError):
            raise BadScrape("its answer is not HTTP, or was cut short") from None
        if len(body) > MOST_BYTES:
            raise BadScrape(f"its answer is over {size(MOST_BYTES)}")
        if missing:
            raise BadScrape("its answer was cut short")
        return body.decode(errors="replace")

    def overdue(self) -> BadScrape:
        return BadScrape(f"it has not answered in {self._timeout_s:g} s")

    def abandon(self) -> None:
        """From another thread. A socket's time-out starts anew with each byte, so it ends no trickle."""
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
