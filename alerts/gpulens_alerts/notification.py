"""What a receiver is given, and what it must do with it.

Notifications wait in the store's outbox as JSON, so fields are only ever added, with defaults.
Every text in them may come from a user: a receiver escapes it for its own format.
"""

from datetime import datetime
from typing import Any, Literal, Protocol

import msgspec

MOST_FINDINGS = 10  # in one notification
MOST_NAMES = 50  # in a list of nodes, GPUs or jobs
LOW_DISK = "low_disk_space"  # the kind of alerting's own notice, which no table or page holds

Severity = Literal["info", "warning", "critical"]
Status = Literal["firing", "resolved"]
Reason = Literal[
    "new",
    "escalated",  # its severity rose
    "updated",  # more findings or nodes, another kind, or a lower severity
    "repeat",  # still open, and nobody has acknowledged it
    "acknowledged",  # still firing, and `note` says who is on it
    "refresh",  # no news: only for a receiver with a `refresh_s`
    "resolved",
    "test",  # from `gpulens alerts test`: one firing, then one resolved
    "heartbeat",  # always firing, with no findings: only for the receiver that `alerts.heartbeat` names
]


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """A finding as it stood when the notification was made. docs/findings.md explains the fields."""

    id: str
    kind: str
    severity: Severity
    cluster: str
    start: datetime
    end: datetime | None = None
    summary: str
    action: str
    place: str  # such as "node7, GPUs 0, 1" or "9 nodes"
    node: str | None = None
    gpu: int | None = None
    gpu_uuid: str | None = None
    job: str | None = None
    run_id: str | None = None
    user: str | None = None
    namespace: str | None = None
    nodes: tuple[str, ...] = ()
    gpus: tuple[int, ...] = ()
    jobs: tuple[str, ...] = ()
    lost_gpu_seconds: float | None = None
    evidence: dict[str, Any] = {}
    simulated: bool = False
    runbook: str  # a path in the project, such as docs/runbooks/hang.md
    url: str | None = None  # DASHBOARD/?finding=ID, if the dashboard's address is known
    runbook_url: str | None = None  # DASHBOARD/?runbook=KIND, likewise


class Notification(msgspec.Struct, frozen=True, kw_only=True):
    """One message about one alert, which is a group of findings with one cause."""

    id: str  # of this delivery: the same on every try. Letters, digits and "_", at most 64
    key: str  # of the alert: the same from its first message to its resolution. Of the same form
    status: Status
    reason: Reason
    severity: Severity  # when resolved, that of the last firing message
    previous_severity: Severity | None = None  # what this receiver was last told, if that was another
    title: str  # one line of at most 250 characters; it says "(simulated)" where that applies
    # These two never change under one key, though a finding's own kind may, so they can serve as labels.
    cluster: str
    kind: str
    created: datetime
    start: datetime
    end: datetime | None = None  # set when resolved
    findings: tuple[Finding, ...] = ()  # the worst first, at most MOST_FINDINGS; none in a heartbeat
    finding_count: int = 0  # these three cover the whole alert
    node_count: int = 0
    lost_gpu_seconds: float | None = None
    simulated: bool = False
    note: str | None = None  # a line to show, such as who acknowledged it, or what it holds back
    url: str | None = None  # the worst finding's page, or else the dashboard


class DeliveryError(Exception):
    """Its text goes to the log and the store, so it holds no URL, key or part of one."""


class TryAgain(DeliveryError):
    """The same notification may get through later."""

    def __init__(self, reason: str, retry_after_s: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class Refused(DeliveryError):
    """The same notification will never get through."""


class Receiver(Protocol):
    """One thread at a time calls it, with each key's notifications in order."""

    @property
    def refresh_s(self) -> float | None:
        """How often it must hear again of what still fires, lest it forget. None if it never forgets."""

    def send(self, notification: Notification) -> None:
        """One try, within a time limit of its own. Raises only TryAgain or Refused."""
