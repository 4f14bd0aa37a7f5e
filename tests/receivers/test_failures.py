"""Servers that fail, stall, drip and rate-limit, and what is said about them."""

import logging
import socket
import ssl
import subprocess
import threading
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_alerts.notification import DeliveryError, Refused, TryAgain
from gpulens_alerts.receivers import endpoint
from gpulens_alerts.receivers.apprise_url import AppriseUrl
from gpulens_alerts.receivers.failures import seconds_to_wait
from support.broker import free_port
from support.http_server import DRIP, HANG_UP, STALL, HttpServer, Reply, endless
from support.notifications import SECRET, TOKEN, notification, receiver

KINDS = ("webhook", "slack", "pagerduty", "alertmanager")
NOW = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture
def failure(caplog, capfd):
    """Sends, and gives the error, having checked that no secret is in it or in anything that was logged."""
    caplog.set_level(logging.DEBUG)

    def send(to):
        with pytest.raises(DeliveryError) as raised:
            to.send(notification())
        said = "".join([*traceback.format_exception(raised.value), caplog.text, *capfd.readouterr()])
        assert [secret for secret in (TOKEN, SECRET[6:], "127.0.0.1") if secret in said] == []
        return raised.value

    return send


@pytest.mark.parametrize("kind", KINDS)
def test_statuses_are_told_apart_and_an_echo_of_the_secrets_is_not_repeated(kind, server, failure):
    to, echo = receiver(kind, server.port), f"No /{TOKEN} for {SECRET}".encode()
    expected = dict.fromkeys((401, 404, 408, 429, 500, 503), TryAgain)
    for status, error in (expected | dict.fromkeys((400, 410, 413, 422), Refused)).items():
        server.script.append(Reply(status, {"Location": f"/{TOKEN}"}, echo))
        assert (type(raised := failure(to)), str(raised)[:8]) == (error, f"HTTP {status}")
    server.script.append(Reply(202))
    to.send(notification())


def test_slacks_word_for_the_trouble_is_passed_on_unless_it_is_part_of_the_url(server, failure):
    server.default = Reply(410, body=b"channel_is_archived")
    assert str(failure(receiver("slack", server.port))) == "HTTP 410 Gone (channel_is_archived)"
    to = receiver("slack", server.port, url=f"{server.url}/channel_is_archived")
    assert str(failure(to)) == "HTTP 410 Gone"


def test_retry_after_is_read_as_seconds_or_as_a_date(server, failure):
    to, later = receiver("webhook", server.port), datetime.now(UTC) + timedelta(minutes=30)
    server.script += [Reply(429, {"Retry-After": "7"}), Reply(503), Reply(429, {"Retry-After": "soon"})]
    assert [failure(to).retry_after_s for _ in range(3)] == [7, None, None]
    server.script.append(Reply(503, {"Retry-After": format_datetime(later, usegmt=True)}))
    assert 1500 < failure(to).retry_after_s <= 1800


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("Sun, 01 Mar 2026 00:01:00 GMT", 60),
        ("Sunday, 01-Mar-26 00:01:00 GMT", 60),
        ("Sun Mar  1 00:01:00 2026", 60),
        ("Sat, 28 Feb 2026 00:00:00 GMT", 0),
        ("1.5", 1.5),
        ("9" * 400, 3600),
        *((nonsense, None) for nonsense in ("-1", "nan", "²", "")),
    ],
)
def test_every_form_of_retry_after(header, seconds):
    assert seconds_to_wait(header, NOW) == seconds


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text() | st.from_regex(r"\d{1,3} Mar \d{1,12} \d\d:\d\d:\d\d [-+]\d{1,9}", fullmatch=True))
def test_any_retry_after_gives_a_bounded_wait_or_none(header):
    assert 0 <= (seconds_to_wait(header, NOW) or 0) <= 3600


@pytest.mark.parametrize("answer", [STALL, DRIP], ids=["stall", "drip"])
def test_the_deadline_covers_the_whole_try(answer, server, failure):
    server.default = answer
    error = failure(receiver("webhook", server.port, timeout_s=0.3))
    assert (type(error), str(error)) == (TryAgain, "no answer in 0.3 s")


def test_the_deadline_covers_a_name_look_up(server, failure, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: released.wait() and [])
    try:
        error = failure(receiver("webhook", 0, url=f"http://localhost:{server.port}/", timeout_s=0.2))
    finally:
        released.set()
    assert str(error) == "no answer in 0.2 s"


def test_an_endless_body_is_not_read(server, failure):
    to = receiver("webhook", server.port)
    server.script += [endless(b"HTTP/1.1 %d Well\r\n\r\n" % status, b"z" * 4096) for status in (200, 500)]
    to.send(notification())
    assert str(failure(to)) == "HTTP 500 Internal Server Error"


def test_broken_connections_are_tried_again_and_explained(server, failure):
    server.script += [HANG_UP, endless(f"{TOKEN}\r\n\r\n".encode(), b"z", 1)]
    errors = [failure(receiver("webhook", port)) for port in (server.port, server.port, free_port())]
    assert {type(error) for error in errors} == {TryAgain}
    not_http = "it closed the connection, or does not speak HTTP"
    assert list(map(str, errors)) == [not_http, not_http, "connection refused"]


def test_a_redirect_is_not_followed(server, failure):
    with HttpServer() as elsewhere:
        server.default = Reply(307, {"Location": elsewhere.url})
        for to in (
            receiver("alertmanager", server.port),
            AppriseUrl(f"json://127.0.0.1:{server.port}/{TOKEN}", 30),
        ):
            assert type(failure(to)) is Refused
        assert (len(server.requests), elsewhere.requests) == (2, [])


def test_apprise_is_held_to_the_same_rules(server, failure):
    url = f"json://127.0.0.1:{server.port}/{TOKEN}"
    server.script += [Reply(429, {"Retry-After": "7"}, TOKEN.encode()), HANG_UP, DRIP]
    limited, cut_off, slow = (failure(AppriseUrl(url, timeout_s)) for timeout_s in (30, 30, 1))
    assert {type(limited), type(cut_off), type(slow)} == {TryAgain}
    assert (limited.retry_after_s, str(slow)) == (7, "no answer in 1 s")


def test_a_certificate_must_be_trusted_and_a_sites_own_can_be(tmp_path, failure, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setattr(endpoint, "_trust", endpoint._trust.__wrapped__)
    with HttpServer(tls=context) as server:
        to = receiver("webhook", 0, url=f"{server.url}/{TOKEN}")
        assert str(failure(to)) == "its certificate is not trusted (self-signed certificate)"
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        to.send(notification())
        assert len(server.requests) == 1


def test_requests_are_spaced_for_a_service_that_limits_their_rate(server, monkeypatch):
    pauses = []
    monkeypatch.setattr(
        endpoint, "time", type("Clock", (), {"monotonic": lambda: 5.0, "sleep": pauses.append})
    )
    paced = endpoint.Endpoint(endpoint.checked_url(server.url), timeout_s=10, gap_s=1.0)
    paced.post(b"{}")
    paced.post(b"{}")
    assert pauses == [0, 1.0]
