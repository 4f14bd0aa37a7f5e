import re
from pathlib import Path

import pytest

from gpulens_core.findings import KINDS, runbook_of
from gpulens_core.runbooks import runbook_text
from gpulens_dashboard.runbooks import runbook_html
from support.results import commit, finding, table

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_ships_its_page_with_the_four_sections(kind):
    text = runbook_text(kind)
    assert text == (ROOT / runbook_of(kind)).read_text(encoding="utf-8")
    assert re.findall(r"^## (.*)", text, re.MULTILINE) == ["Meaning", "What to do", "Evidence", "Settings"]


@pytest.mark.parametrize("kind", KINDS)
def test_as_html_it_links_only_to_other_runbooks(kind):
    assert "href" not in runbook_html(kind)
    assert set(re.findall(r'href="(.*?)"', runbook_html(kind, "?{}".format))) <= {f"?{k}" for k in KINDS}


def test_a_link_to_another_runbook_is_kept():
    assert '<a href="?hardware_fault">' in runbook_html("application_fault", "?{}".format)


def test_a_finding_of_the_first_release_leads_to_its_runbook(store, cli):
    commit(store, findings=table("findings", [finding("old"), finding("newer", kind="yet_to_come")]))
    assert cli.json("findings", "old")[0]["runbook"] == "docs/runbooks/thermal_throttling.md"
    (command,) = re.findall(r"Help +gpulens (.*)", cli("findings"))
    assert cli(*command.split()) == runbook_text("thermal_throttling")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["../settings"], "thermal_throttling"), (["hang", "--json"], "no id"), (["hang", "a1"], "no id")],
)
def test_bad_input_is_refused(cli, arguments, cause):
    assert cause in cli.refused("findings", "--runbook", *arguments)
