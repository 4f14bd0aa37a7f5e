"""A site's reservations, limits and licences, from a TOML file."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

import msgspec

from gpulens_core.errors import UserError
from gpulens_core.settings import read_toml
from gpulens_core.settings.model import Section
from gpulens_planner.plan.model import THOUSANDTHS, Limit, Periods, Reservation, Resources
from gpulens_producers.slurm.notation import parse_amount, parse_hostlist

HORIZON_S = 366 * 86_400
MOST_RULES = 200  # of each kind
_REPEATS = {"day": timedelta(1), "weekday": timedelta(1), "week": timedelta(7)}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_FEW = msgspec.Meta(max_length=MOST_RULES)
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
_Name = Annotated[str, msgspec.Meta(min_length=1)]
_Names = str | list[str]


class _Timed(Section, frozen=True):
    name: _Name
    users: _Names = ""
    accounts: _Names = ""
    start: Any = None  # TOML has dates and times of its own, and people quote them too
    end: Any = None
    every: str = ""


class _Reservation(_Timed, frozen=True):
    nodes: _Names | None = None


class _Limit(_Timed, frozen=True):
    gpus: _Count | None = None
    cpus: _Count | None = None
    memory: str | None = None
    jobs: _Count | None = None


class _Licence(Section, frozen=True):
    name: _Name
    count: _Count
    job_names: _Names = ""


class _File(Section, frozen=True):
    timezone: str = "UTC"
    reservation: Annotated[tuple[_Reservation, ...], _FEW] = ()
    limit: Annotated[tuple[_Limit, ...], _FEW] = ()
    licence: Annotated[tuple[_Licence, ...], _FEW] = ()


@dataclass(frozen=True)
class Rules:
    reservations: tuple[Reservation, ...] = ()
    limits: tuple[Limit, ...] = ()  # the licences too
    licensed: dict[str, list[str]] = field(default_factory=dict)  # by licence, patterns of its jobs' names

    def shared(self, job_name: str | None) -> Resources:
        """What a job of this name holds beside its nodes. Schedulers' records do not tell its licences."""
        return {"jobs": 1} | {
            licence_resource(licence): 1
            for licence, patterns in self.licensed.items()
            if job_name is not None and any(fnmatchcase(job_name, pattern) for pattern in patterns)
        }


def licence_resource(name: str) -> str:
    return f"licence:{name}"


def owners_of(user: str | None, account: str | None) -> frozenset[str]:
    return frozenset(f"{kind} {name}" for kind, name in (("user", user), ("account", account)) if name)


def node_names(text: str) -> list[str]:
    """Of a host list, such as gpu[01-04],fat1."""
    return [*parse_hostlist(re.sub(r"[,\s]+", ",", text))]


def memory_bytes(text: str, bare_unit: int = 0) -> int | None:
    """Of 64G, 64gb or 64 GiB. A number alone is in `bare_unit`s, or with none is refused."""
    short = re.sub(r"(?<=[KMGTP])I?B$", "", text.upper().replace(" ", ""))
    amount = parse_amount(short, bare_unit) if bare_unit or short[-1:].isalpha() else None
    return None if amount is None else int(amount)


def read_rules(path: Path, origin: datetime | None, until_s: float = 0) -> Rules:
    """With times in seconds since `origin`. What repeats is laid out to a year after `until_s`."""
    try:
        file = msgspec.convert(read_toml(path), _File, strict=False)
        if file.timezone not in available_timezones():
            raise ValueError(f"timezone takes a name such as Europe/Berlin, not {file.timezone!r}")
        calendar = _Calendar(ZoneInfo(file.timezone), (origin or _EPOCH).timestamp(), until_s + HORIZON_S)
        licensed = {each.name: _listed(each.job_names) for each in file.licence}
        if len(licensed) < len(file.licence):
            raise ValueError("two licences have one name")
        return Rules(
            tuple(_reservation(each, calendar) for each in file.reservation),
            (*(_limit(each, calendar) for each in file.limit), *map(_licence, file.licence)),
            licensed,
        )
    except ValueError as error:  # msgspec's too
        reason = str(error).replace("Object contains unknown field", "unknown key").replace("`$.", "`")
        raise UserError(f"Bad rule in {path}: {reason}. See docs/plan-when.md.") from None


