"""The pages of an incident, a node and a job, with real alerting behind the first."""

import os
import sys
import time

import polars as pl
import pytest

from gpulens.cli import main
from gpulens_alerts import status
from gpulens_alerts.folder import Folder
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.store.read import read
from gpulens_core.tables import SCHEMAS, conform
from gpulens_dashboard.incident import alerting
from gpulens_dashboard.view import View
from support.alerting import EPOCH, Inbox, Process, live, publish, settings_of
from support.pages import READER, charts_of, html_of, links_of, open_page, text_of
from support.results import HOSTILE, at, commit, features, finding, table


def chart_titles(app):
    return list(charts_of(app))


@pytest.fixture
def told(store):
    """Alerting that has just sent the finding "hot" to the receiver "ops"."""
    publish(store, [live("hot", 0)])
    now = time.time() - EPOCH
    inbox = Inbox()
    process = Process(store, settings_of(["ops"]), now - 5, ops=inbox).look(now - 5, now)
    yield process, inbox
    process.kill()


def test_an_incident_leads_to_the_job_that_it_harmed(demo_store):
    (hot,) = read(demo_store, "findings", pl.col("kind") == "thermal_throttling").to_dicts()
    app = open_page(demo_store, finding=hot["id"], tz="Asia/Tokyo")
    words = text_of(app)
    assert words.index(hot["summary"]) < words.index(hot["action"]) < words.index("Evidence")
    assert "21:03 to 21:29 JST" in words
    assert "are 23 healthy GPUs of the job" in words
    assert {"Temperature (°C)", "CPU (%)", "Storage latency (ms)"} <= set(chart_titles(app))
    assert f"?page=job&tz=Asia/Tokyo&job=demo/{hot['run_id']}" in links_of(app)

    job = open_page(demo_store, page="job", job=f"demo/{hot['run_id']}")
    assert f"?finding={hot['id']}" in links_of(job)
    assert chart_titles(job)[:2] == ["Clock under load (MHz, lowest)", "Findings and events"]
    words = text_of(job)
    first_rank = words[words.index("Median of 24") :].split("sim-node")[1]
    assert f"sim-node{first_rank}".startswith(f"{hot['node']}, GPU {hot['gpu']} ")


def test_every_chart_is_sent_with_its_marks_and_their_values(store):
    commit(store, features=features([0, 10, 20], power_w=300.0, utilization_pct=90.0))
    charts = charts_of(open_page(store, page="node", node="n1", tz="Asia/Tokyo"))
    assert all("<path" in chart.svg and len(chart.hints) == 3 for chart in charts.values())
    assert charts["Power (W)"].hints[1][-1].endswith("21:00:10 JST\nMean: 300")
    assert charts["Utilization (%, mean)"].hints[0][-1].endswith("JST\nMean: 90.0 % (90.0 to 90.0)")


def test_a_link_finds_a_run_that_ended_long_ago(store):
    run = {"id": "lab/r1", "cluster": "lab", "run_id": "r1", "job": "ancient", "revision": 1}
    commit(store, features=features([90_000]), jobs=table("jobs", [run | {"start": at(0), "end": at(60)}]))
    (file,) = store.files("jobs")
    os.utime(file, (at(90).timestamp(),) * 2)
    assert "ancient" in text_of(open_page(store, page="job", job="lab/r1"))


def test_the_order_and_search_of_jobs_live_in_the_address(store):
    runs = [
        {
            "id": name,
            "cluster": "lab",
            "run_id": name,
            "job": name,
            "gpus": gpus,
            "start": at(gpus),
            "revision": 1,
        }
        for name, gpus in (("train-old", 2), ("train-new", 4), ("serve", 8))
    ]
    runs[0]["lost_gpu_seconds"] = 60.0
    commit(store, features=features([30]), jobs=table("jobs", runs))
    app = open_page(store, page="job", search="train", order="most-lost")
    words = text_of(app)
    assert words.index("train-old") < words.index("train-new")
    assert "serve" not in words
    assert "order=largest" in html_of(app)
    app.query_params["order"] = "largest"
    words = text_of(app.run())
    assert words.index("train-new") < words.index("train-old")


def test_a_store_of_imported_jobs_ends_where_its_running_job_was_listed(store):
    run = {"id": "lab/r1", "cluster": "lab", "run_id": "r1", "revision": 1, "imported": True}
    commit(store, jobs=table("jobs", [run | {"start": at(0), "run_s": 7200.0}]))
    assert View(Settings(store=str(store.root))).newest == at(7200)


def test_a_mistyped_node_does_not_pass_for_a_quiet_one(store):
    commit(store, features=features([0]))
    assert "Nothing is known of a node called n2" in text_of(open_page(store, page="node", node="n2"))


