"""The manual keeps up with the product."""

import re
import runpy
from pathlib import Path

import msgspec
import pytest

from gpulens_core.records import EventKind
from gpulens_core.settings import Settings, load_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_reference_page_is_up_to_date():
    page = (ROOT / "docs/tables.md").read_text(encoding="utf-8")
    assert page == runpy.run_path(str(ROOT / "docs/tables.py"))["render"](), "Run python docs/tables.py"
    assert [kind for kind in EventKind if f"`{kind}`" not in page] == []


def keys_of(section):
    for name, value in msgspec.structs.asdict(section).items():
        yield from keys_of(value) if isinstance(value, msgspec.Struct) else [name]


def test_every_setting_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [key for key in keys_of(Settings()) if not re.search(rf"[`.]{key}`", manual)] == []


def test_the_example_settings_load(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/settings.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.toml").write_text(example)
    assert load_settings(tmp_path / "example.toml", environ={}).detectors.thermal.critical_loss_pct == 15


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
