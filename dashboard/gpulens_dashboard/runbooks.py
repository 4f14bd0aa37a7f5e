"""A runbook as HTML, for the page and the report."""

import re
from collections.abc import Callable

from markdown_it import MarkdownIt

from gpulens_core.findings import KINDS
from gpulens_core.runbooks import runbook_text

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_LINK = re.compile(r"\[([^\]]+)\]\(([^)#]*)[^)]*\)")


def runbook_html(kind: str, address: Callable[[str], str] | None = None) -> str:
    """`address` gives where another kind's runbook is. Other links lead nowhere here, and become text."""

    def relinked(link: re.Match[str]) -> str:
        other = link[2].removesuffix(".md")
        return f"[{link[1]}]({address(other)})" if address and other in KINDS else link[1]

    return f'<div class="gl-runbook">{_MARKDOWN.render(_LINK.sub(relinked, runbook_text(kind)))}</div>'
