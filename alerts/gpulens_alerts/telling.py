"""Compares each alert with what each receiver was last told of it, and queues the difference."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from gpulens_alerts import outbox
from gpulens_alerts.controls import Acknowledgement, holding
from gpulens_alerts.notification import Finding, Reason, Severity
from gpulens_alerts.state import RANK, Alert, State, Told, Tracked, digest, thread, worst
from gpulens_alerts.wording import Occasion, notification
from gpulens_core.settings.alerts import AlertSettings

Audience = Mapping[str, frozenset[str]]  # the receivers that are to hear of each finding now
_MOST_DOUBLINGS = 4
_ACTED_S = 2.0  # the first gap before word of an action


class Teller:
    def __init__(
        self,
        state: State,
        settings: AlertSettings,
        refresh_s: Mapping[str, float],
        acknowledgements: Mapping[str, Acknowledgement],
        now: float,
    ) -> None:
        self._state, self._settings, self._now = state, settings, now
        self._refresh_s, self._acknowledgements = refresh_s, acknowledgements
        self._pending = {thread(each.receiver, each.notification.key) for each in state.outbox.values()}
        self._held: dict[str, list[Finding]] = defaultdict(list)

    def tell(self, audience: Audience) -> None:
        state = self._state
        views: dict[tuple[str, str], list[Finding]] = {(t.key, t.receiver): [] for t in state.told.values()}
        open_keys = set()
        for tracked in self._with_receivers(audience):
            for receiver in tracked.receivers if tracked.alert in state.alerts else ():
                views.setdefault((tracked.alert or "", receiver), []).append(tracked.finding)
            if not tracked.ended:
                open_keys.add(tracked.alert)
                if tracked.held_by:
                    self._held[tracked.held_by].append(tracked.finding)
        for (key, receiver), findings in views.items():
            audible = [each for each in findings if receiver in audience.get(each.id, ())]
            self._tell_one(state.alerts[key], receiver, findings, audible)
        for key in state.alerts.keys() - open_keys:
            del state.alerts[key]

    def _with_receivers(self, audience: Audience) -> Iterable[Tracked]:
        """A receiver that has heard of a finding hears of its end, even if it is muted or routed away."""
        for name, receivers in audience.items():
            tracked = self._state.findings[name]
            if tracked.alert and not receivers <= tracked.receivers:
                self._state.findings[name] = replace(tracked, receivers=tracked.receivers | receivers)
        return self._state.findings.values()

    def _tell_one(self, alert: Alert, receiver: str, findings: list[Finding], audible: list[Finding]) -> None:
        name, now = thread(receiver, alert.key), self._now
        told = self._state.told.get(name)
        standing = [each for each in findings if each.end is None]
        if told is None and audible:
            severity = "warning" if alert.missed else worst(audible)
            told = Told(alert.key, receiver, severity, _shape(standing, severity), now, now)
            told = replace(told, acted=self._acted_digest(findings))
            self._state.told[name] = told
            self._send(alert, told, findings, "new")
        elif told and standing:
            self._follow_up(alert, told, findings, worst(audible) if audible else None)
        if told and not standing:
            del self._state.told[name]
            self._send(alert, told, findings, "resolved")

    def _follow_up(
        self, alert: Alert, told: Told, findings: list[Finding], severity: Severity | None
    ) -> None:
        """`severity` is None while all of it is silenced or held back."""
        shape = _shape([each for each in findings if each.end is None], severity or told.severity)
        acknowledgement = self._acknowledgement(alert, severity or told.severity)
        acted = self._acted_digest(findings)
        reason = self._reason(told, severity, shape, acted, acknowledgement)
        if reason is None:
            return
        latest = replace(told, refreshed=self._now)
        if reason == "acknowledged" and acknowledgement:
            latest = replace(latest, acknowledged=acknowledgement.id)
        elif reason != "refresh" and severity:
            updates = told.updates + 1 if reason == "updated" else 0
            latest = replace(
                latest, severity=severity, shape=shape, at=self._now, updates=updates, lost=False, acted=acted
            )
        self._state.told[thread(told.receiver, told.key)] = latest
        self._send(alert, latest, findings, reason, told.severity)

    def _reason(
        self,
        told: Told,
        severity: Severity | None,
        shape: str,
        acted: str | None,
        acknowledgement: Acknowledgement | None,
    ) -> Reason | None:
        settings, quiet_s = self._settings, self._now - told.at
        if severity and RANK[severity] > RANK[told.severity]:
            return "escalated"
        if acknowledgement and acknowledgement.id != told.acknowledged:
            return "acknowledged"
        if thread(told.receiver, told.key) in self._pending:
            return None  # the rest can wait, so a receiver that is down gathers no pile of reminders
        is_acted_on = acted is not None and acted != told.acted
        first_s = min(settings.update_s, _ACTED_S) if is_acted_on else settings.update_s
        update_s = first_s * 2 ** min(told.updates, _MOST_DOUBLINGS)
        if severity and (shape != told.shape or is_acted_on) and quiet_s >= update_s:
            return "updated"
        repeat_s = settings.repeat_s if severity == "critical" else settings.warning_repeat_s
        if severity and not acknowledgement and quiet_s >= repeat_s:
            return "repeat"
        refresh_s = self._refresh_s.get(told.receiver)
        return "refresh" if refresh_s and self._now - told.refreshed >= refresh_s else None

    def _acknowledgement(self, alert: Alert, severity: Severity) -> Acknowledgement | None:
        return holding(self._acknowledgements.get(alert.key), severity)

    def _acted(self, findings: list[Finding]) -> list[str]:
        """What was NOT done needs a person, so it comes first."""
        current = [each for each in findings if each.end is None] or findings
        sentences = {acted for each in current if (acted := self._state.findings[each.id].acted)}
        return sorted(sentences, key=lambda text: (" NOT " not in text, text))

    def _acted_digest(self, findings: list[Finding]) -> str | None:
        return digest(acted) if (acted := self._acted(findings)) else None

    def _send(
        self,
        alert: Alert,
        told: Told,
        findings: list[Finding],
        reason: Reason,
        before: Severity | None = None,
    ) -> None:
        occasion = Occasion(
            reason,
            told.severity,
            before if before != told.severity else None,
            self._acknowledgement(alert, told.severity),
            [held for finding in findings for held in self._held.get(finding.id, ())],
            told.forgotten,
            told.forgotten_cost,
            self._acted(findings),
        )
        message = notification(alert, findings, occasion, self._settings.dashboard_url, self._now)
        outbox.add(self._state, told.receiver, message, self._now)


def _shape(standing: list[Finding], severity: Severity) -> str:
    return digest(severity, [(each.id, each.kind, len(each.nodes)) for each in standing])
