"""Settings that cannot work are refused before any connection is made."""

import pytest
from rich.pretty import pretty_repr

from gpulens_core.errors import UserError
from gpulens_core.settings import load_settings
from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.transport.kafka import KafkaTransport


@pytest.mark.parametrize("bootstrap", ["a:1", "kafka-0.example.:19092, 10.0.0.2:19092", "[::1]:19092"])
def test_addresses_are_accepted_without_connecting(bootstrap):
    KafkaTransport(KafkaSettings(bootstrap=bootstrap)).close()


@pytest.mark.parametrize(
    "bootstrap", ["host", "host:", ":1", "a:0", "a:65536", "a:x", "a:1,", "a..b:1", "a b:1", "é:1", "a:1\nb"]
)
def test_a_malformed_address_is_refused(bootstrap):
    with pytest.raises(UserError, match="HOST:PORT"):
        KafkaTransport(KafkaSettings(bootstrap=bootstrap))


def test_no_address_says_how_to_give_one():
    with pytest.raises(UserError, match="--kafka HOST:PORT"):
        KafkaTransport(KafkaSettings())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sasl_mechanism": "PLAIN", "sasl_username": "me"}, "Set all of"),
        ({"sasl_username": "me", "sasl_password": "secret"}, "Set all of"),
        ({"tls_ca_file": "ca.pem"}, "TLS is off"),
        ({"tls": True, "tls_key_file": "key.pem"}, "needs kafka.tls_cert_file"),
        ({"tls": True, "tls_ca_file": "missing.pem"}, "tls_ca_file missing.pem.*No such file"),
        ({"tls": True, "tls_ca_file": __file__}, "must be PEM"),
        ({"tls": True, "tls_cert_file": __file__}, "must be PEM"),
    ],
)
def test_half_made_security_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        KafkaTransport(KafkaSettings(bootstrap="a:1", **changes))


@pytest.mark.parametrize("prefix", ["", "a b", "a/b", "a\n", "x" * 201])
def test_a_prefix_that_kafka_would_refuse_is_refused(prefix):
    with pytest.raises(UserError, match="TOPIC_PREFIX"):
        load_settings(environ={"GPULENS_KAFKA__TOPIC_PREFIX": prefix})


def test_the_password_is_never_shown():
    settings = load_settings(environ={"GPULENS_KAFKA__SASL_PASSWORD": "hunter2"})
    assert settings.kafka.sasl_password == "hunter2"
    with pytest.raises(UserError) as pasted_url:
        KafkaTransport(KafkaSettings(bootstrap="kafka://me:hunter2@host:1"))
    assert "hunter2" not in f"{settings} {settings!r} {pretty_repr(settings)} {pasted_url.value}"
