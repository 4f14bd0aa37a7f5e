"""TLS, SASL and access rights, against a real broker that demands them."""

import logging
import shutil
import subprocess
import time
from contextlib import ExitStack, closing, suppress

import pytest
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from msgspec.structs import replace

from gpulens_core.errors import UserError
from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.transport import kafka_connection
from gpulens_core.transport.base import TransportUnavailable
from gpulens_core.transport.kafka import KafkaTransport
from support.broker import HOST, Broker, free_port
from support.subscriptions import numbered, publish_when_possible, read, until, values, wait_until

PASSWORD = "correct horse,=battery"
# The rights that docs/kafka.md lists. "owner" may do anything.
RIGHTS = [
    ("agent", ResourceType.TOPIC, ACLResourcePatternType.LITERAL, "gpulens.samples", ACLOperation.WRITE),
    ("pipeline", ResourceType.TOPIC, ACLResourcePatternType.PREFIXED, "gpulens.", ACLOperation.WRITE),
    ("pipeline", ResourceType.TOPIC, ACLResourcePatternType.PREFIXED, "gpulens.", ACLOperation.READ),
    ("pipeline", ResourceType.GROUP, ACLResourcePatternType.PREFIXED, "gpulens.", ACLOperation.READ),
]


def make_certificate(folder):
    """One that signs itself, and serves as authority, broker and client."""
    if not shutil.which("openssl"):
        pytest.skip("The TLS tests need openssl: apt-get install openssl")
    subprocess.run(
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out cert.pem -subj /CN=owner "
        f"-addext subjectAltName=IP:{HOST}".split(),
        cwd=folder,
        check=True,
        capture_output=True,
    )
    (folder / "both.pem").write_text((folder / "key.pem").read_text() + (folder / "cert.pem").read_text())


def grant(admin):
    admin.alter_user_scram_credentials(
        [
            UserScramCredentialUpsertion(user, mechanism, PASSWORD)
            for user, mechanism in [
                ("owner", ScramMechanism.SCRAM_SHA_512),
                ("pipeline", ScramMechanism.SCRAM_SHA_512),
                ("agent", ScramMechanism.SCRAM_SHA_256),
            ]
        ]
    )
    admin.create_acls(
        [
            ACL(f"User:{user}", "*", operation, ACLPermissionType.ALLOW, ResourcePattern(kind, name, match))
            for user, kind, match, name, operation in RIGHTS
        ]
    )


@pytest.fixture(scope="module")
def secured(kafka_installed, tmp_path_factory):
    """The broker's folder and its ports by protocol."""
    folder = tmp_path_factory.mktemp("secure")
    make_certificate(folder)
    ports = {"SASL_SSL": free_port(), "SSL": free_port()}
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    plain = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_owner="{PASSWORD}";'
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "both.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "cert.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN",
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:owner;User:CN=owner",
    }
    with Broker(folder, listeners=ports, properties=properties) as broker:
        with KafkaAdminClient(bootstrap_servers=broker.bootstrap) as admin:
            grant(admin)
            wait_until(lambda: len(admin.describe_user_scram_credentials()) == 3, "the users")
        yield folder, ports


@pytest.fixture
def log_in(secured):
    folder, ports = secured
    settings = KafkaSettings(
        bootstrap=f"{HOST}:{ports['SASL_SSL']}",
        tls=True,
        tls_ca_file=str(folder / "cert.pem"),
        sasl_mechanism="SCRAM-SHA-512",
        sasl_username="owner",
        sasl_password=PASSWORD,
        partitions=1,
    )
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(closing(KafkaTransport(replace(settings, **changes))))


def round_trip(transport):
    transport.publish("samples", numbered(range(3)))
    return values(read(transport.subscribe("samples"), 3))


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "PLAIN"])
def test_messages_travel_over_tls_and_sasl_and_the_password_reaches_no_log(log_in, mechanism, caplog):
    caplog.set_level(logging.DEBUG)
    transport = log_in(sasl_mechanism=mechanism, topic_prefix=mechanism, group=mechanism)
    assert round_trip(transport) == [b"0", b"1", b"2"]
    assert "SASL_SSL" in transport.check()
    assert PASSWORD not in caplog.text + transport.check()


def test_a_client_certificate_is_a_login(log_in, secured):
    folder, ports = secured
    no_sasl = dict.fromkeys(["sasl_mechanism", "sasl_username", "sasl_password"])
    mutual = no_sasl | {"bootstrap": f"{HOST}:{ports['SSL']}", "topic_prefix": "mutual", "group": "mutual"}
    transport = log_in(**mutual, tls_cert_file=str(folder / "cert.pem"), tls_key_file=str(folder / "key.pem"))
    assert round_trip(transport) == [b"0", b"1", b"2"]
    with pytest.raises(TransportUnavailable, match=r"kafka\.tls"):
        log_in(**mutual, timeout_s=2).check()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sasl_password": "hunter2"}, "refused the login"),
        ({"tls_ca_file": None}, "is not trusted: self.signed certificate"),
    ],
)
def test_a_bad_login_stops_a_reader_but_a_sender_may_try_again(log_in, changes, cause, caplog):
    caplog.set_level(logging.DEBUG)
    transport = log_in(**changes)
    with pytest.raises(UserError, match=cause) as refusal:
        transport.subscribe("samples")
    with pytest.raises(TransportUnavailable, match=cause):
        transport.publish("samples", numbered(range(1)))
    assert "hunter2" not in f"{refusal.value} {refusal.value.__cause__} {caplog.text}"


def test_a_busy_client_still_hears_that_its_login_was_refused(log_in, monkeypatch):
    receive = kafka_connection._receive

    def receive_after_the_broker_has_hung_up(connection):
        time.sleep(0.3)
        return receive(connection)

    monkeypatch.setattr(kafka_connection, "_receive", receive_after_the_broker_has_hung_up)
    with pytest.raises(UserError, match="refused the login"):
        log_in(sasl_password="hunter2").check()


def test_a_certificate_for_another_name_is_not_trusted(log_in, secured):
    with pytest.raises(UserError, match="Hostname mismatch"):
        log_in(bootstrap=f"localhost:{secured[1]['SASL_SSL']}").check()


def test_forgetting_tls_points_at_the_setting(log_in):
    with pytest.raises(TransportUnavailable, match=r"kafka\.tls"):
        log_in(tls=False, tls_ca_file=None, timeout_s=2).check()


def test_the_least_rights_are_enough_once_the_topics_exist(log_in):
    agent = log_in(sasl_mechanism="SCRAM-SHA-256", sasl_username="agent")
    pipeline = log_in(sasl_username="pipeline")
    with pytest.raises(UserError, match=r"kafka-topics\.sh .* --topic gpulens\.samples .*LogAppendTime"):
        pipeline.subscribe("samples")
    with pytest.raises(TransportUnavailable, match="will not create it"):
        agent.publish("samples", numbered(range(1)))

    log_in().partitions("samples")
    publish_when_possible(agent, numbered(range(2)))
    assert values(read(pipeline.subscribe("samples"), 2)) == [b"0", b"1"]
    assert "configuration not checked" in agent.check()
    assert "gpulens.summaries: no access" in agent.check()

    outsider = log_in(sasl_username="pipeline", group="other").subscribe("samples")
    with pytest.raises(UserError, match=r"denies access.*other\.samples"):  # noqa: PT012
        for _ in until(lambda: False, "the refusal"):
            with suppress(TransportUnavailable):
                outsider.poll(0.1)
