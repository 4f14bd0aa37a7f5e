"""What `gpulens actions` does."""

from collections.abc import Callable
from typing import Any

from gpulens_alerts.actions.audit import HELD, Audit, Record
from gpulens_alerts.actions.scheduler import Scheduler, SchedulerError
from gpulens_alerts.actions.steps import GONE, Steps
from gpulens_alerts.actions.wording import VERBS, sentence
from gpulens_alerts.controls import whoami
from gpulens_alerts.journal import Overtaken
from gpulens_alerts.wording import moment
from gpulens_core.errors import UserError
from gpulens_core.settings.actions import SchedulerName
from gpulens_core.text import as_text

_MAYBE_HELD = ("acting", "failed", *HELD)


def record_json(record: Record) -> dict[str, Any]:
    action = record.action
    return {
        "id": action.id,
        "at": moment(record.at),
        "step": record.step,
        "act": VERBS[action.scheduler],
        **{name: getattr(action, name) for name in ("cluster", "scheduler", "node", "finding", "summary")},
        "by": record.by,
        "detail": record.detail,
        "text": sentence(record),
    }


def is_named(record: Record, name: str) -> bool:
    return name in (record.action.id, record.action.finding, record.action.node)


def undo(
    audit: Audit,
    name: str,
    note: str | None,
    cluster: str,
    open_scheduler: Callable[[SchedulerName], Scheduler],
    clock: Callable[[], float],
) -> Record:
    """The action's last step afterwards: "undone", or "released" if the node is no longer gpulens's."""
    audit.catch_up()
    action = _to_undo(audit, name).action
    scheduler = open_scheduler(action.scheduler)
    steps = Steps(audit, scheduler, whoami(), clock)
    while True:
        try:
            node = (nodes := scheduler.nodes()).get(action.node)
            if action.cluster != cluster and not (node and node.mark == action.mark):
                raise UserError(
                    f"The scheduler that answered shows no sign of action {action.id}, and may not be "
                    f"that of cluster {action.cluster}. Give the --config of the alerts that acted."
                )
            if steps.settle(audit.latest[action.id], nodes).step in HELD and node:
                steps.put_back(action, node, note and as_text(note))
            break
        except SchedulerError as error:
            raise UserError(f"Nothing was undone: {error}") from None
        except Overtaken:
            audit.catch_up()
    if (last := audit.latest[action.id]).step not in ("undone", "released"):
        raise UserError(f"Nothing was undone. {sentence(last)}")
    return last


def _to_undo(audit: Audit, name: str) -> Record:
    named = sorted((each for each in audit.latest.values() if is_named(each, name)), key=lambda each: each.at)
    if not named:
        raise UserError(f"No action has the id, finding or node {name!r}. `gpulens actions` lists them.")
    held = [each for each in named if each.step in HELD] or [
        each for each in named if each.step in _MAYBE_HELD or each.cause == GONE
    ]
    if len({each.action.cluster for each in held}) > 1:
        ids = ", ".join(f"{each.action.id} ({each.action.cluster})" for each in held)
        raise UserError(f"That node is in several clusters. Give one of the ids: {ids}.")
    if not held:
        raise UserError(f"There is nothing to undo. {sentence(named[-1])}")
    return held[-1]