@dataclass(frozen=True)
class _Calendar:
    zone: tzinfo
    origin_s: float
    horizon_s: float

    def periods(self, rule: _Timed) -> Periods:
        start, end = (self._moment(rule.name, value) for value in (rule.start, rule.end))
        if start and end and end <= start:
            raise ValueError(f"{rule.name!r} must end after it starts")
        if not (every := rule.every.strip().lower()):
            return ((self._seconds(start) if start else -math.inf, self._seconds(end) if end else math.inf),)
        if not (step := _REPEATS.get(every)):
            raise ValueError(f"{rule.name!r} can repeat every day, weekday or week, not {rule.every!r}")
        if not (start and end and end - start <= step):
            raise ValueError(f"{rule.name!r} repeats, so it needs a start, and an end before the next start")
        past = max(int(-self._seconds(end) / step.total_seconds()), 0)
        count = int((self.horizon_s - self._seconds(start)) / step.total_seconds()) + 2
        # By the wall clock, so that 08:00 stays 08:00 in summer.
        shifts = (number * step for number in range(past, max(count, 1)))
        periods = [
            (self._seconds(start + shift), self._seconds(end + shift))
            for shift in shifts
            if every != "weekday" or (start + shift).weekday() < 5
        ]
        # It goes on repeating, so a job that fits no gap must not find room beyond the last.
        return (*periods, (periods[-1][1] if periods else self._seconds(start), math.inf))

    def _moment(self, name: str, value: object) -> datetime | None:
        if value is None:
            return None
        with suppress(ValueError):
            moment = datetime.fromisoformat(str(value).strip())
            if 1970 <= moment.year < 2200:
                return moment.astimezone(self.zone) if moment.tzinfo else moment.replace(tzinfo=self.zone)
        raise ValueError(f"{name!r} needs a date from 1970 to 2199, as in 2026-03-01T08:00:00, not {value}")

    def _seconds(self, moment: datetime) -> float:
        return moment.timestamp() - self.origin_s


def _reservation(rule: _Reservation, calendar: _Calendar) -> Reservation:
    nodes = None if rule.nodes is None else frozenset(node_names(",".join(_listed(rule.nodes))))
    if nodes == frozenset():
        raise ValueError(f"{rule.name!r} lists no nodes: leave `nodes` out to mean all")
    return Reservation(rule.name, calendar.periods(rule), nodes, _owners(rule))


def _limit(rule: _Limit, calendar: _Calendar) -> Limit:
    memory = None if rule.memory is None else memory_bytes(rule.memory)
    if memory is None and rule.memory is not None:
        raise ValueError(f"{rule.name!r} needs its memory with a unit, as in 512G, not {rule.memory!r}")
    amounts = {
        "gpus": rule.gpus and rule.gpus * THOUSANDTHS,
        "cpus": rule.cpus and rule.cpus * THOUSANDTHS,
        "memory_bytes": memory,
        "jobs": rule.jobs,
    }
    if not (most := {name: amount for name, amount in amounts.items() if amount is not None}):
        raise ValueError(f"{rule.name!r} limits nothing: give it gpus, cpus, memory or jobs")
    return Limit(rule.name, most, calendar.periods(rule), _owners(rule))


def _licence(rule: _Licence) -> Limit:
    return Limit(rule.name, {licence_resource(rule.name): rule.count}, kind="licence")


def _owners(rule: _Timed) -> frozenset[str]:
    return frozenset().union(
        *(owners_of(user, None) for user in _listed(rule.users)),
        *(owners_of(None, account) for account in _listed(rule.accounts)),
    )


def _listed(names: _Names) -> list[str]:
    """A list, or one text with commas, as Slurm has it."""
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names) if name.strip()]
