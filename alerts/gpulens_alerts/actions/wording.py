"""A step of an action as a sentence, for the log, the terminal and whoever is on call."""

from gpulens_alerts.actions.audit import Record, Step
from gpulens_core.text import printable

VERBS = {"slurm": "drain", "kubernetes": "cordon"}
_NAME_CHARS = 100
_SENTENCES: dict[Step, str] = {
    "would_act": "Dry run: gpulens would {verb} {node}",
    "refused": "gpulens did NOT {verb} {node}: {detail}",
    "skipped": "gpulens did not {verb} {node}: {detail}",
    "acting": "gpulens is about to {verb} {node}",
    "acted": "gpulens has {verb}ed {node}. To put it back: gpulens actions undo {id}",
    "failed": "gpulens could NOT {verb} {node}: {detail}",
    "undoing": "{by} is about to put {node} back in service",
    "undone": "{node} was put back in service by {by}",
    "undo_failed": "{node} could NOT be put back in service: {detail}",
    "released": "gpulens has let go of {node}: {detail}",
}


def sentence(record: Record) -> str:
    action = record.action
    words = {"verb": VERBS[action.scheduler], "node": action.node[:_NAME_CHARS], "id": action.id}
    text = _SENTENCES[record.step].format(by=record.by, detail=record.detail, **words)
    return printable(f"{text.rstrip('.')}.")
