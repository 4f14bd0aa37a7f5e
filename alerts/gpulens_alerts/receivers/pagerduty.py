"""PagerDuty's Events API v2."""

from typing import Any

import msgspec

from gpulens_alerts.notification import Notification, Refused
from gpulens_alerts.receivers.endpoint import Endpoint, checked_url
from gpulens_alerts.receivers.message import compose, cut
from gpulens_core.errors import UserError
from gpulens_core.text import printable

URL = "https://events.pagerduty.com/v2/enqueue"
_SUMMARY_BYTES, _FIELD_CHARS = 1024, 255
_GAP_S = 0.5  # 120 events a minute


class PagerDuty:
    refresh_s = None

    def __init__(self, url: str, routing_key: str | None, timeout_s: float) -> None:
        if not routing_key:
            raise UserError("PagerDuty needs the integration key of an Events API v2 service as `secret`.")
        self._endpoint = Endpoint(checked_url(url), timeout_s, _GAP_S)
        self._routing_key = routing_key

    def send(self, notification: Notification) -> None:
        if notification.reason == "heartbeat":
            raise Refused("a heartbeat would open a PagerDuty incident; send it to another receiver")
        self._endpoint.post(msgspec.json.encode(event(notification) | {"routing_key": self._routing_key}))


def event(alert: Notification) -> dict[str, Any]:
    if alert.status == "resolved" or alert.reason == "acknowledged":
        action = "resolve" if alert.status == "resolved" else "acknowledge"
        return {"event_action": action, "dedup_key": alert.key}
    message, worst = compose(alert), next(iter(alert.findings), None)
    # It is read out on the telephone, and PagerDuty shows the severity itself.
    lines = [printable(alert.title), *message.lead[:1]]
    summary = lines[-1] if lines[0].rstrip("…") in lines[-1] else f"{lines[0].rstrip('.')}. {lines[-1]}"
    details = {
        "Summary": " ".join(message.lead),
        **message.facts,
        "Next": message.action,
        "Others": message.others,
        "See": ", ".join(message.references),
    }
    return {
        "event_action": "trigger",
        "dedup_key": alert.key,
        "client": "gpulens",
        **({"client_url": alert.url} if alert.url else {}),
        "links": [{"href": url, "text": label} for label, url in message.links.items()],
        "payload": {
            "summary": summary.encode()[:_SUMMARY_BYTES].decode(errors="ignore"),
            "severity": alert.severity,
            "source": _field(worst.node if worst and worst.node and alert.node_count == 1 else alert.cluster),
            "group": _field(alert.cluster),
            "class": worst.kind if worst else alert.kind,
            "timestamp": alert.start,
            "custom_details": {label: text for label, text in details.items() if text},
        },
    }


def _field(text: str) -> str:
    return cut(printable(text), _FIELD_CHARS)
