"""Where alerts go: see docs/receivers.md."""

import re

from gpulens_alerts.notification import Receiver
from gpulens_alerts.receivers import alertmanager, pagerduty
from gpulens_alerts.receivers.apprise_url import AppriseUrl
from gpulens_alerts.receivers.endpoint import checked_url
from gpulens_alerts.receivers.slack import Slack
from gpulens_alerts.receivers.webhook import Webhook
from gpulens_core.errors import UserError
from gpulens_core.settings.receivers import ReceiverSettings, ReceiverType
from gpulens_core.settings.secrets import look_up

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
        return _make(settings, look_up("url", settings.url), look_up("secret", settings.secret))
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
