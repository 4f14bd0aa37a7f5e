"""The interface that both transports meet."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

Topic = Literal["samples", "summaries"]


class TransportUnavailable(Exception):
    """The broker is away or the queue is full. Some messages may have arrived: send them all again."""


class MessagesRefused(Exception):
    """The messages at `indexes` are too large ever to be accepted. All the others arrived: resend none."""

    def __init__(self, reason: str, indexes: Sequence[int]) -> None:
        super().__init__(reason)
        self.indexes = tuple(indexes)


class Outgoing(NamedTuple):
    value: bytes
    key: bytes | None = None
    partition: int | None = None  # None lets the key choose


class Record(NamedTuple):
    partition: int
    offset: int
    arrived_us: int  # on the broker's clock, and the same at every reading
    value: bytes
    # A batch that cannot be read is one empty record, at the last of the `span` offsets that it stands for.
    refusal: str | None = None
    span: int = 1


class Subscription(Protocol):
    """One member of a consumer group. The caller, not the broker, knows where to resume."""

    def poll(self, timeout_s: float) -> list[Record]:
        """Records in order per partition. A newly assigned partition yields none until `seek`."""

    def assigned(self) -> frozenset[int]:
        """The partitions that this member held at the last poll."""

    def awaiting_seek(self) -> frozenset[int]:
        """Those of them that were assigned anew, or whose log lost its end, since their last `seek`."""

    def first_unread(self, partition: int, offset: int, newest_us: int) -> int:
        """`offset`, unless the log has lost its end: then where the records that replace it begin.

        The caller has read up to `offset`, and none of that arrived after `newest_us`.
        """

    def seek(self, partition: int, offset: int) -> None:
        """Read on from `offset`, or from the oldest record if retention has removed that one."""

    def report(self, partition: int, offset: int) -> None:
        """Tell the broker how far the store is, for lag graphs only. Never blocks or raises."""

    def close(self) -> None: ...


class Transport(Protocol):
    """Making one opens no connection. Any call that needs the broker may raise TransportUnavailable."""

    @property
    def replayable(self) -> bool:
        """Whether a record can be read again after a crash."""

    def stream_id(self, topic: Topic) -> str:
        """Names the log that offsets count in; a topic made anew has another. Safe in a file name."""

    def partitions(self, topic: Topic) -> int: ...

    def publish(self, topic: Topic, messages: Sequence[Outgoing]) -> None:
        """Return once all are acknowledged, in order, or raise within a bounded time. Thread-safe.

        Raises TransportUnavailable, which a retry can cure, or MessagesRefused, which it cannot.
        """

    def subscribe(self, topic: Topic) -> Subscription: ...

    def close(self) -> None: ...
