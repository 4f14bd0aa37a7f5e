"""gpulens's topics: what they must be like, making them, and checking those that others made."""

import time
import uuid
from typing import NamedTuple

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec

from gpulens_core.errors import UserError
from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.text import duration
from gpulens_core.transport.base import Topic
from gpulens_core.wire import MAX_MESSAGE_BYTES

# Room for the key, the batch's header, and compression that gains nothing.
MAX_BATCH_BYTES = MAX_MESSAGE_BYTES + 2**16
_REQUIRED_CONFIG = {
    "message.timestamp.type": "LogAppendTime",  # silence is judged on one clock, not on each node's
    "cleanup.policy": "delete",  # compaction would keep only each node's last message
}


class TopicInfo(NamedTuple):
    name: str
    id: str
    partitions: int
    replicas: int


def topic_name(settings: KafkaSettings, topic: Topic) -> str:
    return f"{settings.topic_prefix}.{topic}"


def find_topic(admin: KafkaAdminClient, name: str) -> TopicInfo | None:
    (found,) = admin.describe_topics([name])
    error = errors.for_code(found["error_code"])
    if error is errors.UnknownTopicOrPartitionError:
        return None
    if error is not errors.NoError:
        raise error(name)
    topic_id = uuid.UUID(str(found.get("topic_id") or uuid.UUID(int=0)))
    if not topic_id.int:
        raise UserError(f"Kafka gives {name} no topic id. gpulens needs Kafka 2.8 or later.")
    partitions = found["partitions"]
    return TopicInfo(name, topic_id.hex, len(partitions), len(partitions[0]["replica_nodes"]))


def ensure_topic(admin: KafkaAdminClient, settings: KafkaSettings, topic: Topic) -> TopicInfo:
    """Look before creating, so that a client needs no right to create a topic that exists."""
    name = topic_name(settings, topic)
    if found := find_topic(admin, name):
        return found
    _create(admin, name, settings.partitions if topic == "samples" else 1, settings.retention_s)
    while not (found := find_topic(admin, name)):  # brokers learn of it a moment later
        time.sleep(0.05)
    return found


def _create(admin: KafkaAdminClient, name: str, partitions: int, retention_s: float) -> None:
    replicas = min(3, len(admin.describe_cluster()["brokers"]))
    config = _REQUIRED_CONFIG | {
        "max.message.bytes": str(MAX_BATCH_BYTES),
        "retention.ms": str(round(retention_s * 1000)),
        "min.insync.replicas": str(max(1, replicas - 1)),
    }
    wanted = {"num_partitions": partitions, "replication_factor": replicas, "configs": config}
    (result,) = admin.create_topics({name: wanted}, raise_errors=False)["topics"]
    error = errors.for_code(result["error_code"])
    if issubclass(error, errors.RetriableError):
        raise error(name)
    if error not in (errors.NoError, errors.TopicAlreadyExistsError):
        raise UserError(
            f"The topic {name} does not exist, and Kafka will not create it: "
            f"{result['error_message'] or error.__name__} An administrator can, with:\n"
            f"kafka-topics.sh --bootstrap-server HOST:PORT --create --topic {name} --partitions {partitions} "
            + " ".join(f"--config {key}={value}" for key, value in config.items())
        )


def first_after(admin: KafkaAdminClient, name: str, partition: int, time_ms: int) -> int:
    """The offset of the first record that arrived after that time, or else the partition's end."""
    key = TopicPartition(name, partition)
    # The end comes first, or a record that arrived between the two answers would be passed over.
    end, later = (admin.list_partition_offsets({key: at})[key] for at in (OffsetSpec.LATEST, time_ms + 1))
    return int(end.offset if later.offset < 0 else later.offset)


def read_config(admin: KafkaAdminClient, name: str) -> dict[str, str]:
    """Empty where this client may not read it."""
    described = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)], config_filter="all")
    return {key: entry["value"] for key, entry in described["topic"][name].items()}


def require_usable(topic: Topic, info: TopicInfo, config: dict[str, str]) -> None:
    if topic == "summaries" and info.partitions != 1:
        raise UserError(f"The topic {info.name} has {info.partitions} partitions. Make it anew with one.")
    wrong = {key: value for key, value in _REQUIRED_CONFIG.items() if config.get(key, value) != value}
    if wrong:
        found = " and ".join(f"{key}={config[key]}" for key in wrong)
        raise UserError(
            f"The topic {info.name} has {found}. Mend it with:\n"
            f"kafka-configs.sh --bootstrap-server HOST:PORT --alter --topic {info.name} --add-config "
            + ",".join(f"{key}={value}" for key, value in wrong.items())
        )


def describe_topic(info: TopicInfo, config: dict[str, str]) -> str:
    facts = [f"partitions {info.partitions}", f"replicas {info.replicas}"]
    if not config:
        facts.append("configuration not checked (no right to DescribeConfigs)")
    else:
        retention_ms = int(config["retention.ms"])
        facts.append(f"kept {duration(retention_ms / 1000) if retention_ms >= 0 else 'for ever'}")
        if int(config["max.message.bytes"]) < MAX_BATCH_BYTES:
            facts.append(f"large messages will be refused: raise max.message.bytes to {MAX_BATCH_BYTES}")
    return f"{info.name}: {', '.join(facts)}"
