"""The kernel's log, as dmesg, journalctl or syslog print it."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from gpulens_core.records import MAX_LABEL_CHARS, Event, EventKind
from gpulens_core.tables import SCHEMAS
from gpulens_producers.kernel_messages import (
    named_pid,
    parse_gpu_uuid,
    parse_kernel_message,
    parse_oom_cgroup,
)
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.source import Source
from gpulens_producers.logs.times import NO_ZONE, UNDATED_START

_COLUMNS = ("ts", "node", "gpu_uuid", "pci_bus_id", "cgroup", "kind", "source", "code", "detail")
_SCHEMA = pl.Schema({name: SCHEMAS["events"][name] for name in _COLUMNS})
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_SYSLOG_DATE = rf"(?:{'|'.join(_MONTHS)}) *\d\d? {_CLOCK}"
_ISO = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}"
_OFFSET = r"(?:Z|[-+]\d\d:?\d\d| UTC)"
_TAG = r" \S+ [^\s:]+: "  # a host and a program
_STAMPS = (
    r"\[ *\d{1,10}\.\d+\]",  # [12345.678901]
    rf"\[\S+ {_SYSLOG_DATE} \d{{4}}\]",  # dmesg -T: [Sun Feb 23 16:24:18 2025]
    rf"\[{_SYSLOG_DATE}\]",  # dmesg -H: [Feb23 16:24]
    rf"\d{{4}}-\d\d-\d\dT[\d:]{{8}},\d{{6}}{_OFFSET} ",  # dmesg --time-format iso
    rf"{_ISO}{_OFFSET}{_TAG}",  # journalctl -o short-iso, rsyslog
    rf"(?:\w{{3}} )?{_ISO}(?: [A-Z]{{3,5}})?{_TAG}",  # journalctl -o short-full
    rf"{_SYSLOG_DATE}{_TAG}",  # journalctl, syslog: Feb 23 16:24:18 node1 kernel:
    rf"\d{{10}}\.\d+{_TAG}",  # journalctl -o short-unix
    r"\d+,\d+,\d{1,16},[-c+][^;]*;",  # /dev/kmsg
)
# Before the stamp may stand the level, as dmesg -r or -x prints it.
_STAMP = rf"^(?:<\d+>|\w+ *: *\w+ *: )?({'|'.join(_STAMPS)})"
# What dmesg -H prints between its dates, and journalctl's own remarks.
_OTHER_LINES = r"^\[ *\+\d+\.\d+\]|^-- (?:No entries|Boot |Logs begin|Journal begins)"
_HOST = re.compile(r".{0,60}? ([A-Za-z0-9][\w.-]*) kernel: ")
_OF_INTEREST = r"NVRM: |Killed process |oom-kill:|Linux version "
# In a whole syslog, other monitors quote the kernel's messages.
_FROM_A_PROGRAM = r"^.{0,60}? \S+ [^\s:]+\[\d+\]: "
_CALENDAR = re.compile(rf"({'|'.join(_MONTHS)}) *(\d\d?) ({_CLOCK})(?: (\d{{4}})\])?")


def is_kernel_log(texts: list[str]) -> bool:
    stamped = pl.Series(texts, dtype=pl.String).str.contains(rf"{_STAMP}|{_OTHER_LINES}").sum()
    return 2 * stamped > len(texts) or any(
        "NVRM: " in text or text.startswith("Linux version ") for text in texts
    )


def read_dmesg(source: Source, options: ReadOptions, near: datetime | None) -> pl.DataFrame:
    """Events, with `node` only where the log names it. `near` gives a year to dates that lack one."""
    reader = _EventReader(source, _Clock(source, options, near))
    stamp, pieces = "", [_SCHEMA.to_frame()]
    for lines in source.lines():
        lines = lines.with_columns(stamp=pl.col("text").str.extract(_STAMP).forward_fill().fill_null(stamp))
        stamp = lines["stamp"][-1]
        # Only the few lines that may matter leave the columns.
        lines = lines.filter(pl.col("text").str.contains(_OF_INTEREST))
        lines = lines.filter(~pl.col("text").str.contains(_FROM_A_PROGRAM))
        rows = [reader.read(*line) for line in lines.select("line", "stamp", "text", "cut").iter_rows()]
        pieces.append(pl.DataFrame(list(filter(None, rows)), schema=_SCHEMA))
    return pl.concat(pieces)


class _EventReader:
    def __init__(self, source: Source, clock: "_Clock") -> None:
        self._notes = source.notes
        self._clock = clock
        self._uuids: dict[tuple[str | None, str | None], str] = {}
        self._oom_cgroup: tuple[int, str] | None = None
        self._above = ("", "")

    def read(self, line: int, stamp: str, text: str, is_cut: bool) -> dict[str, object] | None:
        host = found[1][:MAX_LABEL_CHARS] if (found := _HOST.match(text)) else None
        if known := parse_gpu_uuid(text):
            self._uuids[host, known[0]] = known[1]
        self._oom_cgroup = parse_oom_cgroup(text) or self._oom_cgroup
        event = self._event(text)
        if (event is None and "NVRM: Xid" in text) or (is_cut and re.search(r"\): \d+$", text)):
            self._notes.reject("an Xid that is cut short or cannot be read", line, text)
            return None
        if event is None:
            return None
        try:
            ts = self._clock.read(stamp)
        except (ValueError, OverflowError):
            self._notes.reject("a time that cannot be read", line, text)
            return None
        pid, cgroup = self._oom_cgroup or (None, None)
        return {
            "ts": ts,
            "node": host,
            "gpu_uuid": self._uuids.get((host, event.subject.pci_bus_id)),
            "pci_bus_id": event.subject.pci_bus_id,
            "cgroup": cgroup if event.kind == EventKind.OOM_KILL and named_pid(text) == pid else None,
            **{name: getattr(event, name) for name in ("source", "code", "detail")},
            "kind": str(event.kind),
        }

    def _event(self, text: str) -> Event | None:
        above, self._above = self._above, (self._above[1], text)
        event = parse_kernel_message(text, 0)
        if event is None and "NVRM: fallen off the bus" in text:  # the last of a message's three lines
            said = (part.partition("NVRM: ")[2] for part in (*above, text))
            return parse_kernel_message("NVRM: " + " ".join(said), 0)
        return event


class _Clock:
    """Stamps as times, in the order of the file."""

    def __init__(self, source: Source, options: ReadOptions, near: datetime | None) -> None:
        self._notes = source.notes
        self._zone = ZoneInfo(options.timezone) if options.timezone else None
        self._near = near
        self._boot = UNDATED_START
        self._uptime_s = 0.0

    def read(self, stamp: str) -> datetime:
        if found := re.search(rf"{_ISO}{_OFFSET}?", stamp):
            return self._in_utc(datetime.fromisoformat(found[0].replace(" UTC", "Z")))
        if found := _CALENDAR.search(stamp):
            month, day, clock, year = found.groups()
            rest = f"-{_MONTHS.index(month) + 1:02}-{int(day):02} {clock}"
            return self._in_utc(datetime.fromisoformat(year + rest)) if year else self._without_year(rest)
        if found := re.match(r"\d+,\d+,(\d+)", stamp):
            return self._since_boot(int(found[1]) / 1e6)
        seconds = float(found[0]) if (found := re.search(r"\d+\.\d+", stamp)) else 0.0
        return datetime.fromtimestamp(seconds, UTC) if seconds > 1e9 else self._since_boot(seconds)

    def _in_utc(self, time: datetime) -> datetime:
        if not 1970 <= time.year < 2200:
            raise ValueError(time)
        if time.tzinfo is None and self._zone is None:
            self._notes.notice(NO_ZONE)
        return time.replace(tzinfo=time.tzinfo or self._zone or UTC).astimezone(UTC)

    def _without_year(self, rest: str) -> datetime:
        """The year that is nearest to the line before, or at first to the metrics."""
        if self._near is None:
            self._notes.notice(f"Its dates have no year: taken to start in {UNDATED_START.year}.")
            self._near = self._in_utc(datetime.fromisoformat(f"{UNDATED_START.year}{rest}"))
        near = self._near
        years = range(near.year - 1, near.year + 2)
        dates = [f"{year}{rest}" for year in years if year % 4 == 0 or not rest.startswith("-02-29")]
        times = [self._in_utc(datetime.fromisoformat(date)) for date in dates]
        self._near = min(times, key=lambda time: abs(time - near))
        return self._near

    def _since_boot(self, uptime_s: float) -> datetime:
        self._notes.notice(
            f"It has no dates: the boot was taken to be on {UNDATED_START:%Y-%m-%d}. dmesg -T gives dates."
        )
        if uptime_s < self._uptime_s - 1:  # another boot
            self._boot += timedelta(seconds=self._uptime_s)
        self._uptime_s = uptime_s
        return self._boot + timedelta(seconds=uptime_s)
