"""The real command, in a real browser. Every tab also fails on a request to any other origin."""

import csv
import re
import shutil
import subprocess
from urllib.parse import urlencode

import httpx
import polars as pl
import pytest
from playwright.sync_api import expect

from gpulens_core.store.layout import Store
from gpulens_core.store.read import read
from gpulens_dashboard.access import PROXY_SECRET_HEADER
from gpulens_dashboard.navigation import MENU
from support.browser import chromium, dashboard, free_port, settle, tab
from support.http_server import HttpServer
from support.results import GPULENS, at, commit, features, finding, table
from support.sign_in import Provider, proxy_to

MARKUP = "<img src=x onerror=alert(1)> **bold** [link](x) :smile: $x$"
FORMULA = "=HYPERLINK(1)"
# The job, the user and the node of the demo's worst finding, and another job.
RENAMED = {"pretrain-moe": f"job {MARKUP}", "user05": f"user {MARKUP}", "sim-node06": f"node {MARKUP}"}
RENAMED |= {"sft-qwen-7b": FORMULA}
SECRET = "hunter2-hunter2-hunter2"
# Where each chart shades the incident. They are read at one moment, since a refresh may redraw them.
SHADES = """() => [...document.querySelectorAll(".gl-plot img")].map(marks => {
    const {x, width, height} = marks.getBoundingClientRect();
    const svg = new DOMParser().parseFromString(atob(marks.src.split(",")[1]), "image/svg+xml");
    return {x, width, height, outline: svg.querySelector('[fill="#d55e00"]').getAttribute("d")};
})"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def demo(demo_store, tmp_path_factory):
    """The demo's store, with awkward names."""
    root = shutil.copytree(demo_store.root, tmp_path_factory.mktemp("browser") / "store")
    in_lists = pl.col(pl.List(pl.String)).list.eval(pl.element().str.replace_many(RENAMED))
    for file in root.glob("*/date=*/*.parquet"):
        rows = pl.read_parquet(file.read_bytes())
        rows.with_columns(pl.col(pl.String).str.replace_many(RENAMED), in_lists).write_parquet(file)
    return Store.open(str(root))


@pytest.fixture(scope="module")
def url(demo):
    with dashboard(demo.root, port := free_port()):
        yield httpx.URL(f"http://127.0.0.1:{port}/")


@pytest.fixture
def page(browser, url):
    with tab(browser, url.port) as page:
        yield page


def shows_names_as_text(page, title, *, named=True):
    settle(page, title)
    if named:
        expect(page.locator(f".st-key-page-{title}")).to_contain_text(MARKUP)
    expect(page.locator('img[src="x"], a[href="x"], strong:text-is("bold"), .katex')).to_have_count(0)


def draws(page):
    """A chart whose marks the browser cannot read still has its axes."""
    expect(page.locator(".gl-plot img").first).to_be_visible()
    page.wait_for_function("[...document.querySelectorAll('.gl-plot img')].every(img => img.naturalWidth)")


def menu(page, title):
    page.get_by_role("navigation").get_by_role("link", name=title).click()


def test_a_reader_goes_from_the_fleet_to_a_cause_and_names_stay_text_on_every_page(page, url):
    page.goto(f"{url}?tz=Asia/Kolkata&cluster=demo")
    shows_names_as_text(page, "Fleet")
    expect(page.get_by_text("Deploy")).to_have_count(0)
    page.get_by_role("link", name="thermal_throttling").first.click()

    shows_names_as_text(page, "Incident")
    expect(page.locator(".gl-verdict")).to_contain_text("17:43:20 IST")
    expect(page.locator(".gl-figures")).to_contain_text("°C")
    charts = page.locator(".gl-chart")
    expect(charts).to_contain_text(["Temperature (°C)", "Power (W)"])
    expect(charts).to_contain_text(["17:50", "17:50"])
    draws(page)
    shades = page.evaluate(SHADES)
    assert min(shade["height"] for shade in shades) > 60
    assert len({(round(shade["x"]), round(shade["width"]), shade["outline"]) for shade in shades}) == 1
    page.locator(".gl-plot").first.hover()
    expect(page.locator(".gl-hint")).to_contain_text("IST Core: ")

    page.get_by_role("link", name=RENAMED["pretrain-moe"]).first.click()
    shows_names_as_text(page, "Job")
    draws(page)
    page.get_by_role("link", name=RENAMED["sim-node06"], exact=True).first.click()
    shows_names_as_text(page, "Node")

    for title in ("Incidents", "Nodes", "Jobs", "Efficiency"):
        menu(page, title)
        shows_names_as_text(page, title)
    draws(page)
    page.go_back()
    settle(page, "Jobs")
    expect(page).to_have_url(f"{url}?page=job&cluster=demo&tz=Asia/Kolkata")
    menu(page, "Planning")
    shows_names_as_text(page, "Planning", named=False)
    menu(page, "Explore")
    shows_names_as_text(page, "Explore")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert {row["job"] for row in rows if FORMULA in row["job"]} == {f"'{FORMULA}"}
    assert {"Fleet", "Incidents", "Nodes", "Jobs", "Efficiency", "Planning", "Explore", "Analyze a log"} == {
        each.title for each in MENU.values()
    }, "Walk the new page too"