def test_a_viewer_acknowledges_silences_and_ends_the_silence_under_their_own_name(store, told):
    process, inbox = told
    app = open_page(store, finding="hot")
    assert "First alert to ops : delivered" in text_of(app)
    app.text_input("note-hot").set_value(HOSTILE)
    app.button("acknowledge-hot").click().run()
    assert "Acknowledged by operator" in text_of(app)
    assert "<img" not in html_of(app)
    process.look(time.time() - EPOCH)
    assert inbox.story() == [("new", "hot"), ("acknowledged", "hot")]

    app.button("silence-hot").click().run()
    assert "Give a reason" in text_of(app)
    app.text_input("reason-hot").set_value("new fans")
    app.selectbox("length").set_value("12h")
    app.button("silence-hot").click().run()
    (made,) = status.overview(Folder(store), time.time())["silences"]
    assert (made["by"], made["reason"], made["match"]) == ("operator", "new fans", {"findings": ["hot"]})
    assert (made["until"] - made["at"]).total_seconds() == pytest.approx(12 * 3600)
    app.button(f"unsilence-{made['id']}").click().run()
    assert status.overview(Folder(store), time.time())["silences"] == []


def test_a_reader_gets_no_forms_and_is_refused_without_them(store, told):
    app = open_page(store, READER, finding="hot")
    assert "read-only" in text_of(app)
    assert not app.button
    view, hot = View(Settings(store=str(store.root)), viewer=READER), finding("hot")
    files = set(store.root.rglob("*"))
    for request in (
        lambda: alerting.acknowledge(view, hot, ""),
        lambda: alerting.silence(view, hot, "1h", "work"),
        lambda: alerting.unsilence(view, "0123abcd"),
    ):
        with pytest.raises(UserError, match="read-only"):
            request()
    assert set(store.root.rglob("*")) == files


def test_a_jobs_page_says_what_the_command_does(store, monkeypatch, capsys):
    usual = {"cluster": "lab", "job": "train", "user": "u", "scheduler": "slurm", "state": "completed"}
    usual |= {"gpus": 1, "node_count": 1, "run_s": 3600.0, "time_limit_s": 172_800.0, "revision": 1}
    runs = [
        usual | {"id": f"lab/r{n}", "run_id": f"r{n}", "start": at(n * 9000), "end": at(n * 9000 + 3600)}
        for n in range(12)
    ]
    commit(store, jobs=table("jobs", runs))
    monkeypatch.setattr(sys, "argv", ["gpulens", "jobs", "show", "train", "--store", str(store.root)])
    with pytest.raises(SystemExit):
        main()
    printed = capsys.readouterr().out
    assert "--time" in printed
    words = text_of(open_page(store, page="job", job="train"))
    for line in (line for line in printed.splitlines() if line.startswith("  ")):
        assert " ".join(line.strip().split("  ", 1)[-1].split()) in words
    assert "the latest of 12 runs" in words


@pytest.fixture
def named(store):
    """Every name is markup, and a second node with no GPU is in two clusters."""
    names = dict.fromkeys(("node", "job", "run_id", "user"), HOSTILE)
    rows = [features([600, 610], gpu=gpu, power_w=300.0, gpu_model=HOSTILE, **names) for gpu in (0, 1)]
    rows += [features([600], "twin", None, cluster=name, host_cpu_busy_pct=5.0) for name in ("lab", "far")]
    run = {"id": f"lab/{HOSTILE}", "cluster": "lab", "start": at(0), "nodes": [HOSTILE], "revision": 1}
    event = rows[0].head(1).with_columns(kind=pl.lit("xid"), code=79, detail=pl.lit(HOSTILE))
    commit(
        store,
        features=pl.concat(rows),
        findings=table("findings", [finding("a", summary=HOSTILE, action=HOSTILE, **names)]),
        jobs=table("jobs", [run | dict.fromkeys(("job", "run_id", "user", "reason"), HOSTILE)]),
        events=conform(event, SCHEMAS["events"]),
    )
    return store


@pytest.mark.parametrize(
    ("query", "also"),
    [
        ({"finding": "a"}, "Alerting has never run"),
        ({"finding": HOSTILE}, "no finding with the id"),
        ({"page": "node", "node": HOSTILE}, "GPU 0, code 79"),
        ({"page": "job", "job": HOSTILE}, "GPU 0, code 79"),
        ({"page": "job", "job": HOSTILE + "?"}, "No job in the store"),
        ({"page": "job"}, "1 run in this period"),
    ],
)
def test_names_stay_text(named, query, also):
    app = open_page(named, **query)
    assert "<img" not in html_of(app)
    assert "<img src=x onerror=alert(1)> **bold**" in text_of(app)
    assert also in text_of(app)
    assert not app.markdown


def test_a_node_is_found_by_any_word_and_told_from_its_namesake(named):
    app = open_page(named, page="node")
    assert "<img" not in html_of(app)
    assert text_of(app).index("<img") < text_of(app).index("twin")
    app.text_input[0].set_value(" TWIN  far").run()
    assert [link for link in links_of(app) if "node=" in link] == ["?page=node&node=twin&node_cluster=far"]
    assert "Choose one. far , lab" in text_of(open_page(named, page="node", node="twin"))
    assert chart_titles(open_page(named, page="node", node="twin", node_cluster="far")) == ["CPU (%)"]
