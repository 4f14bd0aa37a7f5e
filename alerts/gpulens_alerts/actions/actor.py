"""One round of actions: what the open faults ask for, and what has become of the nodes that are held."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from gpulens_alerts.actions.audit import FINAL, HELD, Action, Audit, Record
from gpulens_alerts.actions.deciding import Fault, Obstacle, action_for, is_chosen, obstacle
from gpulens_alerts.actions.scheduler import Nodes, Scheduler, SchedulerError
from gpulens_alerts.actions.steps import Steps
from gpulens_core.settings import Settings

CHECK_S = 60.0  # how often the scheduler is asked while anything is held or waits
QUIET_S = 600.0  # a reboot ends a fault, which may then come back
UNDO_GRACE_S = 300.0  # an undo that is older than this and has no outcome was killed
_LONGEST_RETRY_S = 3600.0  # also how long a request that got no answer is watched for


class Actor:
    """It waits for the scheduler, so it has a thread of its own."""

    def __init__(
        self, settings: Settings, audit: Audit, scheduler: Scheduler, by: str, clock: Callable[[], float]
    ) -> None:
        assert settings.actions.scheduler
        self._settings, self._scope = settings.actions, (settings.cluster, settings.actions.scheduler)
        self._audit, self._scheduler, self._clock = audit, scheduler, clock
        self._steps = Steps(audit, scheduler, by, clock)
        self._checked = -math.inf
        self._tries: Counter[str] = Counter()
        self._retry_at: dict[str, float] = {}
        self._clear_since: dict[str, float] = {}

    def act(self, faults: Sequence[Fault]) -> bool:
        """True if it asked the scheduler. It may raise SchedulerError, Overtaken, OSError or UserError."""
        self._audit.catch_up()
        now, latest = self._clock(), self._audit.latest
        chosen = [
            (action_for(fault.finding, self._scope[1]), fault)
            for fault in sorted(faults, key=lambda fault: (fault.finding.start, fault.finding.id))
            if is_chosen(fault.finding, self._settings)
        ]
        self._time_the_quiet(faults, {action.node for action, _ in chosen}, now)
        waiting = [(action, fault) for action, fault in chosen if fault.due <= now and self._waits(action)]
        is_check_due = not 0 <= now - self._checked < CHECK_S
        if not is_check_due and all(action.id in latest for action, _ in waiting):
            return False
        is_first = self._checked == -math.inf  # it also shows at once whether the scheduler answers
        if not (is_first or waiting or any(self._is_watched(record, now) for record in self._ours())):
            return False
        self._checked = now
        try:
            self._check(waiting, [action for action, _ in chosen], now)
        except SchedulerError as error:
            for action, _ in waiting:
                if action.id not in latest:
                    self._refuse(action, Obstacle("refused", "unanswered", str(error)))
            raise
        return True

    def hurry(self) -> None:
        """Have the next round ask the scheduler, since this one was cut short."""
        self._checked, self._retry_at = -math.inf, {}

    def _check(self, waiting: list[tuple[Action, Fault]], chosen: list[Action], now: float) -> None:
        nodes: Nodes | None = self._scheduler.nodes()
        for record in self._ours():
            self._steps.settle(record, nodes or {}, is_dry=self._settings.mode != "on")
        # Each act is decided on a list of nodes that was made after the one before it.
        for record in self._ours():
            if self._undo_is_due(record, now):
                nodes = self._undo(record, nodes or self._scheduler.nodes())
        for action, fault in waiting:
            if self._waits(action):
                nodes = self._consider(action, fault, chosen, nodes or self._scheduler.nodes())

    def _consider(self, action: Action, fault: Fault, chosen: list[Action], nodes: Nodes) -> Nodes | None:
        """Returns the nodes if they are still as listed."""
        is_dry, last = self._settings.mode == "dry-run", self._audit.latest.get(action.id)
        # What a dry run would have done counts against the cap, and so does what may yet take effect.
        unseen = ("would_act",) if is_dry else ("acting", "failed")
        records = filter(None, (self._audit.latest.get(each.id) for each in chosen))
        also_out = {record.action.node for record in records if record.step in unseen}
        if found := obstacle(fault, nodes, also_out, self._settings):
            self._refuse(action, found)
        elif is_dry and (last is None or last.step != "would_act"):
            self._steps.note(action, "would_act")
        elif not is_dry and self._may_try(action):
            self._steps.take_out(action, nodes[action.node])
            return None
        return nodes

    def _refuse(self, action: Action, found: Obstacle) -> None:
        last = self._audit.latest.get(action.id)
        if last is None or last.cause != found.cause:
            self._steps.note(action, found.step, found.detail, found.cause)

    def _undo(self, record: Record, nodes: Nodes) -> Nodes | None:
        if self._steps.settle(record, nodes).step not in HELD or not self._may_try(record.action):
            return nodes
        why = f"it finishes an undo by {record.by}" if record.step == "undoing" else "its faults have ended"
        self._steps.put_back(record.action, nodes[record.action.node], why)
        return None

    def _undo_is_due(self, record: Record, now: float) -> bool:
        if self._settings.mode != "on" or record.step not in HELD:
            return False
        if record.step == "undoing":
            return now - record.at >= UNDO_GRACE_S
        quiet_s = now - self._clear_since.get(record.action.id, now)
        return self._settings.undo_when_resolved and quiet_s >= QUIET_S

    def _time_the_quiet(self, faults: Sequence[Fault], faulty_nodes: set[str], now: float) -> None:
        still_open = {fault.finding.id for fault in faults}
        held = (record.action for record in self._ours() if record.step in HELD)
        self._clear_since = {
            action.id: self._clear_since.get(action.id, now)
            for action in held
            if action.finding not in still_open and action.node not in faulty_nodes
        }

    def _may_try(self, action: Action) -> bool:
        """Ever more seldom, so that a missing right does not fill the audit."""
        if self._clock() < self._retry_at.get(action.id, 0):
            return False
        wait_s = min(CHECK_S * 2 ** min(self._tries[action.id], 10), _LONGEST_RETRY_S)
        self._tries[action.id] += 1
        self._retry_at[action.id] = self._clock() + wait_s - CHECK_S / 2
        return True

    def _waits(self, action: Action) -> bool:
        last = self._audit.latest.get(action.id)
        return last is None or last.step not in (*HELD, *FINAL)

    def _is_watched(self, record: Record, now: float) -> bool:
        return record.step in ("acting", *HELD) or now - record.at < _LONGEST_RETRY_S

    def _ours(self) -> list[Record]:
        records = self._audit.latest.values()
        return [each for each in records if (each.action.cluster, each.action.scheduler) == self._scope]
