"""The exporter over time: refreshes, Xids, failures, and its place beside NVML."""

import subprocess
import sys
from contextlib import closing

import pytest
from msgspec.structs import replace

from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.settings.agent import AgentSettings
from gpulens_producers.collectors.dcgm.exporter import TIMEOUT_S
from gpulens_producers.collectors.gpus import open_gpus
from gpulens_producers.collectors.system import System
from support.agents import Listener, eventually, running_agent
from support.exporter import Scraping, finish_scrapes, series
from support.fake_nvml import DRIVER, DRIVER_NOT_LOADED, FakeNvml, gpu_uuid
from support.fake_system import FakeSystem
from support.http_server import DRIP, HANG_UP, STALL, HttpServer, Reply, endless

FAILED, RECOVERED = ("collector_failed", None, None), ("collector_recovered", None, None)


def busy(energy_j, gpu=0, **more):
    return series(gpu, DEV_GPU_UTIL=90, DEV_TOTAL_ENERGY_CONSUMPTION=1000 * energy_j, **more)


def test_there_is_one_sample_for_each_refresh(scraping):
    sampled = [
        second for second in range(95) if scraping.sample(busy(1 + (second + 12) // 30), after_s=1).gpus
    ]
    assert sampled == [0, 20, 50, 80]
    assert len(scraping.server.requests) == 19


def test_a_frozen_exporter_gives_no_samples_and_is_reported(scraping):
    assert scraping.sample(busy(5)).gpus
    assert not any(scraping.sample(after_s=30).gpus for _ in range(8))
    assert scraping.sample(busy(6)).gpus
    assert scraping.story() == [FAILED, RECOVERED]
    assert "same values for 3 min" in scraping.events[0].detail


def test_values_that_may_truly_stand_still_keep_coming(scraping):
    scraping.serve(series(DEV_GPU_UTIL=0, DEV_POWER_USAGE=55))
    assert sum(bool(scraping.sample(after_s=15).gpus) for _ in range(21)) == 7
    assert not scraping.events


def test_the_xid_gauge_is_an_event_only_when_it_changes(scraping):
    for step, code in enumerate([79, 79, 0, 31, 31, None, 31, 9223372036854775794, 0, 31, 48], 1):
        gauge = {} if code is None else {"DEV_XID_ERRORS": code}
        slices = [series(0, f'GPU_I_ID="{each}"', **gauge) for each in (1, 2)]
        reading = scraping.sample(busy(step), *slices)
        assert all("xid" not in gpu.values for gpu in reading.gpus)
    assert scraping.story() == [("xid", 0, 31), ("xid", 0, 31), ("xid", 0, 48)]


def test_a_first_xid_shows_where_the_gauge_was_left_out_before(scraping):
    scraping.sample(busy(1))
    scraping.sample(busy(2, DEV_XID_ERROR=119))
    assert scraping.story() == [("xid", 0, 119)]


def test_a_gpu_that_leaves_the_page_or_is_reset_is_told_of(scraping):
    for page in (busy(7) + busy(7, gpu=1), busy(8), busy(9), busy(10) + busy(1, gpu=1)):
        scraping.sample(page)
    assert [each[:2] for each in scraping.story()] == [
        ("collector_failed", 1),
        ("collector_recovered", 1),
        ("gpu_reset", 1),
    ]


def test_bad_answers_cost_only_themselves(scraping):
    answers = {
        "HTTP 503": Reply(503),
        "HTTP 302": Reply(302, {"Location": scraping.server.url}),
        "no DCGM field": Reply(body=b"<html>\xff</html>"),
        "cut short": Reply(headers={"Content-Length": 9999}, body=busy(1).encode()),
        "not HTTP": endless(b"SSH-2.0\r\n", b"x", pause_s=0.01),
        "cannot be reached": HANG_UP,
        "over 4 MiB": endless(b"HTTP/1.0 200 OK\r\n\r\n", busy(1).encode() * 100),
        "not one node's": Reply(body="".join(busy(1, gpu) for gpu in range(300)).encode()),
    }
    for step, (reason, answer) in enumerate(answers.items(), 1):
        scraping.server.script.append(answer)
        reading = scraping.sample()
        assert not reading.gpus
        assert reason in reading.events[0].detail
        assert scraping.sample(busy(step)).gpus
    assert scraping.story() == [FAILED, RECOVERED] * len(answers)


@pytest.mark.parametrize("answer", [STALL, DRIP, endless(b"HTTP/1.0 200 OK\r\n\r\n", busy(1).encode(), 0.02)])
def test_a_stalled_answer_holds_nothing_up_and_is_given_up(scraping, answer):
    scraping.server.script.append(answer)
    assert not scraping.collect().gpus
    scraping.server.wait_until(lambda: scraping.server.requests)
    scraping.seconds += TIMEOUT_S
    assert "not answered in 10 s" in scraping.collect().events[0].detail
    finish_scrapes()
    assert not scraping.collect().gpus
    assert scraping.sample(busy(2)).gpus
    assert scraping.story() == [FAILED, RECOVERED]


def test_no_proxy_is_taken_from_the_environment(scraping, monkeypatch):
    with HttpServer() as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert scraping.sample(busy(1)).gpus
    assert not proxy.requests


@pytest.mark.parametrize(
    "url", [None, "127.0.0.1:9400", "file:///x", "http://a:hush@127.0.0.1", "http://127.0.0.1:x", "http://["]
)
def test_bad_settings_are_refused_at_the_start(url):
    with pytest.raises(UserError, match="dcgm_exporter_url") as refusal:
        open_gpus(AgentSettings(nvml=False, dcgm_exporter_url=url), System())
    assert "hush" not in str(refusal.value)


def test_beside_nvml_it_only_fills_in(server, tmp_path, monkeypatch):
    nvml = FakeNvml(tmp_path, gpus=2)
    nvml.apply(monkeypatch)
    nvml.set(0, gpm=0)
    nvml.set(1, gpm=0, mig=1, utilization=None)
    nvml.add_slice(1, 0)
    scraping = Scraping(server, tmp_path, nvml=True)

    def page(active, xid):
        whole = series(0, 'pod="p"', DEV_GPU_TEMP=20, PROF_SM_ACTIVE=active, DEV_XID_ERRORS=xid)
        return whole + series(1, 'GPU_I_ID="7"', PROF_SM_ACTIVE=active / 2) + series(5, DEV_GPU_TEMP=20)

    def whole_sample():
        return len(gpus := scraping.collect().gpus) == 3 and gpus

    def filled():
        scraping.seconds += 1  # a refresh may fall on a sample for which NVML was too slow
        gpus = scraping.sample(page(0.5, xid=int(scraping.seconds))).gpus
        scraping.sample(page(0.1, xid=0))
        return len(gpus) == 3 and "sm_active_pct" in gpus[0].values and gpus

    with closing(scraping.collector):
        scraping.serve(page(0.1, xid=0))
        eventually(whole_sample)
        gpus = eventually(filled)
        between = eventually(whole_sample)
    assert [gpu.values.get("sm_active_pct") for gpu in gpus] == [50, None, 25]
    assert gpus[0].values["temperature_c"] == 61
    assert all("sm_active_pct" not in gpu.values for gpu in between)
    assert [owner.job for owner in between[0].labelled_owners] == ["p"]
    assert not scraping.events


def test_it_stands_in_where_there_is_no_nvml(server, tmp_path, monkeypatch):
    nvml = FakeNvml(tmp_path, gpus=1)
    nvml.apply(monkeypatch)
    nvml.fail(DRIVER, DRIVER_NOT_LOADED)
    scraping = Scraping(server, tmp_path, nvml=True)
    with closing(scraping.collector):
        (gpu,) = eventually(lambda: scraping.sample(busy(1 + scraping.seconds)).gpus)
        assert "stands in for NVML" in scraping.collector.notes()[0]
    assert gpu.values["utilization_pct"] == 90
    assert [(event.kind, event.source) for event in scraping.events] == [("collector_unavailable", "nvml")]


def test_it_imports_nothing_heavy():
    script = "import sys, gpulens_producers.collectors.gpus; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "gpulens_producers.collectors.dcgm.series" in modules
    assert not {"polars", "numpy", "pyarrow", "httpx"} & {*modules}


def test_an_agent_without_nvml_sends_the_exporters_gpus_with_their_labelled_owner(server, tmp_path):
    server.default = Reply(body=series(0, 'namespace="ml",pod="train-0"', DEV_GPU_UTIL=90).encode())
    changes = {"nvml": False, "dcgm_exporter_url": server.url, "scheduler": "none", "interval_s": 0.05}
    agent = replace(FakeSystem(tmp_path).settings, send_interval_s=0.05, spool_dir=str(tmp_path), **changes)
    listener = Listener()
    with running_agent(Settings(agent=agent), listener):
        (gpu,) = eventually(lambda: listener.subjects("gpu_samples"))
    assert (gpu.gpu_uuid, gpu.job, gpu.namespace) == (gpu_uuid(0), "train-0", "ml")
