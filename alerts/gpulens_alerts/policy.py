"""From findings to messages: route, hold back, silence, group, tell. It does no I/O and reads no clock."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulens_alerts.controls import Orders
from gpulens_alerts.grouping import group, group_missed, outgrows_storm
from gpulens_alerts.inhibition import Causes
from gpulens_alerts.notification import Finding
from gpulens_alerts.routing import Router
from gpulens_alerts.state import State, Tracked
from gpulens_alerts.telling import Audience, Teller
from gpulens_alerts.tracking import forget_ended
from gpulens_core.settings.alerts import AlertSettings

_MISSED_S = 86_400  # what ended longer ago is history


@dataclass(frozen=True)
class Policy:
    settings: AlertSettings
    router: Router
    refresh_s: Mapping[str, float] = field(default_factory=dict)  # by receiver

    def review(self, state: State, orders: Orders, now: float, *, hurry: bool = False) -> None:
        """Put what is due into the outbox. In a `hurry`, as when stopping, nothing waits for company."""
        audience = self._audience(state, orders, now)
        untold = [
            tracked
            for tracked in map(state.findings.__getitem__, audience)
            if tracked.alert is None or outgrows_storm(state, tracked)
        ]
        group_missed(state, (tracked for tracked in untold if tracked.ended), now)
        waiting = [tracked for tracked in untold if not tracked.ended]
        if not hurry:
            # The first to be due takes along those that came while it waited.
            until = now + self.settings.group_wait_s if any(each.due <= now for each in waiting) else now
            waiting = [tracked for tracked in waiting if tracked.due <= until]
        group(state, waiting, self.settings, now)
        Teller(state, self.settings, self.refresh_s, orders.acknowledgements, now).tell(audience)
        forget_ended(state, now)

    def _audience(self, state: State, orders: Orders, now: float) -> Audience:
        """Also notes why a finding has none, for `gpulens alerts status`."""
        everything = state.findings.values() if self.settings.hold_back else ()
        causes = Causes(tracked.finding for tracked in everything)
        audience = {}
        for name, tracked in state.findings.items():
            if tracked.ended and not _was_missed(tracked, now):
                continue
            finding = tracked.finding
            routed = self.router.receivers(_as_warning(finding) if tracked.ended else finding)
            known = (each for each in causes.of(finding) if not _hides(each, finding, state, orders))
            receivers, held_by = self._unexplained(routed, known)
            silenced_by = next((each.id for each in orders.silences if each.covers(finding)), None)
            if receivers and not silenced_by:
                audience[name] = receivers
            forgettable = tracked.forgettable or name not in audience
            noted = replace(
                tracked,
                routed=bool(routed),
                silenced_by=silenced_by,
                held_by=held_by,
                forgettable=forgettable,
            )
            if noted != tracked:
                state.findings[name] = noted
        return audience

    def _unexplained(
        self, receivers: frozenset[str], causes: Iterable[Finding]
    ) -> tuple[frozenset[str], str | None]:
        """A receiver that does not get the cause must still get the effect."""
        held_by = None
        for cause in causes:
            if not receivers:
                break
            if informed := receivers & self.router.receivers(cause):
                receivers, held_by = receivers - informed, held_by or cause.id
        return receivers, held_by


def _hides(cause: Finding, effect: Finding, state: State, orders: Orders) -> bool:
    """Whether a silence keeps the cause untold, while its effect reaches nodes that it is not on."""
    return (
        state.findings[cause.id].alert is None
        and any(each.covers(cause) for each in orders.silences)
        and not {*effect.nodes} <= {*cause.nodes}
    )


def _was_missed(tracked: Tracked, now: float) -> bool:
    end = tracked.finding.end
    return not (tracked.alert or tracked.forgettable) and bool(end and now - end.timestamp() < _MISSED_S)


def _as_warning(finding: Finding) -> Finding:
    """What is over wakes no one."""
    return replace(finding, severity="warning") if finding.severity == "critical" else finding