def test_an_alerts_link_leads_to_its_incident_where_it_is_acknowledged(page, url, demo):
    with HttpServer() as receiver:
        command = [*GPULENS, "alerts", "--store", demo.root, "--webhook", receiver.url]
        environ = {"GPULENS_DASHBOARD__URL": str(url), "GPULENS_ALERTS__BACKLOG_WAIT_S": "0"}
        with subprocess.Popen(command, env=environ) as alerts:
            try:
                alert = receiver.wait_for(1)[0].json["data"]
                page.goto(alert["url"])
                settle(page, "Incident")
                expect(page.locator(".gl-verdict")).to_contain_text(alert["findings"][0]["summary"])
                page.get_by_role("button", name="Acknowledge").click()
                expect(page.get_by_text(re.compile("acknowledged", re.I))).to_be_visible()
            finally:
                alerts.terminate()
    page.get_by_role("link", name="Runbook").click()
    settle(page, "Runbook")
    assert page.url == alert["findings"][0]["runbook_url"]
    expect(page.get_by_role("heading", name="What to do")).to_be_visible()


def test_a_real_log_is_uploaded_and_diagnosed(page, url, corpus, demo):
    before = read(demo, "findings").height
    page.goto(f"{url}?page=analyze")
    log = (corpus / "telemetry/gtx1080-thermal.csv").read_bytes()
    file = {"name": "**bold** [link](x).csv", "mimeType": "text/csv", "buffer": log}
    page.locator("input[type=file]").set_input_files(file)
    expect(page.locator(".gl-verdict")).to_contain_text("Thermal throttling on **bold** [link](x)")
    shows_names_as_text(page, "Analyze a log", named=False)
    draws(page)
    assert read(demo, "findings").height == before


def test_the_page_follows_the_store_from_an_empty_folder_and_keeps_the_readers_place(browser, tmp_path):
    with dashboard(tmp_path, port := free_port()), tab(browser, port) as page:
        page.clock.install()
        page.goto(f"http://127.0.0.1:{port}/?severity=warning")
        expect(page.get_by_text("How to get data in")).to_be_visible()

        store = Store.create(str(tmp_path))
        rows = [features(range(0, 1200, 10), f"n{node}", utilization_pct=90.0) for node in range(40)]
        commit(store, features=pl.concat(rows), findings=table("findings", [finding("hot")]))
        page.clock.fast_forward(MENU["fleet"].refresh_s * 1000)
        settle(page, "Fleet")
        expect(page.get_by_text("Nothing is known of the time since")).to_be_visible()

        page.set_viewport_size({"width": 1280, "height": 400})
        page.get_by_label("User", exact=True).press_sequentially("half a na")
        main = page.locator(".stMain")
        main.evaluate("main => main.scrollTo(0, 40)")
        commit(store, findings=table("findings", [finding("hot", summary="It got worse.", revision=2)]))
        page.clock.fast_forward(MENU["fleet"].refresh_s * 1000)
        expect(page.get_by_text("It got worse.")).to_be_attached()
        assert main.evaluate("main => main.scrollTop") == 40
        expect(page.locator(":focus")).to_have_value("half a na")
        assert page.url.endswith("?severity=warning")

        page.goto(f"http://127.0.0.1:{port}/?{urlencode({'finding': '<b>gone'})}")
        settle(page, "Incident")
        expect(page.get_by_text("no finding with the id <b>gone")).to_be_visible()


