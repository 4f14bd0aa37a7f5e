"""Which HTTP answers are worth another try, and when."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import responses

from gpulens_alerts.notification import DeliveryError, Refused, TryAgain

# With 401, 403 and 404, since a proxy says so in mid-deployment, and a key can be put right.
_MAY_PASS = frozenset({401, 403, 404, 407, 408, 409, 425, 429})
_LONGEST_WAIT_S = 3600.0  # one mistaken header must not hold a page back for days


def failure_of(status: int, retry_after: str | None, word: str | None = None) -> DeliveryError:
    reason = f"HTTP {status} {responses.get(status, '')}".rstrip() + (f" ({word})" if word else "")
    if status in _MAY_PASS or status >= 500:
        return TryAgain(reason, seconds_to_wait(retry_after or "", datetime.now(UTC)))
    return Refused(f"{reason}; redirects are not followed" if 300 <= status < 400 else reason)


def seconds_to_wait(retry_after: str, now: datetime) -> float | None:
    """The header holds seconds or a date. None if it holds neither."""
    if retry_after.isascii() and retry_after.strip().replace(".", "", 1).isdigit():
        return min(float(retry_after), _LONGEST_WAIT_S)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return None
    return min(max((date.replace(tzinfo=date.tzinfo or UTC) - now).total_seconds(), 0), _LONGEST_WAIT_S)
