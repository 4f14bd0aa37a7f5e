from html.parser import HTMLParser

import polars as pl

from gpulens_dashboard import report
from gpulens_dashboard.charts import NO_CHARTS
from support.results import HOSTILE, at, features, finding, table

ROWS = features(range(0, 1200, 10), temperature_max_c=80.0, power_w=300.0)


class Parsed(HTMLParser):
    def __init__(self, findings, rows=ROWS, title="log.csv", gpus=None, notes=()):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(
            report.html_report(title, table("findings", findings), rows.lazy(), pl.DataFrame(gpus), notes)
        )

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= set(attrs)

    def handle_data(self, data):
        self.text += data + "\n"


def test_it_holds_verdicts_charts_gpus_and_notes_and_fetches_nothing():
    findings = [finding("mild", severity="info", end=at(700)), finding("bad", lost_gpu_seconds=90.0)]
    page = Parsed(findings, gpus={"GPU": [0], "Peak W": [312.44]}, notes=["No clock column."])
    assert page.text.index("Summary of bad.") < page.text.index("Summary of mild.")
    for words in (
        "1.5 GPU-minutes",
        "Check the fans.",
        "87 °C",
        "Power (W)",
        "12:10\n",
        "312\n",
        "No clock column.",
    ):
        assert words in page.text
    assert page.tags.count("svg") == 6
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    links = {value for name, value in page.attributes if name.endswith(("href", "src"))}
    assert links == {"#bad", "#mild", "#runbook-thermal_throttling"}
    assert {("id", link[1:]) for link in links} <= page.attributes
    assert page.text.count("Heat is costing a working GPU clock speed.") == 1
    assert "simulated" not in page.text


def test_without_findings_it_still_has_an_overview():
    page = Parsed([], ROWS.with_columns(simulated=True))
    assert "No findings." in page.text
    assert "simulated" in page.text
    assert page.tags.count("svg") == 2


def test_a_single_reading_gets_no_overview():
    assert "Overview" not in Parsed([], ROWS.head(1)).text


def test_a_kernel_log_alone_gives_a_verdict_without_charts():
    page = Parsed([finding("xid", kind="hardware_fault")], features([]))
    assert "Summary of xid." in page.text
    assert NO_CHARTS in page.text
    assert "svg" not in page.tags


def test_names_stay_text():
    fields = dict.fromkeys(("job", "node", "user", "summary", "action", "kind"), HOSTILE)
    findings = [finding(f'"><img {n}', evidence='{"<img a>": "<img b>"}', **fields) for n in (1, 2)]
    rows = features([600], HOSTILE, power_w=1.0)
    page = Parsed(findings, rows, HOSTILE, {HOSTILE: [HOSTILE]}, [HOSTILE])
    assert "img" not in page.tags
    assert "<img src=x onerror=alert(1)> **bold**" in page.text
    assert "\x1b" not in page.text


def test_past_the_limit_findings_keep_their_verdicts(monkeypatch):
    monkeypatch.setattr(report, "MOST_CHARTED_FINDINGS", 1)
    page = Parsed([finding("a"), finding("b")])
    assert page.tags.count("svg") == 4
    assert all(words in page.text for words in ("Summary of a.", "Summary of b.", "Only the first 1"))