def test_back_returns_to_the_readers_place_in_a_list(page, url):
    page.set_viewport_size({"width": 1280, "height": 300})
    page.goto(f"{url}?page=incident")
    settle(page, "Incidents")
    last, top = page.locator(".gl-card").last, "document.querySelector('.stMain').scrollTop"
    last.scroll_into_view_if_needed()
    place = page.evaluate(top)
    last.dispatch_event("click")
    settle(page, "Incident")
    assert page.evaluate(top) == 0 < place
    page.go_back()
    settle(page, "Incidents")
    page.wait_for_function(f"{top} === {place}")


def test_another_measure_is_drawn_where_the_reader_is(page, url):
    page.set_viewport_size({"width": 1280, "height": 400})
    page.goto(f"{url}?page=node&node=sim-node01")
    settle(page, "Node")
    top = "document.querySelector('.stMain').scrollTop"
    page.evaluate(f"{top} = 60")
    page.get_by_role("link", name="Memory", exact=True).dispatch_event("click")
    expect(page.locator(".gl-chart").first).to_contain_text("Memory (%, highest)")
    settle(page, "Node")
    assert (page.evaluate(top), page.url.endswith("metric=memory_used_pct")) == (60, True)


def shared(tmp_path, **settings):
    """A store with one finding, and the flags for a [dashboard] section."""
    store = Store.create(str(tmp_path / "store"))
    commit(store, findings=table("findings", [finding("hot", end=at(900))]))
    lines = (f"{key} = {value!r}" for key, value in settings.items())
    (tmp_path / "gpulens.toml").write_text("\n".join(["[dashboard]", *lines]))
    return store.root, ("--config", tmp_path / "gpulens.toml")


def test_oidc_lets_in_only_those_listed_and_returns_to_the_alerts_link(browser, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}/gpus"
    with Provider("gpulens", SECRET) as provider, (tmp_path / "log").open("w") as log:
        client = {"oidc_client_id": "gpulens", "oidc_client_secret": "env:KEY", "oidc_issuer": provider.url}
        store, flags = shared(tmp_path, url=url, readers=["*@example.org"], **client)
        with (
            dashboard(store, port, *flags, stderr=log, KEY=SECRET),
            tab(browser, port, provider.port) as page,
        ):
            page.goto(f"{url}/?finding=hot")
            provider.claims = {"sub": "1", "email": "user@example.com", "email_verified": True}
            page.get_by_role("button", name="Sign in").click()
            expect(page.get_by_text("user@example.com is not among")).to_be_visible()
            assert "Summary of hot" not in page.content()

            provider.claims |= {"email": "user@example.org"}
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator(".gl-verdict")).to_contain_text("Summary of hot")
            expect(page.get_by_text("user@example.org (read-only)")).to_be_visible()
            assert SECRET not in page.content()

            page.get_by_role("button", name="Sign out").click()
            expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    assert SECRET not in (tmp_path / "log").read_text()


def test_behind_a_proxy_and_a_base_path_only_the_proxy_is_believed(browser, tmp_path):
    port = free_port()
    headers = {"X-User": "operator", PROXY_SECRET_HEADER: SECRET, "Host": f"127.0.0.1:{port}"}
    with proxy_to(port, headers) as front:
        url = f"http://127.0.0.1:{front}/tools/gpus"
        trust = {"proxy_user_header": "X-User", "proxy_secret": SECRET, "writers": ["operator"]}
        store, flags = shared(tmp_path, url=url, **trust)
        with dashboard(store, port, *flags), tab(browser, front) as page:
            page.goto(f"{url}/?finding=hot")
            expect(page.locator(".gl-verdict")).to_contain_text("Summary of hot")
            expect(page.get_by_text("operator", exact=True)).to_be_visible()
            menu(page, "Analyze a log")
            with page.expect_response(re.compile("/upload_file/")) as upload:
                file = {"name": "empty.csv", "mimeType": "text/csv", "buffer": b"\n"}
                page.locator("input[type=file]").set_input_files(file)
            assert (upload.value.ok, page.url) == (True, f"{url}/?page=analyze")

            with httpx.Client(base_url=f"http://127.0.0.1:{port}/tools/gpus", trust_env=False) as direct:
                assert direct.get("/", headers={"X-User": "operator"}).status_code == 403
                assert direct.get("/_stcore/health").status_code == 200
                stranger = direct.put("/_stcore/upload_file/other/file", headers=headers)
                assert stranger.text == "This session may not upload."
