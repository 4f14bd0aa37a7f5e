"""Reaching the brokers: addresses, TLS and SASL, deadlines, and errors that a person can act on."""

import logging
import random
import re
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from kafka import KafkaAdminClient, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from gpulens_core.errors import UserError
from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.transport.base import TransportUnavailable

T = TypeVar("T")

# The first release with topic ids. Naming a release also keeps clients from connecting as they are made.
OLDEST_BROKER = (2, 8)
_READ_BYTES = 2**20
_LOGIN_ERRORS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>[\w-]{1,63}(\.[\w-]{1,63})*\.?)):(\d{1,5})")

# kafka-python logs every retry as an error, and at DEBUG its whole configuration, password included.
logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)


class _Manager(KafkaConnectionManager):  # type: ignore[misc]
    """Gives up when its first login is refused. The original tries the same password until it times out."""

    _refusal: Exception | None = None

    def get_connection(self, node_id: object, *args: object, **options: object) -> Any:
        if self._refusal:
            raise self._refusal
        connection = super().get_connection(node_id, *args, **options)
        if self.cluster.is_bootstrap(node_id):
            connection.init_future.add_errback(self._note_failure)
        return connection

    async def _build_transport(self, node: object, timeout_at: float | None = None) -> Any:
        transport = await super()._build_transport(node, timeout_at)
        transport._sock_recv = lambda: _receive(transport._sock)
        return transport

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, _LOGIN_ERRORS) and not self.bootstrapped:
            self._refusal = error


def _receive(connection: socket.socket) -> tuple[bytes, Exception | None]:
    """What has arrived, or else why the connection is over.

    kafka-python's own drops an answer that it reads together with the hang-up, as a refused login often is.
    It also reads 4 KiB at a time, and after each read waits for a busy worker to hand back the interpreter.
    """
    pieces: list[bytes] = []
    try:
        while piece := connection.recv(_READ_BYTES):
            pieces.append(piece)
        error: Exception | None = errors.KafkaConnectionError("socket disconnected")
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        error = None
    except OSError as cause:
        error = errors.KafkaConnectionError(cause)
    return b"".join(pieces), None if pieces else error  # the next read finds the end again


class Network:
    """Goes to a client as its `kafka_client`, to get at what kafka-python's options do not reach."""

    def __init__(self) -> None:
        self.client: Any = None
        self._closed = False
        self._lock = threading.Lock()

    def __call__(self, **config: object) -> Any:
        with self._lock:
            if self._closed:
                raise TimeoutError
            selector = NetworkSelector(**config)
            self.client = KafkaNetClient(selector, _Manager(selector, **config))
        # The clients accept this option but never pass it on. A topic that the broker made by itself
        # would have one partition and the wrong clock.
        self.client.cluster.config["allow_auto_create_topics"] = False
        return self.client

    def close(self) -> None:
        """End the client's I/O thread, which fails any call that waits on it."""
        with self._lock:
            self._closed = True
        if self.client:
            self.client._net.stop()  # first: closing connections under the running thread is a race
            self.client.close()


