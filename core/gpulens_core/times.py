"""Times and lengths of time, as flags spell them."""

import re
import zoneinfo
from datetime import UTC, datetime, timedelta

from gpulens_core.errors import UserError

_LENGTH = re.compile(r"(\d+(?:\.\d+)?)([smhd])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def length(flag: str, text: str) -> timedelta:
    try:
        return _length(text)
    except (ValueError, OverflowError):
        raise UserError(f"{flag} {text!r} is not a length of time, such as 30m, 12h or 7d.") from None


def is_age(text: str) -> bool:
    return bool(_LENGTH.fullmatch(text))


def moment(flag: str, text: str, now: datetime) -> datetime:
    try:
        if is_age(text):
            return now - _length(text)
        given = datetime.fromisoformat(text)
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UserError(
            f"{flag} {text!r} is not a time. Give an age, such as 30m, 12h or 7d, or a date, "
            "such as 2026-03-01 or 2026-03-01T14:00Z."
        ) from None


def zone(flag: str, name: str) -> zoneinfo.ZoneInfo:
    if name not in zoneinfo.available_timezones() - {"localtime", "Factory"}:
        raise UserError(f"{flag} takes a name such as Europe/Berlin or UTC, not {name!r}.")
    return zoneinfo.ZoneInfo(name)


def _length(text: str) -> timedelta:
    if not (found := _LENGTH.fullmatch(text)):
        raise ValueError(text)
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2]])
