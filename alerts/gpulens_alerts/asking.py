"""Silencing and acknowledging, for commands and pages: check the request, then leave it in the store.

`by` is who asks, where that is not the owner of this process.
"""

import re
from collections.abc import Sequence

from gpulens_alerts.controls import Acknowledgement, Controls, Silence, Unsilence, submit, whoami
from gpulens_alerts.folder import Folder
from gpulens_alerts.journal import Journal
from gpulens_alerts.routing import check_match
from gpulens_alerts.state import State, worst
from gpulens_alerts.status import members
from gpulens_core.errors import UserError
from gpulens_core.settings.alerts import Match
from gpulens_core.text import as_text

_PART = r"([0-9]+(?:\.[0-9]+)?)([smhdw])"
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_LONGEST_S = 366 * 86_400
_MOST_CHARS = 500


def silence(
    folder: Folder,
    names: Sequence[str],
    match: Match,
    length: str,
    reason: str,
    now: float,
    by: str | None = None,
) -> tuple[Silence, int]:
    """Also returns how many open findings it covers."""
    length_s = sum(float(count) * _UNIT_S[unit] for count, unit in re.findall(_PART, length))
    if not re.fullmatch(f"({_PART})+", length) or not 0 < length_s <= _LONGEST_S:
        raise UserError(f"--for {length!r} is not a length such as 30m, 1h30m or 7d, up to a year.")
    if not reason.strip():
        raise UserError("Give a --reason, so that others know when the silence can go.")
    if not names and match == Match():
        raise UserError(
            "Say what to silence: an id, --node, --kind and so on. For everything: --cluster '*'."
        )
    check_match(match)
    state = Journal(folder).state
    findings = frozenset(finding for name in names for finding in _findings_of(state, name))
    made = Silence(
        at=now, by=by or whoami(), until=now + length_s, reason=_short(reason), match=match, findings=findings
    )
    submit(folder, made)
    return made, sum(not each.ended and made.covers(each.finding) for each in state.findings.values())


def unsilence(folder: Folder, name: str, now: float, by: str | None = None) -> Silence:
    for found in Controls(folder).orders(now).silences:
        if found.id == name:
            submit(folder, Unsilence(id=name, at=now, by=by or whoami()))
            return found
    raise UserError(f"No silence in force has the id {name!r}. `gpulens alerts status` lists them.")


def acknowledge(
    folder: Folder, name: str, note: str | None, now: float, by: str | None = None
) -> Acknowledgement:
    state = Journal(folder).state
    key = state.findings[name].alert if name in state.findings else name
    if not key or not (findings := members(state).get(key)):
        raise UserError(f"No alert is firing for {name!r}. `gpulens alerts status` lists those that are.")
    made = Acknowledgement(
        at=now, by=by or whoami(), key=key, severity=worst(findings), note=note and _short(note)
    )
    submit(folder, made)
    return made


def _findings_of(state: State, name: str) -> list[str]:
    if name in state.findings:
        return [name]
    if findings := members(state).get(name):
        return [finding.id for finding in findings]
    raise UserError(
        f"Alerting knows no open alert or finding with the id {name!r}. `gpulens alerts status` lists them."
    )


def _short(text: str) -> str:
    if len(text) > _MOST_CHARS:
        raise UserError(f"A reason or a note may have {_MOST_CHARS} characters at most.")
    return as_text(text.strip())
