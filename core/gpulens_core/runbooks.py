"""The page for each kind of finding.

`runbook_pages` is a symbolic link to docs/runbooks. A wheel holds the files themselves.
"""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from gpulens_core.errors import UserError
from gpulens_core.findings import KINDS, finding_json, runbook_of


def runbook_text(kind: str) -> str:
    """As Markdown."""
    if kind not in KINDS:
        raise UserError(f"There is no runbook for {kind!r}. The kinds of finding are: {', '.join(KINDS)}.")
    return files("gpulens_core").joinpath("runbook_pages", f"{kind}.md").read_text(encoding="utf-8")


def finding_with_runbook(row: Mapping[str, Any]) -> dict[str, Any]:
    """As `--json` prints it. Rows that the first release wrote name no runbook."""
    return finding_json(row) | {"runbook": row["runbook"] or runbook_of(row["kind"])}
