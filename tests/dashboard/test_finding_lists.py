"""The lists of findings on Fleet and Incidents."""

import re
import time
from urllib.parse import parse_qsl

import pytest

from gpulens_alerts import asking
from gpulens_alerts.folder import Folder
from gpulens_core.findings import figures, label_of
from gpulens_core.settings.alerts import Match
from gpulens_dashboard import markup
from support.alerting import EPOCH, Inbox, Process, live, publish, settings_of
from support.pages import html_of, links_of, open_page, text_of
from support.results import HOSTILE, at, commit, features, finding, table


def listed(app):
    return re.findall(r"Summary of (\w+)", text_of(app))


def marks(app):
    cards = re.findall(r'href="\?finding=(\w+)"(.*?)</a>', html_of(app))
    return {name: re.findall(r'gl-handled">(\w+ \w+)', card) for name, card in cards}


@pytest.fixture
def folder(store):
    """Of alerting that has told of three findings."""
    kinds = {"hot": "thermal_throttling", "xid": "hardware_fault", "leak": "gpu_memory_pressure"}
    publish(store, [live(name, 0, node=name, kind=kind) for name, kind in kinds.items()])
    now = time.time() - EPOCH
    Process(store, settings_of(["ops"]), now - 5, ops=Inbox()).look(now - 5, now).kill()
    return Folder(store)


@pytest.mark.parametrize("page", ["fleet", "incident"])
def test_cards_show_what_is_acknowledged_or_silenced(store, folder, page):
    app = open_page(store, page=page)
    assert marks(app) == {"hot": [], "xid": [], "leak": []}
    asking.acknowledge(folder, "hot", None, time.time(), HOSTILE)
    silence, _ = asking.silence(folder, [], Match(nodes=("xid",)), "1h", "repairs", time.time())
    assert marks(app.run()) == {"hot": ["acknowledged by"], "xid": ["silenced until"], "leak": []}
    assert "<img" not in html_of(app)
    asking.unsilence(folder, silence.id, time.time())
    assert marks(app.run())["xid"] == []


@pytest.mark.parametrize("page", ["fleet", "incident"])
def test_findings_are_listed_though_the_state_of_alerting_cannot_be_read(store, folder, page):
    asking.acknowledge(folder, "hot", None, time.time())
    (folder.root / "journal/000000000001.json").write_text("{")
    app = open_page(store, page=page)
    assert "What is acknowledged or silenced is unknown" in text_of(app)
    assert sorted(listed(app)) == ["hot", "leak", "xid"]


def test_each_link_to_more_leads_to_its_own_list(store):
    rows = [finding(f"open{n}", start=at(n), lost_gpu_seconds=60 - n) for n in range(7)]
    rows += [finding(f"over{n}", start=at(10 + n), end=at(99), lost_gpu_seconds=90 + n) for n in range(4)]
    rows += [finding(f"xid{n}", start=at(-n - 1), severity="critical") for n in range(3)]
    rows[6]["severity"] = "critical"
    commit(store, features=features([900]), findings=table("findings", rows))
    more = [dict(parse_qsl(link[1:])) for link in links_of(open_page(store)) if "state=" in link]
    urgent, priced, ended = (listed(open_page(store, **query)) for query in more)
    assert urgent[:4] == ["xid0", "xid1", "xid2", "open6"]
    assert priced == [*(f"open{n}" for n in range(7)), "xid0", "xid1", "xid2"]
    assert ended == ["over3", "over2", "over1", "over0"]

    app = open_page(store, page="incident", order="newest", search="over")
    assert "?page=incident&order=newest&search=over&state=ended" in links_of(app)
    assert listed(open_page(store, page="incident", order="newest"))[3:6] == ["over0", "open6", "open5"]
    then = open_page(store, page="incident", state="ended", until=at(50).isoformat())
    assert listed(then) == []


def test_figures_read_as_words_and_a_name_in_an_action_cannot_pose_as_a_command():
    row = finding("a", evidence='{"waiting_gpu_seconds": 5484, "peak_bytes": 0}', action="Move `a <b>`.")
    assert [*map(label_of, figures(row)), label_of("waiting_gpus")] == ["waiting", "peak", "waiting GPUs"]
    assert figures(row)["waiting_gpu_seconds"] == "1.5 GPU-hours"
    assert "Move `a &lt;b&gt;`." in markup.verdict(row, str)


def test_in_a_past_period_the_lists_count_what_was_open_at_its_end(store):
    found = [finding("later", end=at(3500)), finding("before", node="n2", end=at(900))]
    commit(store, features=features([0, 3590]), findings=table("findings", found))
    period = {"since": "2026-03-01T12:00Z", "until": "2026-03-01T12:50Z"}
    assert "2 findings (1 open)" in text_of(open_page(store, page="incident", **period))
    worst = re.findall(r"\?[^>]*finding=(\w+)[^>]*>([^<]*)", html_of(open_page(store, page="node", **period)))
    assert worst == [("later", "thermal_throttling"), ("before", "thermal_throttling (ended)")]


@pytest.mark.parametrize("name", ["state", "since", "tz", "page"])
def test_words_in_the_address_cannot_pose_as_a_command(store, name):
    commit(store, features=features([0]))
    html = html_of(open_page(store, **{"page": "incident", name: "`run this`"}))
    assert ("`run this`" in html, "<code>" in html) == (True, False)
