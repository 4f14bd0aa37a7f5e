"""gpulens's own JSON, sent and signed as Standard Webhooks specifies."""

import base64
import hmac
import time
from typing import Any

import msgspec

from gpulens_alerts.notification import Notification
from gpulens_alerts.receivers.endpoint import Endpoint, checked_url
from gpulens_alerts.receivers.message import compose, defused
from gpulens_core.errors import UserError

# The public format, named here so that a new field of a notification joins it only by choice.
VERSION = 1
ALERT_FIELDS = (
    *("key", "status", "reason", "severity", "previous_severity", "title", "note", "cluster", "kind"),
    *("start", "end", "finding_count", "node_count", "lost_gpu_seconds", "simulated", "url"),
)
FINDING_FIELDS = (
    *("id", "kind", "severity", "cluster", "node", "gpu", "gpu_uuid", "job", "run_id", "user", "namespace"),
    *("nodes", "gpus", "jobs", "start", "end", "summary", "action", "evidence", "lost_gpu_seconds"),
    *("simulated", "runbook", "url", "runbook_url"),
)
_LEAST_KEY_BYTES = 24


class Webhook:
    refresh_s = None

    def __init__(self, url: str, secret: str | None, timeout_s: float) -> None:
        self._endpoint = Endpoint(checked_url(url), timeout_s)
        self._keys = [_key_of(each) for each in (secret or "").split()]  # several, while one is replaced

    def send(self, notification: Notification) -> None:
        body, now = msgspec.json.encode(payload(notification)), str(int(time.time()))
        headers = {"webhook-id": notification.id, "webhook-timestamp": now}
        if self._keys:
            signed = f"{notification.id}.{now}.".encode() + body
            digests = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in self._keys)
            headers["webhook-signature"] = " ".join(f"v1,{digest}" for digest in digests)
        self._endpoint.post(body, headers)


def payload(alert: Notification) -> dict[str, Any]:
    message = compose(alert)
    findings = [{name: getattr(each, name) for name in FINDING_FIELDS} for each in alert.findings]
    return {
        "version": VERSION,
        "id": alert.id,
        "type": "heartbeat" if alert.reason == "heartbeat" else f"alert.{alert.status}",
        "timestamp": alert.created,
        "text": f"{defused(message.headline)}\n{message.chat_body()}".rstrip(),
        "data": {name: getattr(alert, name) for name in ALERT_FIELDS} | {"findings": findings},
    }


def _key_of(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_").rstrip("=") + "==")
    except ValueError:
        key = b""
    is_base64 = base64.b64encode(key).decode().rstrip("=") == secret.removeprefix("whsec_").rstrip("=")
    if not is_base64 or len(key) < _LEAST_KEY_BYTES:
        raise UserError(
            f"its `secret` must be whsec_ and at least {_LEAST_KEY_BYTES} bytes in base64. "
            'To make one: echo "whsec_$(openssl rand -base64 32)".'
        )
    return key
