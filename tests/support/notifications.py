"""Made-up notifications, and receivers that are always aimed at loopback."""

import base64
from datetime import UTC, datetime, timedelta

from gpulens_alerts.notification import Finding, Notification
from gpulens_alerts.receivers import make_receiver
from gpulens_core.settings.receivers import ReceiverSettings

START = datetime(2026, 3, 1, 2, 30, tzinfo=UTC)
HOSTILE_JOB = "<!channel> $(id)\n@everyone <b>[here](http://localhost/)"
TOKEN = "T0ken-in-the-URL"
SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, or so").decode()


def finding(job="train.py", node="gpu07", **changes):
    fields = {
        "id": f"f-{node}",
        "kind": "thermal_throttling",
        "severity": "critical",
        "cluster": "lab",
        "start": START,
        "summary": f"GPU 3 on {node} is at 89 °C and has lost 38% of its clock, which slows {job}.",
        "action": "Check the node's fans and inlet, and see `nvidia-smi -q -d TEMPERATURE`.",
        "place": f"{node}, GPU 3",
        "node": node,
        "gpu": 3,
        "job": job,
        "user": "ada",
        "lost_gpu_seconds": 5400.0,
        "evidence": {"temperature_c": 89},
        "runbook": "docs/runbooks/thermal_throttling.md",
        "url": f"http://localhost:8501/?finding=f-{node}",
        "runbook_url": "http://localhost:8501/?runbook=thermal_throttling",
    }
    return Finding(**fields | changes)


def notification(*findings, **changes):
    findings = findings or (finding(),)
    fields = {
        "id": "msg_1",
        "key": "alert_1",
        "status": "firing",
        "reason": "new",
        "severity": "critical",
        "title": f"Thermal throttling on {findings[0].place}, job {findings[0].job}"[:250],
        "cluster": "lab",
        "kind": "thermal_throttling",
        "created": START + timedelta(minutes=12),
        "start": START,
        "findings": findings,
        "finding_count": len(findings),
        "node_count": len(findings),
        "lost_gpu_seconds": 5400.0,
        "url": findings[0].url,
    }
    return Notification(**fields | changes)


def resolution(*findings, **changes):
    ended = {"id": "msg_2", "status": "resolved", "reason": "resolved", "end": START + timedelta(minutes=20)}
    return notification(*findings, **ended | changes)


def receiver(kind, port, **changes):
    scheme = "json" if kind == "apprise" else "http"
    secret = None if kind in ("slack", "apprise") else SECRET
    fields = {"url": f"{scheme}://127.0.0.1:{port}/{TOKEN}", "secret": secret}
    return make_receiver(ReceiverSettings("test", kind, **fields | changes))
