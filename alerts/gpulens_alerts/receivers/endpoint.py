"""One POST with a deadline. The URL is a secret, so no library's or server's own words are passed on."""

import asyncio
import logging
import math
import os
import re
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import closing
from functools import cache

import httpx

from gpulens_alerts.notification import DeliveryError, TryAgain
from gpulens_alerts.receivers.failures import failure_of
from gpulens_core.errors import UserError

_HEADERS = {"Content-Type": "application/json", "User-Agent": "gpulens", "Accept-Encoding": "identity"}
_ERROR_WORD = re.compile(rb"[a-z]{1,15}(_[a-z]{1,15}){1,4}")  # such as Slack's "channel_is_archived"


def checked_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) < 2**16:
            return parsed
    except (httpx.InvalidURL, ValueError):
        pass
    raise UserError("its `url` is not of the form https://HOST/PATH.")


class Endpoint:
    """`gap_s` is the least time between two requests, for a service that limits their rate."""

    def __init__(self, url: httpx.URL, timeout_s: float, gap_s: float = 0.0) -> None:
        self._url, self._timeout_s, self._gap_s = url, timeout_s, gap_s
        self._posted_s = -math.inf
        for name in ("httpx", "httpcore"):  # they log each request's URL
            logging.getLogger(name).setLevel(logging.WARNING)

    def post(self, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        time.sleep(max(self._posted_s + self._gap_s - time.monotonic(), 0))
        self._posted_s = time.monotonic()
        # httpx's own time-outs start anew with each byte, and only a coroutine can be stopped in mid-read.
        # Not asyncio.run, which would wait for a name look-up that hangs.
        with closing(asyncio.new_event_loop()) as loop:
            try:
                failure = loop.run_until_complete(self._exchange(body, _HEADERS | dict(headers or {})))
            except TimeoutError:
                failure = TryAgain(f"no answer in {self._timeout_s:g} s")
            except Exception as error:  # also for a proxy setting that httpx cannot use
                failure = TryAgain(_explain(error))
            loop.run_until_complete(loop.shutdown_asyncgens())
        if failure:
            raise failure

    async def _exchange(self, body: bytes, headers: dict[str, str]) -> DeliveryError | None:
        async with (
            httpx.AsyncClient(verify=_trust(), timeout=None, follow_redirects=False) as client,
            asyncio.timeout(self._timeout_s),
            client.stream("POST", self._url, content=body, headers=headers) as answer,
        ):
            if answer.is_success:
                return None
            word = await _error_word(answer)
        echoed = word and any(word in sent for sent in (str(self._url), body.decode(), *headers.values()))
        return failure_of(answer.status_code, answer.headers.get("Retry-After"), None if echoed else word)


async def _error_word(answer: httpx.Response) -> str | None:
    """From the body's first piece, if that comes with the head. Nothing more is ever read."""
    try:
        piece = await asyncio.wait_for(anext(answer.aiter_raw(), b""), 0.05)
    except (TimeoutError, httpx.HTTPError):
        return None
    return piece.decode() if _ERROR_WORD.fullmatch(piece) else None


@cache
def _trust() -> ssl.SSLContext:
    """The public authorities, and the system's, which has a site's own."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


def _explain(error: Exception) -> str:
    cause: BaseException | None = error
    while cause:
        match cause:
            case ssl.SSLCertVerificationError():
                return f"its certificate is not trusted ({cause.verify_message.partition(',')[0]})"
            case ssl.SSLError() if cause.reason:
                return f"TLS failed ({cause.reason})"
            case socket.gaierror():
                return "its host name cannot be resolved"
            case OSError(errno=int(number)) if not isinstance(cause, ssl.SSLError):
                return os.strerror(number).lower()
            case BaseExceptionGroup():  # one failure for each of the host's addresses
                cause = cause.exceptions[0]
            case _:
                cause = cause.__cause__ or cause.__context__
    if isinstance(error, httpx.RemoteProtocolError):
        return "it closed the connection, or does not speak HTTP"
    return f"the request failed ({type(error).__name__})"
