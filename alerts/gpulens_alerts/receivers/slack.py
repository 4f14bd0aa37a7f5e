"""Slack's incoming webhooks."""

import html
from typing import Any
from urllib.parse import quote

import msgspec

from gpulens_alerts.notification import Notification
from gpulens_alerts.receivers.endpoint import Endpoint, checked_url
from gpulens_alerts.receivers.message import compose, cut

_HEADER_CHARS, _SECTION_CHARS = 150, 3000
_GAP_S = 1.0
_MARKS = {"critical": "🔴", "warning": "🟠", "info": "🔵", "resolved": "✅"}


class Slack:
    refresh_s = None

    def __init__(self, url: str, timeout_s: float) -> None:
        self._endpoint = Endpoint(checked_url(url), timeout_s, _GAP_S)

    def send(self, notification: Notification) -> None:
        self._endpoint.post(msgspec.json.encode(payload(notification)))


def payload(alert: Notification) -> dict[str, Any]:
    message = compose(alert)
    headline = f"{_MARKS['resolved' if alert.status == 'resolved' else alert.severity]} {message.headline}"
    facts = [f"{label}: {text}" for label, text in message.facts.items()]
    links = [f"<{_address(url)}|{label}>" for label, url in message.links.items()]
    sections = (
        message.lead and _plain("\n".join(message.lead)),
        facts and _plain("\n".join(facts)),
        # Marked up, for the commands in it.
        message.action and _marked_up(_escaped(f"*Next:* {message.action}")),
        message.others and _plain("\n".join(message.others)),
    )
    footer = [*map(_marked_up, links), *map(_plain, message.references)]
    # What a phone shows. It has no `verbatim`, so that only a break keeps "@channel" from being a mention.
    fallback = "\n".join([headline, *message.lead]).replace("@", "@\N{ZERO WIDTH SPACE}")
    return {
        "text": _escaped(fallback),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [
            {"type": "header", "text": _plain(headline, _HEADER_CHARS)},
            *({"type": "section", "text": text} for text in sections if text),
            *([{"type": "context", "elements": footer}] if footer else []),
        ],
    }


def _plain(text: str, most: int = _SECTION_CHARS) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text, most), "emoji": False}


def _marked_up(text: str) -> dict[str, Any]:
    return {"type": "mrkdwn", "text": text, "verbatim": True}  # or Slack would look for @names in it


def _address(url: str) -> str:
    return html.escape(quote(url, safe="%/:?=&#[]@+,;"), quote=False)


def _escaped(text: str, most: int = _SECTION_CHARS) -> str:
    """Cut before it is escaped, so that no entity is cut in two. An emoji may count double."""
    while (length := len((escaped := html.escape(text, quote=False)).encode("utf-16-le")) // 2) > most:
        text = cut(text, len(text) * most // length)
    return escaped
