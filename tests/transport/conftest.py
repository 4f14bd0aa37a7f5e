from contextlib import ExitStack, closing

import pytest
from kafka import KafkaAdminClient
from msgspec.structs import replace

from gpulens_core.transport.kafka import KafkaTransport


@pytest.fixture
def connect(kafka_settings):
    """Makes transports from `kafka_settings` with changes, and closes them."""
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(
            closing(KafkaTransport(replace(kafka_settings, **changes)))
        )


@pytest.fixture
def admin(broker):
    with KafkaAdminClient(bootstrap_servers=broker.bootstrap) as client:
        yield client
