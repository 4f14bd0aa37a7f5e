"""Delivery to real HTTP servers that fail, stall and rate-limit, by processes that really die."""

import logging
import multiprocessing
import random
import signal
import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import groupby

from gpulens_alerts import status
from gpulens_alerts.folder import Folder
from gpulens_alerts.journal import Journal
from support.alerting import Process, live, publish, run_until_killed, settings_of
from support.http_server import HANG_UP, STALL, HttpServer, Reply
from support.results import at
from support.workers import wait_until

HOSTILE_JOB = "<!channel> $(id)\nsecond line"


def test_a_receiver_that_fails_and_rate_limits_is_retried_under_one_id(store, server, caplog):
    caplog.set_level(logging.DEBUG)
    server.script += [Reply(500, body=b"/SECRET"), HANG_UP, Reply(429, {"Retry-After": "100"})]
    settings = settings_of([], webhook=f"{server.url}/SECRET", group_wait_s=0)
    publish(store, [live("a", 0, job=HOSTILE_JOB)])
    Process(store, settings).look(0, 1, 3, 50).kill()
    restarted = Process(store, settings).look(102)
    assert len(server.requests) == 3
    restarted.look(103)
    (accepted,) = server.accepted
    assert {request.headers["webhook-id"] for request in server.requests} == {accepted.json["id"]}
    assert accepted.json["data"]["findings"][0]["job"] == HOSTILE_JOB
    log = status.deliveries(Folder(store), "a", "webhook", False, 10)
    assert [(entry["tries"], entry["outcome"]) for entry in log] == [
        *((tries, "retrying") for tries in (1, 2, 3)),
        (4, "delivered"),
    ]
    assert "HTTP 429" in log[2]["error"]
    assert "HTTP 500" in caplog.text
    assert "SECRET" not in caplog.text
    assert not [file for file in store.root.rglob("*.json") if b"SECRET" in file.read_bytes()]


def test_a_receiver_that_stalls_delays_no_other(store, server):
    with HttpServer() as stalled:
        stalled.default = STALL
        receivers = [
            {"name": "stalled", "url": stalled.url, "timeout_s": 60},
            {"name": "chat", "url": server.url},
        ]
        process = Process(store, settings_of(receivers, group_wait_s=0))
        publish(store, [live("a", 0)])
        process.look(0, leaving=["stalled"])
        stalled.wait_until(lambda: stalled.requests)
        publish(store, [live("a", 1, end=at(1))])
        process.look(1, leaving=["stalled"])
        assert [request.json["type"] for request in server.accepted] == ["alert.firing", "alert.resolved"]
        assert (process.couriers.busy, len(stalled.requests)) == ({"stalled"}, 1)


def test_only_critical_findings_reach_pagerduty(store, server):
    pager = {"name": "duty", "type": "pagerduty", "url": server.url, "secret": "k" * 32}
    publish(store, [live("a", 0), live("b", 0, kind="hardware_fault", severity="critical")])
    Process(store, settings_of([pager], group_wait_s=0)).look(0)
    assert [request.json["payload"]["class"] for request in server.accepted] == ["hardware_fault"]


def lives(server):
    """What arrived about each finding. A message that came again straight away, under its id, counts once."""
    arrivals = defaultdict(list)
    for message in (request.json for request in server.accepted):
        for finding in message["data"]["findings"]:
            arrivals[finding["id"]].append((message["id"], message["type"]))
    return {name: [kind for (_, kind), _ in groupby(each)] for name, each in arrivals.items()}


def test_no_alert_is_lost_to_kills_or_to_ten_minutes_without_a_receiver(store, server):
    """Each test minute a fault opens, another ends, and the process is killed at a random moment."""
    chance = random.Random(1)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["gpulens_alerts.service", "anyio._backends._asyncio", "httpcore", "pytest"]
    )
    seconds = context.RawValue("d", 0)
    arguments = (str(store.root), settings_of([], webhook=server.url, group_wait_s=0), seconds)

    @contextmanager
    def doomed():
        child = context.Process(target=run_until_killed, args=arguments)
        child.start()
        try:
            yield
        finally:
            child.kill()
            child.join()
        assert child.exitcode == -signal.SIGKILL

    def journal():
        return Journal(Folder(store))

    def fault(number, **fields):
        return live(f"f{number}", seconds.value, kind="hardware_fault", node=f"n{number}", **fields)

    def kill_soon():
        """Around its first write, or around its first request, whose answer it may never note."""
        records, requests = journal().number, len(server.requests)
        with doomed():
            if chance.random() < 0.3:
                wait_until(lambda: journal().number > records)
            else:
                server.wait_until(lambda: len(server.requests) > requests)
            time.sleep(chance.choice([0, chance.uniform(0, 0.05)]))

    def settled():
        seconds.value += 60
        state = journal().state
        return not (state.findings or state.outbox)

    for minute in range(18):
        seconds.value = 60 * minute
        server.default = Reply(503) if 4 <= minute < 14 else Reply()
        ended = [fault(minute - 3, end=at(seconds.value))] if minute >= 3 else []
        publish(store, ended + ([fault(minute)] if minute < 15 else []))
        kill_soon()
    with doomed():
        wait_until(settled)

    assert len(server.requests) > len(server.accepted)
    assert lives(server) == {f"f{number}": ["alert.firing", "alert.resolved"] for number in range(15)}
    tried = {(request.headers["webhook-id"], request.body) for request in server.requests}
    assert sorted(name for name, _ in tried) == sorted({request.json["id"] for request in server.accepted})


def test_a_webhook_with_a_new_address_hears_of_what_is_firing(store, server):
    publish(store, [live("a", 0)])
    for seconds, path in enumerate(["/old", "/old", "/new", "/new"]):
        Process(store, settings_of([], webhook=server.url + path, group_wait_s=0)).look(seconds).kill()
    told = [(request.path, request.json["data"]["reason"]) for request in server.accepted]
    assert told == [("/old", "new"), ("/new", "repeat")]
