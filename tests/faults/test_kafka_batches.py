"""What a compressed batch can cost its reader, against the real broker."""

import random
import tracemalloc
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import KafkaAdminClient, KafkaProducer
from kafka.codec import gzip_encode, zstd_encode
from msgspec.structs import replace
from pyarrow import compress

from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_core.transport.kafka_batches import MAX_EXPANDED_BYTES, POLL_BYTES, expand
from gpulens_core.wire import MAX_MESSAGE_BYTES, Tick, encode
from gpulens_pipeline.cursor import Cursor
from gpulens_pipeline.intake import Intake, IntakeState
from support.subscriptions import publish_when_possible, read, values

TICK = encode(Tick())
CODECS = {
    1: lambda data: gzip_encode(data, 1),
    2: lambda data: compress(data, "snappy", asbytes=True),
    3: lambda data: compress(data, "lz4", asbytes=True),
    4: zstd_encode,
}


@pytest.fixture
def transport(kafka_settings):
    with closing(KafkaTransport(replace(kafka_settings, partitions=1))) as made:
        publish_when_possible(made, [Outgoing(TICK)])
        yield made


def test_a_batch_that_expands_hugely_is_set_aside_and_the_rest_flows_on(transport, kafka_settings, caplog):
    roomy = {"max_request_size": 2**27, "batch_size": 2**27, "linger_ms": 60_000}
    with closing(
        KafkaProducer(bootstrap_servers=kafka_settings.bootstrap, compression_type="zstd", **roomy)
    ) as raw:
        for _ in range(3):
            raw.send(f"{kafka_settings.topic_prefix}.samples", bytes(MAX_EXPANDED_BYTES // 2))
        raw.flush()
    transport.publish("samples", [Outgoing(TICK)])

    records = read(transport.subscribe("samples"), 3)
    assert [(each.offset, each.value) for each in records] == [(0, TICK), (3, b""), (4, TICK)]
    (arrival,) = Intake(PipelineSettings(), IntakeState()).read(records)
    assert arrival.events[0].detail == (
        f"partition 0, offset 3: a compressed batch of 3 expands past the limit of {MAX_EXPANDED_BYTES} bytes"
    )
    Cursor("samples", 0, 0, 0).add(records)
    assert "lost" not in caplog.text


def test_a_poll_is_bounded_in_bytes_however_well_its_messages_compress(transport):
    transport.publish("samples", [Outgoing(bytes(MAX_MESSAGE_BYTES))] * 20)
    subscription, sizes = transport.subscribe("samples"), []
    while sum(sizes) < 20 * MAX_MESSAGE_BYTES:
        sizes.append(sum(map(len, values(read(subscription, 1)))))
    assert max(sizes) <= 3 * POLL_BYTES + MAX_MESSAGE_BYTES


def test_a_topic_that_the_broker_compresses_with_lz4_or_snappy_is_read(transport, kafka_settings):
    long = random.Random(0).randbytes(1000) * 100  # several of snappy's blocks
    with KafkaAdminClient(bootstrap_servers=kafka_settings.bootstrap) as admin:
        for codec in ("lz4", "snappy"):
            name = f"{kafka_settings.topic_prefix}-{codec}"
            config = {"compression.type": codec, "message.timestamp.type": "LogAppendTime"}
            admin.create_topics(
                {f"{name}.samples": {"num_partitions": 1, "replication_factor": 1, "configs": config}}
            )
            with closing(KafkaTransport(replace(kafka_settings, topic_prefix=name, group=name))) as other:
                publish_when_possible(other, [Outgoing(long), Outgoing(TICK)])
                assert values(read(other.subscribe("samples"), 2))[:2] == [long, TICK]


@pytest.mark.parametrize("codec", CODECS)
def test_each_codec_is_read_up_to_the_limit_and_no_further(codec):
    assert expand(codec, CODECS[codec](bytes(MAX_EXPANDED_BYTES))) == bytes(MAX_EXPANDED_BYTES)
    too_much = CODECS[codec](bytes(MAX_EXPANDED_BYTES + 1)) * (1 if codec == 2 else 4)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="expands past the limit"):
            expand(codec, too_much)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * MAX_EXPANDED_BYTES
    finally:
        tracemalloc.stop()


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.sampled_from(list(CODECS)), st.integers(0, 60), st.integers(0, 60), st.binary(max_size=4))
def test_a_damaged_batch_gives_bytes_or_a_reason(codec, start, end, patch):
    sound = CODECS[codec](b"a batch of records " * 9)
    try:
        assert len(expand(codec, sound[:start] + patch + sound[end:])) <= MAX_EXPANDED_BYTES
    except ValueError as error:
        assert str(error).startswith(("cannot be decompressed", "expands past"))  # noqa: PT017
