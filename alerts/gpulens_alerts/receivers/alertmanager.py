"""Alertmanager's API v2. Labels are an alert's identity, so all that can change is an annotation.

The exception is the severity, which routes need: when it changes, the alert with the old one is ended.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from gpulens_alerts.notification import Notification
from gpulens_alerts.receivers.endpoint import Endpoint, checked_url
from gpulens_alerts.receivers.message import compose, cut, defused
from gpulens_core.errors import UserError
from gpulens_core.text import printable

PATH = "/api/v2/alerts"
REFRESH_S = 60.0  # also how soon an Alertmanager that restarts knows again
LEASE_S = 900.0  # in place of its `resolve_timeout`, so that a restart of gpulens resolves nothing


class Alertmanager:
    def __init__(self, url: str, token: str | None, timeout_s: float) -> None:
        if token and not token.isascii():
            raise UserError("its `secret` is a bearer token, which must be ASCII.")
        base = checked_url(url)
        address = base.copy_with(path=base.path.rstrip("/").removesuffix(PATH) + PATH)
        self._endpoint = Endpoint(address, timeout_s)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.refresh_s = REFRESH_S

    def send(self, notification: Notification) -> None:
        self._endpoint.post(msgspec.json.encode(alerts(notification, datetime.now(UTC))), self._headers)


def alerts(alert: Notification, now: datetime) -> list[dict[str, Any]]:
    """A node's clock may be ahead, and an alert that ends in the future is still firing."""
    start = min(alert.start, now)
    firing = alert.status == "firing"
    ends = {alert.previous_severity: now} if alert.previous_severity else {}
    ends[alert.severity] = now + timedelta(seconds=LEASE_S) if firing else min(alert.end or now, now)
    shared = {"annotations": _annotations(alert), "startsAt": start}
    return [
        shared
        | {"labels": _labels(alert, severity), "endsAt": max(end, start)}
        | ({"generatorURL": alert.url} if alert.url else {})
        for severity, end in ends.items()
    ]


def _labels(alert: Notification, severity: str) -> dict[str, str]:
    return {
        "alertname": "Gpulens" + alert.kind.title().replace("_", ""),
        "source": "gpulens",
        "cluster": _name(alert.cluster),
        "severity": severity,
        "alert_key": alert.key,
        **({"simulated": "true"} if alert.simulated else {}),
    }


def _annotations(alert: Notification) -> dict[str, str]:
    """Alertmanager's templates put these into chat messages unescaped."""
    message, worst = compose(alert), next(iter(alert.findings), None)
    names = ("kind", "node", "job", "user", "namespace")
    annotations = {
        "summary": defused(printable(alert.title)),
        "description": defused(message.body()),
        "runbook_url": worst and worst.runbook_url,
        "dashboard_url": alert.url,
        **{name: _name(getattr(worst, name, None) or "") for name in names},
    }
    return {name: text for name, text in annotations.items() if text}


def _name(text: str) -> str:
    return defused(cut(printable(text), 255))
