"""Where alerts go: see docs/receivers.md."""

import os
import re
from pathlib import Path

from gpulens_alerts.notification import Receiver
from gpulens_alerts.receivers import alertmanager, pagerduty
from gpulens_alerts.receivers.apprise_url import AppriseUrl
from gpulens_alerts.receivers.endpoint import checked_url
from gpulens_alerts.receivers.slack import Slack
from gpulens_alerts.receivers.webhook import Webhook
from gpulens_core.errors import UserError
from gpulens_core.settings.receivers import ReceiverSettings, ReceiverType

__all__ = ["make_receiver"]

# Services that refuse our own JSON, by host and path.
_KNOWN: dict[ReceiverType, str] = {
    "slack": r"hooks\.slack(-gov)?\.com/.*",
    "pagerduty": r"events\.(eu\.)?pagerduty\.com/.*",
    "alertmanager": rf".*{alertmanager.PATH}/?",
    "apprise": r"(discord(app)?\.com|chat\.googleapis\.com|[^/]+\.(logic\.azure|api\.powerplatform)\.com)/.*",
}


def make_receiver(settings: ReceiverSettings) -> Receiver:
    """Reads the secrets and checks them, but sends nothing. No error shows a URL or a secret."""
    try:
        return _make(settings, _look_up("url", settings.url), _look_up("secret", settings.secret))
    except UserError as error:
        raise UserError(f'Receiver "{settings.name}": {error} See docs/receivers.md.') from None


def _make(settings: ReceiverSettings, url: str | None, secret: str | None) -> Receiver:
    if not (url := url or (pagerduty.URL if settings.type == "pagerduty" else None)):
        raise UserError("it has no `url`.")
    match settings.type or type_of(url):
        case "webhook":
            return Webhook(url, secret, settings.timeout_s)
        case "pagerduty":
            return pagerduty.PagerDuty(url, secret, settings.timeout_s)
        case "alertmanager":
            return alertmanager.Alertmanager(url, secret, settings.timeout_s)
        case _ if secret:
            raise UserError("its URL is all that this type needs. Remove `secret`.")
        case "slack":
            return Slack(url, settings.timeout_s)
        case _:
            return AppriseUrl(url, settings.timeout_s).checked()


def type_of(url: str) -> ReceiverType:
    if re.match(r"(?!https?:)[a-z0-9]+://", url, re.IGNORECASE):
        return "apprise"
    parsed = checked_url(url)
    known = (name for name, pattern in _KNOWN.items() if re.fullmatch(pattern, parsed.host + parsed.path))
    return next(known, "webhook")


def _look_up(key: str, value: str | None) -> str | None:
    """What follows "env:" or "file:" is not shown either, since a shell may have put the secret there."""
    if value is None:
        return None
    source, _, where = value.partition(":")
    if source == "env" and not (value := os.environ.get(where, "")):
        raise UserError(f"the environment variable that `{key}` names is not set.")
    if source == "file":
        try:
            value = Path(where).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, ValueError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or "not a text file"
            raise UserError(f"cannot read the file that `{key}` names: {reason}.") from None
    if not (value := value.strip()):
        raise UserError(f"its `{key}` is empty.")
    if not value.isprintable():
        raise UserError(f"its `{key}` must be one line of text.")
    return value
