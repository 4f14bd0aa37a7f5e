"""The figures agree with what happened."""

import time
from functools import partial

from gpulens_core import wire
from gpulens_core.settings import Settings
from gpulens_core.settings.agent import AgentSettings
from gpulens_core.settings.worker import WorkerSettings
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import Outgoing, TransportUnavailable
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.worker import run_pipeline, run_stages
from gpulens_producers.agent.backlog import Backlog
from support.agents import Listener, running_agent
from support.file_transport import FileTransport
from support.scrapes import value
from support.stages import message
from support.toy_stages import numbers, toy_roles
from support.workers import running, wait_until


def rise(port, name, **labels):
    """Gives a function for how much a counter has risen since now."""
    before = value(port, name, **labels) or 0
    return lambda: (value(port, name, **labels) or 0) - before


def test_an_agent_shows_its_spool_fill_and_drain_and_the_state_of_its_collectors(port, tmp_path):
    agent = AgentSettings(interval_s=0.1, send_interval_s=0.1, spool_dir=str(tmp_path), kmsg_path="/nowhere")
    sent, failed = (rise(port, f"gpulens_agent_{name}_total") for name in ("sent_messages", "send_failures"))
    state, broker = partial(value, port, "gpulens_agent_collector_state"), Listener(up=False)
    with running_agent(Settings(agent=agent), broker):
        wait_until(lambda: failed() and value(port, "gpulens_agent_spool_messages") > 2)
        assert value(port, "gpulens_agent_spool_bytes") > 0 == sent()
        wait_until(
            lambda: state(collector="cpu", state="ok") and state(collector="kernel_log", state="unavailable")
        )
        assert state(collector="kernel_log") == 1
        broker.up = True
        wait_until(lambda: value(port, "gpulens_agent_spool_bytes") == 0)
    assert sent() == len(broker.messages)


def test_samples_that_a_full_spool_drops_are_counted(port):
    taken, dropped = (rise(port, f"gpulens_agent_{name}_total") for name in ("samples", "dropped_samples"))
    backlog = Backlog(None, max_bytes=2**16)
    for _ in range(10):
        backlog.add(lambda _: bytes(20_000), 7, None)
    assert (taken(), dropped(), len(backlog)) == (70, 49, 3)


def test_a_worker_counts_what_it_rejects_and_what_is_late_impossible_or_dropped(port, tmp_path):
    expected = {"rejected_messages": 2, "dropped_samples": 11, "late_samples": 5, "invalid_samples": 5}
    risen = {name: rise(port, f"gpulens_pipeline_{name}_total") for name in expected}
    rows = rise(port, "gpulens_pipeline_rows_total", table="gpu_samples")
    commits = rise(port, "gpulens_pipeline_commits_total", topic="samples")
    messages = [message(0, 5), message(1, 60, values={"power_w": -5}), message(2, 10, dropped_samples=11)]
    transport = LocalTransport()
    transport.publish("samples", [Outgoing(each) for each in (*map(wire.encode, messages), b"junk", b"")])
    settings = Settings(worker=WorkerSettings(gather_s=0))
    with running(partial(run_pipeline, settings, transport, Store.create(str(tmp_path)))):
        wait_until(commits)
    assert {name: since() for name, since in risen.items()} == expected
    assert rows() == 15


def test_a_worker_shows_its_lag_an_outage_and_what_retention_took(port, tmp_path, monkeypatch):
    transport, hour_ago_us = FileTransport(tmp_path / "log"), round((time.time() - 3600) * 1e6)
    lag = partial(value, port, "gpulens_pipeline_lag_seconds", topic="samples")
    lost = rise(port, "gpulens_pipeline_lost_messages_total", topic="samples")
    worker = partial(run_stages, *toy_roles(WorkerSettings(0, 1e-6, tick_interval_s=1e6)), transport)
    transport.publish("samples", numbers(range(3)), hour_ago_us)
    with running(partial(worker, Store.create(str(tmp_path / "store")))):
        wait_until(lambda: 3600 <= (lag() or 0) < 3900)
        transport.oldest = 7
        transport.publish("samples", numbers(range(3, 9)), time.time_ns() // 1000)
        wait_until(lambda: lag() < 300)
        assert (lost(), value(port, "gpulens_pipeline_waiting")) == (4, 0)

        def away(topic):
            raise TransportUnavailable("The test took the broker down.")

        monkeypatch.setattr(transport, "logs", away)
        wait_until(lambda: value(port, "gpulens_pipeline_waiting") == 2)
