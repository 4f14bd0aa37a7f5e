"""From a partition's records to arrivals: drop repeats, set bad messages aside, and notice silence.

Silence is counted in listening time, which runs with the arrival times in the log and pauses when nothing
at all arrives. So neither the pipeline's lag nor an outage of the broker makes a node look dead, and a
replay comes to the same result.
"""

import hashlib
from collections.abc import Iterator, Sequence

import msgspec

from gpulens_core.records import MAX_DETAIL_CHARS, Event, EventKind
from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.transport.base import Record
from gpulens_core.wire import Learned, MalformedMessage, Message, Payload, Roster, decode
from gpulens_pipeline.batch import Mark
from gpulens_pipeline.learning.record import models_of
from gpulens_pipeline.nodes import Node
from gpulens_pipeline.register import Register
from gpulens_pipeline.unpack import Arrival

SECOND = 1_000_000
LONGEST_STEP_S = 10
LONGEST_SPACING_S = 120
MAX_NODES = 200_000  # so that a sender which makes names up cannot fill the memory
_ROSTERS_REMEMBERED = 256


class IntakeState(msgspec.Struct):
    arrived_us: int = 0
    listened_us: int = 0
    nodes: list[Node] = []
    rosters: list[str] = []  # digests of the last few with nodes, which a repeat would store twice


