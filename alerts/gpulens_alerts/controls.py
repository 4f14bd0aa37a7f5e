"""What people ask of alerting. A command leaves a file in the store, and the alerting process reads it."""

import getpass
import logging
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import msgspec

from gpulens_alerts.folder import Damaged, Folder
from gpulens_alerts.notification import Finding, Severity
from gpulens_alerts.routing import matches
from gpulens_alerts.state import RANK
from gpulens_core.settings.alerts import Match
from gpulens_core.text import as_text

log = logging.getLogger(__name__)

TEST_S = 120.0  # a request that nobody took up in time is not sent later
_KEEP_S = 86_400.0


class Control(msgspec.Struct, frozen=True, kw_only=True):
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(4))
    at: float
    by: str


class Silence(Control, frozen=True, kw_only=True):
    until: float
    reason: str
    match: Match = Match()
    findings: frozenset[str] = frozenset()

    def covers(self, finding: Finding) -> bool:
        """A silence for one node does not hide an incident that spans others too."""
        return (not self.findings or finding.id in self.findings) and matches(self.match, finding, all)


class Unsilence(Control, frozen=True, kw_only=True):
    """It has the id of its silence."""


class Acknowledgement(Control, frozen=True, kw_only=True):
    key: str
    severity: Severity  # it lapses above this
    note: str | None = None


class Probe(Control, frozen=True, kw_only=True):
    """A request for a test message."""

    receivers: tuple[str, ...]


C = TypeVar("C", bound=Control)
_SHELVES = {Silence: "silences", Unsilence: "unsilences", Acknowledgement: "acks", Probe: "tests"}


def whoami() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return as_text(f"{getpass.getuser()}@{socket.gethostname()}")
    return as_text(socket.gethostname())


def submit(folder: Folder, control: Control) -> None:
    folder.prepare()
    folder.create(_SHELVES[type(control)], control.id, control)


@dataclass
class Orders:
    """Those that are in force."""

    silences: list[Silence] = field(default_factory=list)
    acknowledgements: dict[str, Acknowledgement] = field(default_factory=dict)  # the latest, by alert
    probes: list[Probe] = field(default_factory=list)


def holding(acknowledgement: Acknowledgement | None, severity: Severity) -> Acknowledgement | None:
    """One lapses when its alert grows worse than it was."""
    return acknowledgement if acknowledgement and RANK[acknowledgement.severity] >= RANK[severity] else None


class _Shelf(Generic[C]):
    def __init__(self, folder: Folder, kind: type[C]) -> None:
        self._folder, self._kind, self._name = folder, kind, _SHELVES[kind]
        self._read: dict[str, C | None] = {}
        self._warned = False

    def all(self) -> list[C]:
        """Oldest first. Each file is read once."""
        stems = self._stems()
        self._read = {stem: self._read[stem] if stem in self._read else self._load(stem) for stem in stems}
        return sorted(filter(None, self._read.values()), key=lambda control: control.at)

    def _stems(self) -> list[str]:
        try:
            return self._folder.stems(self._name)
        except PermissionError:  # one user's umask must not stop all alerts
            if not self._warned:
                log.error("Passing over %s/%s, which cannot be read.", self._folder.root, self._name)
            self._warned = True
            return []

    def _load(self, stem: str) -> C | None:
        try:
            return self._folder.read(self._name, stem, self._kind)
        except (Damaged, PermissionError):
            log.error(
                "Passing over %s/%s/%s.json, which cannot be read.", self._folder.root, self._name, stem
            )
            return None

    def remove(self, control: Control) -> None:
        with suppress(PermissionError):  # another user's
            self._folder.remove(self._name, control.id)


class Controls:
    def __init__(self, folder: Folder) -> None:
        self._silences, self._unsilences = _Shelf(folder, Silence), _Shelf(folder, Unsilence)
        self._acknowledgements, self._probes = _Shelf(folder, Acknowledgement), _Shelf(folder, Probe)

    def orders(self, now: float) -> Orders:
        lifted = {each.id for each in self._unsilences.all()}
        return Orders(
            [each for each in self._silences.all() if now < each.until and each.id not in lifted],
            {each.key: each for each in self._acknowledgements.all()},
            [each for each in self._probes.all() if now - each.at < TEST_S],
        )

    def tidy(self, open_keys: set[str], now: float) -> None:
        """Remove those that have had no effect for a day."""
        lifted = {each.id: each.at for each in self._unsilences.all()}
        for silence in self._silences.all():
            if now - min(silence.until, lifted.get(silence.id, silence.until)) > _KEEP_S:
                self._silences.remove(silence)
        kept = {each.id for each in self._silences.all()}
        for unsilence in self._unsilences.all():
            if unsilence.id not in kept:
                self._unsilences.remove(unsilence)
        for acknowledgement in self._acknowledgements.all():
            if acknowledgement.key not in open_keys and now - acknowledgement.at > _KEEP_S:
                self._acknowledgements.remove(acknowledgement)
        for probe in self._probes.all():
            if now - probe.at > _KEEP_S:
                self._probes.remove(probe)
