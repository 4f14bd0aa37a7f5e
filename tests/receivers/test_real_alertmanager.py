"""The real alerting loop, and a real Alertmanager that passes on what it is told."""

import json
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
import pytest

from gpulens_alerts.receivers import alertmanager
from gpulens_alerts.service import alerting
from gpulens_core.settings import Settings
from gpulens_core.settings.alerts import AlertSettings
from gpulens_core.store.commit import add_tables
from gpulens_core.store.lane import Draft
from gpulens_core.store.layout import Store
from support.broker import free_port
from support.notifications import HOSTILE_JOB
from support.scrapes import get
from support.workers import running, wait_until


@pytest.fixture
def port(tmp_path, server):
    if not shutil.which("prometheus-alertmanager"):
        pytest.skip("Install Alertmanager: apt-get install prometheus-alertmanager")
    config = {
        "global": {"resolve_timeout": "1s"},
        "route": {"receiver": "test", "group_wait": "0s", "group_interval": "200ms"},
        "receivers": [{"name": "test", "webhook_configs": [{"url": server.url}]}],
    }
    (tmp_path / "alertmanager.yml").write_text(json.dumps(config))
    number = free_port()
    flags = [f"--config.file={tmp_path}/alertmanager.yml", f"--storage.path={tmp_path}/alertmanager"]
    addresses = [f"--web.listen-address=127.0.0.1:{number}", "--cluster.listen-address="]
    with subprocess.Popen(["prometheus-alertmanager", *flags, *addresses]) as process:
        try:
            wait_until(lambda: get(number, "/-/ready")[0] == 200, 60)
            yield number
        finally:
            process.kill()


def revise(store, start, **fields):
    """Commit the next revision of one finding, as the cluster stage does."""
    (lane,), now_us = store.partition_lanes("summaries", "test", 1), time.time_ns() // 1000
    row = {"id": "f1", "cluster": "lab", "node": "n1", "job": HOSTILE_JOB, "start": start, "revision": now_us}
    draft = Draft(lane, last.number + 1 if (last := lane.last()) else 1)
    add_tables(draft, {"findings": pl.DataFrame([row | {"summary": "Slow.", "action": "Look."} | fields])})
    draft.commit(now_us)


def test_an_alert_fires_outlives_its_time_out_escalates_alone_and_resolves(
    port, server, tmp_path, monkeypatch
):
    def firing():
        return json.loads(get(port, "/api/v2/alerts")[1])

    def severities():
        return [alert["labels"]["severity"] for alert in firing()]

    monkeypatch.setattr(alertmanager, "REFRESH_S", 0.2)
    monkeypatch.setattr(alertmanager, "LEASE_S", 2.0)
    store, start = Store.create(str(tmp_path / "store")), datetime.now(UTC)
    alerts = AlertSettings(f"http://127.0.0.1:{port}/api/v2/alerts", group_wait_s=0)
    with running(partial(alerting(Settings(alerts=alerts))(store), look_s=0.1)):
        revise(store, start, kind="straggler", severity="warning")
        wait_until(lambda: severities() == ["warning"], 60)

        time.sleep(2.5)  # past `resolve_timeout` and the lease, so only a refresh keeps it there
        wait_until(lambda: severities() == ["warning"], 60)

        monkeypatch.setattr(alertmanager, "LEASE_S", 900.0)  # from here on, nothing ends by lapsing
        far = (start + timedelta(minutes=10)).isoformat()
        wait_until(lambda: any(alert["endsAt"] > far for alert in firing()), 60)
        revise(store, start, kind="thermal_throttling", severity="critical")
        wait_until(lambda: severities() == ["critical"], 60)
        (alert,) = firing()
        assert alert["labels"]["alertname"] == "GpulensStraggler"
        assert alert["annotations"]["kind"] == "thermal_throttling"
        server.wait_until(lambda: any(b'"critical"' in request.body for request in server.requests))

        revise(store, start, kind="thermal_throttling", severity="critical", end=datetime.now(UTC))
        wait_until(lambda: not firing(), 60)
        server.wait_until(lambda: server.requests[-1].json["status"] == "resolved")