class Intake:
    def __init__(self, settings: PipelineSettings, state: IntakeState) -> None:
        self._settings = settings
        self._longest_step_us = round(min(LONGEST_STEP_S, settings.silence_s / 4) * SECOND)
        self._nodes = {(node.cluster, node.name): node for node in state.nodes}
        self._listened_us = state.listened_us
        self._rosters = state.rosters
        self.arrived_us = state.arrived_us
        self.register = Register()

    def state(self) -> IntakeState:
        return IntakeState(self.arrived_us, self._listened_us, list(self._nodes.values()), self._rosters)

    @property
    def expects_nodes(self) -> bool:
        return any(node.status != "forgotten" for node in self._nodes.values())

    def read(self, records: Sequence[Record]) -> Iterator[Arrival]:
        for record in records:
            second = self._listened_us // SECOND
            self._listened_us += min(max(record.arrived_us - self.arrived_us, 0), self._longest_step_us)
            self.arrived_us = record.arrived_us  # even if earlier: a broker's clock can be set back
            try:
                message = self._checked(record)
            except MalformedMessage as error:
                yield _rejection(record, error)
            else:
                if isinstance(message, Message):
                    yield from self._admit(message)
                elif isinstance(message, Roster):
                    self._admit_roster(message, record.value)
                elif isinstance(message, Learned):
                    yield Arrival("", "", record.arrived_us, False, learned=message)
            if self._listened_us // SECOND > second:
                yield from self._call_roll()

    def _checked(self, record: Record) -> Payload:
        if record.refusal:
            raise MalformedMessage(record.refusal)
        message = decode(record.value)
        if isinstance(message, Learned):
            models_of(message)
        elif (
            len(self._nodes) >= MAX_NODES
            and isinstance(message, Message)
            and (message.cluster, message.node) not in self._nodes
        ):
            raise MalformedMessage(
                f"the partition has reached its limit of {MAX_NODES} nodes, and {message.node!r} is new"
            )
        return message

    def _admit_roster(self, roster: Roster, data: bytes) -> None:
        if roster.nodes:
            if (digest := hashlib.sha256(data).hexdigest()[:16]) in self._rosters:
                return
            self._rosters = [*self._rosters, digest][-_ROSTERS_REMEMBERED:]
        self.register.take_roster(roster)

    def _admit(self, message: Message) -> Iterator[Arrival]:
        key = (message.cluster, message.node)
        node = self._nodes.get(key) or self._nodes.setdefault(key, Node(*key, clock_us=message.ts))
        new_run = message.agent_run not in node.runs
        standing = node.run(message.agent_run).admit(message.sequence)
        if standing == "repeat":
            return
        self.register.take_message(message)
        noticed = []
        if standing == "next":
            noticed = [*self._changes(node, message, new_run), *self._silent_collectors(node, message)]
            node.spacing_us = 0 if new_run else min(message.ts - node.clock_us, LONGEST_SPACING_S * SECOND)
            node.clock_us, node.arrived_us, node.heard_us = message.ts, self.arrived_us, self._listened_us
            node.status, node.simulated = "live", message.simulated
        yield Arrival(*key, node.clock_us, message.simulated, [*noticed, *message.events], message.blocks)
        if message.closing and standing == "next":
            node.status = "stopped"
            yield _notice(node, EventKind.NODE_STOPPED, Mark.FLUSH)

    def _changes(self, node: Node, message: Message, new_run: bool) -> Iterator[Event]:
        if node.status == "silent":
            # What a node sends first may come from its spool, and be much older than its return.
            yield Event(node.clock_us + max(self.arrived_us - node.arrived_us, 0), EventKind.NODE_BACK)
        if node.boot_id and message.boot_id and message.boot_id != node.boot_id:
            yield Event(message.ts, EventKind.REBOOT)
        node.boot_id = message.boot_id or node.boot_id
        if new_run:
            node.failures = []
            yield Event(message.ts, EventKind.AGENT_STARTED)
        run = node.runs[message.agent_run]
        if message.dropped_samples > run.dropped_samples:
            yield Event(
                message.ts, EventKind.SAMPLES_DROPPED, code=message.dropped_samples - run.dropped_samples
            )
            run.dropped_samples = message.dropped_samples

    def _silent_collectors(self, node: Node, message: Message) -> Iterator[Event]:
        """A collector that is slow for a moment is no gap: only one that stays failed is."""
        for event in message.events:
            if event.kind in (EventKind.COLLECTOR_FAILED, EventKind.COLLECTOR_RECOVERED):
                same = [failure for failure in node.failures if _collector(failure) == _collector(event)]
                node.failures = [failure for failure in node.failures if failure not in same]
                if event.kind == EventKind.COLLECTOR_FAILED:
                    node.failures.append(same[0] if same else event)
        for failure in list(node.failures):
            if message.ts - failure.ts >= self._settings.silence_s * SECOND:
                node.failures.remove(failure)
                yield msgspec.structs.replace(failure, kind=EventKind.COLLECTOR_SILENT)

    def _call_roll(self) -> Iterator[Arrival]:
        settings = self._settings
        for key, node in list(self._nodes.items()):
            unheard_s = (self._listened_us - node.heard_us) / SECOND
            if node.status == "live":
                if unheard_s > max(settings.silence_s, 3 * node.spacing_us / SECOND):
                    node.status = "silent"
                    yield _notice(node, EventKind.NODE_SILENT, Mark.FLUSH)
            elif node.status == "forgotten":
                # Until now its record could still tell a repeat or a reboot.
                if unheard_s > 2 * settings.forget_silent_s:
                    del self._nodes[key]
            elif unheard_s > (
                settings.forget_silent_s if node.status == "silent" else settings.forget_stopped_s
            ):
                node.status = "forgotten"
                yield _notice(node, EventKind.NODE_FORGOTTEN, Mark.FORGET)


def _collector(event: Event) -> tuple[str | None, str | None]:
    return event.source, event.subject.gpu_uuid


def _notice(node: Node, kind: EventKind, mark: Mark) -> Arrival:
    return Arrival(
        node.cluster, node.name, node.clock_us, node.simulated, [Event(node.clock_us, kind)], mark=mark
    )


def _rejection(record: Record, error: MalformedMessage) -> Arrival:
    """An event of no node, since the message cannot be trusted to name one."""
    detail = f"partition {record.partition}, offset {record.offset}: {error}"[:MAX_DETAIL_CHARS]
    event = Event(record.arrived_us, EventKind.MESSAGE_REJECTED, detail=detail)
    return Arrival("", "", record.arrived_us, False, [event])
