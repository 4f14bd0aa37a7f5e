"""The acts themselves. Each is written down before and after, and the scheduler's word settles any doubt."""

from collections.abc import Callable
from contextlib import suppress

from gpulens_alerts.actions.audit import HELD, Action, Audit, Record, Step
from gpulens_alerts.actions.scheduler import Nodes, NodeState, Scheduler, SchedulerError

GONE = "gone"  # the cause of a release that is taken back if the node returns, still held


class Steps:
    """Catch up with the audit, then list the nodes, then call a method. It may raise Overtaken or OSError."""

    def __init__(self, audit: Audit, scheduler: Scheduler, by: str, clock: Callable[[], float]) -> None:
        self._audit, self._scheduler, self._by, self._clock = audit, scheduler, by, clock

    def note(self, action: Action, step: Step, detail: str | None = None, cause: str | None = None) -> Record:
        record = Record(self._clock(), self._by, action, step, detail, cause)
        self._audit.append(record)
        return record

    def take_out(self, action: Action, node: NodeState) -> None:
        intent = self.note(action, "acting")
        self._attempt(intent, lambda: self._scheduler.take_out(node, action.mark), "acted", "failed")

    def put_back(self, action: Action, node: NodeState, why: str | None) -> None:
        assert node.is_held_by(action.mark)
        intent = self.note(action, "undoing", why)
        self._attempt(intent, lambda: self._scheduler.put_back(node), "undone", "undo_failed")

    def settle(self, record: Record, nodes: Nodes, *, is_dry: bool = False) -> Record:
        """Bring the audit up to what the scheduler shows: after a kill, a late answer or a person's act."""
        action, node = record.action, nodes.get(record.action.node)
        if node and node.is_held_by(action.mark):
            is_known = record.step in (*HELD, "released") and record.cause != GONE
            return (
                record if is_known else self.note(action, "acted", "the scheduler shows that it took effect")
            )
        is_marked = node is not None and node.mark == action.mark
        if record.step == "undoing" and node and not node.withheld:
            undone = Record(self._clock(), record.by, action, "undone", record.detail)
            self._audit.append(undone)
            return undone
        if record.step in HELD or (is_marked and record.step in ("acting", "failed")):
            record = self.note(action, "released", _what_became_of(node), None if node else GONE)
            if node and is_marked and not is_dry:
                with suppress(SchedulerError):  # a mark that stays is harmless, now that it is let go
                    self._scheduler.unmark(node)
        elif record.step == "acting":
            record = self.note(action, "failed", "it was interrupted")
        return record

    def _attempt(self, intent: Record, act: Callable[[], None], done: Step, failed: Step) -> None:
        try:
            act()
            step, detail = done, intent.detail
        except SchedulerError as error:
            step, detail = failed, str(error)
        self._audit.conclude(intent, Record(self._clock(), self._by, intent.action, step, detail))


def _what_became_of(node: NodeState | None) -> str:
    if node is None:
        return "the scheduler no longer has it"
    if node.withheld:
        return "someone else keeps it out of service now, so it stays out"
    return "someone else has put it back in service"
