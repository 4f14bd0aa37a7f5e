"""Puts findings into alerts: those with one cause together, and a flood of causes into one storm."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from gpulens_alerts.notification import Finding, Severity
from gpulens_alerts.state import RANK, Alert, State, Tracked, digest
from gpulens_core.settings.alerts import AlertSettings

# Cooling, power, storage and networks serve many nodes, so these have one cause if they begin together.
_SHARED = {"thermal_throttling", "clock_slowdown", "io_contention", "network_contention", "telemetry_gap"}
_TOGETHER_S = 60
_STORM_LULL_S = 600  # after a longer one, the next storm is news

Scope = tuple[str, bool, Severity]


def group(state: State, ready: Iterable[Tracked], settings: AlertSettings, now: float) -> None:
    """Each severity has its own storms, so that a flood of warnings delays no page."""
    scopes: dict[Scope, list[Tracked]] = defaultdict(list)
    for tracked in sorted(ready, key=lambda each: (each.finding.start, each.finding.id)):
        scopes[tracked.finding.cluster, tracked.finding.simulated, tracked.finding.severity].append(tracked)
    for scope in sorted(scopes, key=lambda scope: -RANK[scope[2]]):
        _group_scope(state, scope, scopes[scope], settings, now)
    for name, counted in list(state.pressure.items()):
        if not _eased(counted, settings, now):
            del state.pressure[name]


def group_missed(state: State, missed: Iterable[Tracked], now: float) -> None:
    alerts: dict[tuple[str, bool], Alert] = {}
    for tracked in missed:
        scope = tracked.finding.cluster, tracked.finding.simulated
        alerts[scope] = _join(state, alerts.get(scope) or _alert_for(tracked, now, missed=True), tracked, now)


def outgrows_storm(state: State, tracked: Tracked) -> bool:
    alert = state.alerts.get(tracked.alert or "")
    return bool(alert and alert.storm and RANK[tracked.finding.severity] > RANK[alert.storm])


def _group_scope(
    state: State, scope: Scope, ready: list[Tracked], settings: AlertSettings, now: float
) -> None:
    name = digest(scope)
    pressure = _eased(state.pressure.get(name, (0.0, now)), settings, now)
    neighbours = [alert for alert in state.alerts.values() if (alert.cluster, alert.simulated) == scope[:2]]
    candidates: dict[str, list[str]] = defaultdict(list)
    for alert in neighbours:
        if not (alert.storm or alert.missed):
            candidates[alert.kind].append(alert.key)
    opened: dict[str, list[Tracked]] = {}
    overflow = []
    for tracked in ready:
        keys = candidates[tracked.finding.kind]
        home = next((key for key in keys if _belongs(tracked.finding, state.alerts[key])), None)
        if home is None and pressure + len(opened) > settings.storm_alerts:
            overflow.append(tracked)
            continue
        alert = _join(state, state.alerts[home] if home else _alert_for(tracked, now), tracked, now)
        if home is None:
            keys.append(alert.key)
            opened[alert.key] = []
        if alert.key in opened:
            opened[alert.key].append(tracked)
    pressure += len(opened) + len(overflow)
    if pressure > settings.storm_alerts:
        for key, founders in opened.items():
            del state.alerts[key]
            overflow += founders
        _join_storm(state, neighbours, overflow, now)
    state.pressure[name] = min(pressure, 2.0 * settings.storm_alerts), now


def _eased(counted: tuple[float, float], settings: AlertSettings, now: float) -> float:
    """The count of new alerts drains by `storm_alerts` in every `storm_s`."""
    count, at = counted
    return max(0.0, count - max(0.0, now - at) * settings.storm_alerts / settings.storm_s)


def _belongs(finding: Finding, alert: Alert) -> bool:
    first, last = alert.onsets
    same_run = finding.run_id is not None and finding.run_id == alert.run_id
    if first - _TOGETHER_S <= finding.start.timestamp() <= last + _TOGETHER_S:
        return finding.kind in _SHARED or same_run or finding.node == alert.node
    return same_run and finding.kind != "hardware_fault"  # a second broken card is a second repair


def _join_storm(state: State, neighbours: list[Alert], findings: list[Tracked], now: float) -> None:
    if not findings:
        return
    severity = findings[0].finding.severity
    raging = (each for each in neighbours if each.storm == severity and now - each.grown < _STORM_LULL_S)
    storm = next(raging, None) or _alert_for(findings[0], now, storm=severity)
    for tracked in findings:
        storm = _join(state, storm, tracked, now)


def _alert_for(tracked: Tracked, now: float, *, storm: Severity | None = None, missed: bool = False) -> Alert:
    finding = tracked.finding
    onset = finding.start.timestamp()
    return Alert(
        key=digest(finding.id, tracked.revision, storm),  # a finding that opens again is a new alert
        cluster=finding.cluster,
        simulated=finding.simulated,
        kind="storm" if storm else "missed" if missed else finding.kind,
        node=finding.node,
        run_id=finding.run_id,
        onsets=(onset, onset),
        grown=now,
        storm=storm,
        missed=missed,
    )


def _join(state: State, alert: Alert, tracked: Tracked, now: float) -> Alert:
    onsets = (*alert.onsets, tracked.finding.start.timestamp())
    state.alerts[alert.key] = replace(alert, onsets=(min(onsets), max(onsets)), grown=now)
    state.findings[tracked.finding.id] = replace(tracked, alert=alert.key, receivers=frozenset())
    return state.alerts[alert.key]