class Connection:
    """Checks the settings when made, and connects only when asked."""

    def __init__(self, settings: KafkaSettings) -> None:
        _check_sasl(settings)
        self.settings = settings
        self._addresses = _parse_bootstrap(settings.bootstrap)
        self._tls = _tls_context(settings)
        self._last_reached = next(iter(self._addresses))

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.settings.sasl_mechanism else "") + ("SSL" if self._tls else "PLAINTEXT")

    def options(self, network: Network) -> dict[str, object]:
        """What every kind of client is made with."""
        return {
            "kafka_client": network,
            # Given all, a client picks one at random and may spend its whole time-out on a dead host.
            "bootstrap_servers": self._last_reached,
            "client_id": "gpulens",
            "request_timeout_ms": round(self.settings.timeout_s * 1000),
            "connections_max_idle_ms": 3_600_000,
            "reconnect_backoff_max_ms": 2000,
            "security_protocol": self.protocol,
            "ssl_context": self._tls,
            "sasl_mechanism": self.settings.sasl_mechanism,
            "sasl_plain_username": self.settings.sasl_username,
            "sasl_plain_password": self.settings.sasl_password,
        }

    def administer(self, work: Callable[[KafkaAdminClient], T]) -> T:
        """Do `work` on a connection of its own, within the time-out.

        It runs in a thread, since kafka-python puts no deadline on a name lookup or a TLS handshake.
        """
        outcome: Future[T] = Future()
        network = Network()
        timeout_s = self.settings.timeout_s

        def attempt() -> None:
            try:
                self._last_reached = self._find_listener()
                admin = KafkaAdminClient(**self.options(network), bootstrap_timeout_ms=timeout_s * 1000)
                outcome.set_result(work(admin))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=attempt, name="kafka-admin", daemon=True).start()
        try:
            return outcome.result(timeout_s)
        except (TimeoutError, errors.KafkaError) as error:
            raise self.explain(error) from error
        finally:
            # Not `admin.close`: a client that fails while being made leaves its thread and sockets behind.
            threading.Thread(target=network.close, name="kafka-close", daemon=True).start()

    def explain(self, error: Exception) -> TransportUnavailable | UserError:
        """A UserError where waiting will not help."""
        where = f"Kafka at {self.settings.bootstrap}"
        match error:
            case _ if isinstance(error, _LOGIN_ERRORS):
                return UserError(
                    f"{where} refused the login ({error}). "
                    "Check kafka.sasl_mechanism, kafka.sasl_username and kafka.sasl_password."
                )
            case errors.AuthorizationError():
                return UserError(f"{where} denies access ({error}). docs/kafka.md lists the rights needed.")
            case errors.InvalidSessionTimeoutError():
                return UserError(
                    f"{where} refuses kafka.session_timeout_s. By default it allows 6 to 1800 seconds."
                )
            case TimeoutError() | errors.KafkaTimeoutError() | errors.KafkaConnectionError():
                return TransportUnavailable(
                    f"{where} does not answer. If it is running, check kafka.tls, kafka.sasl_mechanism "
                    "and that its advertised.listeners can be reached from here."
                )
            case _:
                return TransportUnavailable(f"{where} failed: {error!r}.")

    def _find_listener(self) -> str:
        """An address that accepts a connection. kafka-python would retry to the end and hide the cause."""
        reasons = []
        patience_s = self.settings.timeout_s / (len(self._addresses) + 1)
        for address in random.sample(list(self._addresses), len(self._addresses)):
            host, port = self._addresses[address]
            try:
                with socket.create_connection((host, port), patience_s) as probe:
                    if self._tls:
                        self._tls.wrap_socket(probe, server_hostname=host.rstrip(".")).close()
                return address
            except ssl.SSLCertVerificationError as error:
                raise UserError(
                    f"The certificate of Kafka at {address} is not trusted: "
                    f"{error.verify_message.rstrip('.')}. Check kafka.tls_ca_file and the host's name."
                ) from error
            except OSError as error:
                reasons.append(f"{address} ({error.strerror or error})")
        fix = "Check the address" + (", that it speaks TLS" if self._tls else "")
        raise TransportUnavailable(
            f"Cannot reach Kafka at {', '.join(reasons)}. {fix} and that it is running."
        )


def _parse_bootstrap(bootstrap: str | None) -> dict[str, tuple[str, int]]:
    if not bootstrap:
        raise UserError("No broker is set. Pass --kafka HOST:PORT, or run `gpulens up`, which needs none.")
    addresses = {}
    for address in map(str.strip, bootstrap.split(",")):
        match = _ADDRESS.fullmatch(address) if address.isascii() else None
        if not match or not 0 < int(match[4]) < 2**16:
            # The text is not repeated, since a pasted URL may hold a password.
            raise UserError("--kafka (kafka.bootstrap) takes HOST:PORT, or several separated by commas.")
        addresses[address] = (match["ipv6"] or match["name"], int(match[4]))
    return addresses


def _check_sasl(settings: KafkaSettings) -> None:
    parts = (settings.sasl_mechanism, settings.sasl_username, settings.sasl_password)
    if any(parts) and not all(parts):
        raise UserError(
            "Set all of kafka.sasl_mechanism, kafka.sasl_username and kafka.sasl_password, or none."
        )


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext | None:
    ca, cert, key = settings.tls_ca_file, settings.tls_cert_file, settings.tls_key_file
    if not settings.tls:
        if ca or cert or key:
            raise UserError("A TLS file is set but TLS is off. Set kafka.tls = true.")
        return None
    if key and not cert:
        raise UserError("kafka.tls_key_file needs kafka.tls_cert_file.")
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise UserError(f"Cannot use kafka.tls_ca_file {ca}, which must be PEM: {error.strerror}.") from error
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")  # without one, OpenSSL would ask at the terminal
    except OSError as error:
        raise UserError(
            f"Cannot use kafka.tls_cert_file {cert} with the key in {key or cert}: {error.strerror}. "
            "Both must be PEM, and the key unencrypted."
        ) from error
    return context
