"""The [kafka] section: see docs/kafka.md."""

from typing import Annotated, Literal

import msgspec

from gpulens_core.settings.model import Positive, Section

# Kafka's own rule for a topic's name, less the room that gpulens's suffixes need.
KafkaName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,200}\Z")]
Timeout = Annotated[float, msgspec.Meta(ge=1, le=1800)]


class KafkaSettings(Section, frozen=True):
    bootstrap: str | None = None
    topic_prefix: KafkaName = "gpulens"
    group: KafkaName = "gpulens"
    timeout_s: Timeout = 10.0
    session_timeout_s: Timeout = 30.0
    compression: Literal["zstd", "gzip", "none"] = "zstd"
    # These two shape topics that gpulens creates, and change none that exists.
    partitions: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 8
    retention_s: Positive = 3 * 86_400.0
    tls: bool = False
    tls_ca_file: str | None = None
    tls_cert_file: str | None = None
    tls_key_file: str | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    sasl_username: str | None = None
    sasl_password: str | None = None

    def __rich_repr__(self) -> list[tuple[str, object]]:
        values = msgspec.structs.asdict(self) | {"sasl_password": self.sasl_password and "<hidden>"}
        return list(values.items())

    def __repr__(self) -> str:
        return f"KafkaSettings({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"
