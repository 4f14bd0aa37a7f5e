"""All that alerting remembers. It is saved in the store, so fields are only ever added, with defaults.

Values are frozen and replaced whole, which is how the journal tells what changed. Times are in seconds
since 1970, on the clock of the alerting process.
"""

import hashlib
from collections.abc import Iterable
from typing import Literal

import msgspec

from gpulens_alerts.notification import Finding, Notification, Reason, Severity, Status

RANK = {"info": 0, "warning": 1, "critical": 2}

Outcome = Literal["delivered", "retrying", "failed", "skipped"]


class Tracked(msgspec.Struct, frozen=True, omit_defaults=True):
    """A finding that is open, or has ended and is still needed."""

    finding: Finding  # with its whole lists, and no links
    revision: int
    due: float  # when it may first be told of
    forgettable: bool = False  # if it ends untold, nobody need hear of it
    ended: float | None = None
    alert: str | None = None
    receivers: frozenset[str] = frozenset()  # those whose messages about that alert cover it
    routed: bool = True  # some receiver takes such findings
    silenced_by: str | None = None
    held_by: str | None = None  # the finding that explains it
    acted: str | None = None  # what was done about its node, or why not


class Alert(msgspec.Struct, frozen=True, omit_defaults=True):
    """Findings that are told as one. Its kind, node and run are those of the first."""

    key: str
    cluster: str
    simulated: bool
    kind: str
    node: str | None
    run_id: str | None
    onsets: tuple[float, float]  # the earliest and the latest
    grown: float
    storm: Severity | None = None  # it gathers whatever has this severity
    missed: bool = False  # it gathers what was over before anyone could be told


class Told(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one receiver was last sent about one alert."""

    key: str
    receiver: str
    severity: Severity
    shape: str  # changes with whatever deserves an update
    at: float
    refreshed: float
    updates: int = 0
    acknowledged: str | None = None  # the acknowledgement that it was told of
    lost: bool = False  # the last message could not be delivered
    forgotten: int = 0  # findings that ended and are no longer kept
    forgotten_cost: float | None = None
    acted: str | None = None  # a digest of the actions that it was told of


class Delivery(msgspec.Struct, frozen=True, omit_defaults=True):
    receiver: str
    notification: Notification
    tries: int = 0


class Channel(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a receiver is doing."""

    address: str = ""  # too short a digest to give the address away, but it shows a change
    failures: int = 0  # in a row
    retry_at: float = 0  # for messages that have failed
    blocked_until: float = 0  # for all of them, by its Retry-After
    error: str | None = None
    delivered: float | None = None


class Entry(msgspec.Struct, frozen=True):
    """A line of the delivery log."""

    at: float
    id: str
    key: str
    receiver: str
    status: Status
    reason: Reason
    severity: Severity
    title: str
    findings: tuple[str, ...]
    outcome: Outcome
    tries: int
    error: str | None = None

    @property
    def name(self) -> str:
        return f"{self.id}/{self.tries}/{self.outcome}"


class State(msgspec.Struct, omit_defaults=True):
    """Every field is a table by text keys, kept in the order of insertion."""

    cursors: dict[str, int] = {}  # the last commit read in each lane
    namespaces: dict[str, str] = {}  # of running jobs, by their id in `jobs`
    findings: dict[str, Tracked] = {}
    alerts: dict[str, Alert] = {}
    pressure: dict[str, tuple[float, float]] = {}  # recent new alerts, and when that count was taken
    told: dict[str, Told] = {}  # by `thread`
    heard: dict[str, float] = {}  # threads of which a firing message has arrived
    outbox: dict[str, Delivery] = {}
    channels: dict[str, Channel] = {}  # the receivers in the settings
    tests: dict[str, float] = {}  # requests that have been taken up
    failed: dict[str, Entry] = {}
    log: dict[str, Entry] = {}  # until it is archived


def thread(receiver: str, key: str) -> str:
    """Names the messages to one receiver about one alert, which keep their order."""
    return f"{receiver}/{key}"


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


def worst(findings: list[Finding]) -> Severity:
    return max((finding.severity for finding in findings), key=RANK.__getitem__)


def total(costs: Iterable[float | None]) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return round(sum(known), 1) if known else None
