"""Cells of text as UTC times."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import cast

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.tables import TIME
from gpulens_producers.logs.notes import excerpt
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.source import Source

# Logs with no dates start here, so that the same log always gives the same findings.
UNDATED_START = datetime(2000, 1, 1, tzinfo=UTC)
UNDATED_START_US = int(UNDATED_START.timestamp()) * 10**6
UNREADABLE_TIME = "a time that cannot be read"
NO_ZONE = "Its times name no zone and were taken as UTC; --timezone changes that."
_HOUR_US = 3600 * 10**6
_NAIVE = pl.Datetime("us")

# Commas in a cell are read as points, for "12:00:00,5" and "Feb 23, 2025".
_CLEAR_DATES = ("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%Y%m%d", "%d %B %Y", "%d-%b-%Y", "%B %d. %Y", "%B %d %Y")
_ORDERED_DATES = {
    "dmy": ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y", "%d-%b-%y"),
    "mdy": ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"),
    "ymd": ("%y/%m/%d", "%y-%m-%d"),
}
_SECONDS = (" %H:%M:%S%.f", "T%H:%M:%S%.f", " %I:%M:%S%.f %p")
_ODD_CLOCKS = (" %H:%M", "T%H:%M", " %I:%M %p", ". %H:%M:%S%.f", ". %I:%M:%S%.f %p", "_%H:%M:%S%.f")
_ZONES = ("", "%#z", " %#z", " UTC", " GMT")
_WHOLE_FORMATS = (
    *("%a %b %d %H:%M:%S%.f %Y", "%a %b %d %H:%M:%S UTC %Y", "%a %b %d %H:%M:%S %Z %Y"),  # date(1)
    *("%a %d %b %Y %I:%M:%S %p %Z", "%a %b %d %I:%M:%S %p %Z %Y", "%a. %d %b %Y %H:%M:%S %z"),
    *("%Y%m%d_%H%M%S%.f", "%Y%m%d-%H%M%S%.f", "%Y%m%d%H%M%S", "%Y-%m-%d_%H-%M-%S", "%Y-%m-%d-%H:%M:%S%.f"),
)
_DIRECTIVE = re.compile(r"%[#.]?.")
_TIME_OF_DAY = r"^\d\d?:\d\d:\d\d(?:\.\d+)?$"
_TIME_OF_HOUR = r"^\d\d:\d\d\.\d$"  # how Excel shows and saves a timestamp that has milliseconds


def _formats(dates: Iterable[str], clocks: Iterable[str]) -> list[str]:
    return ["".join(parts) for parts in product(dates, clocks, _ZONES)]


_CLEAR_FORMATS = _formats(_CLEAR_DATES, _SECONDS)


def _parsed(cells: pl.Series, form: str) -> pl.Series:
    # Exactly three decimals, as nvidia-smi writes them, parse five times faster than any number of them.
    for attempt in dict.fromkeys([form.replace("%.f", ".%3f"), form]):
        times = cells.str.to_datetime(attempt, time_unit="us", strict=False, cache=False)
        if not times.has_nulls():
            break
    times = times.dt.replace_time_zone(None)
    return times.set(~times.dt.year().is_between(1970, 2199).fill_null(True), None)


def _sample(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    return cells.gather_every(cells.len() // 50 + 1)


def _fitting(sample: pl.Series, formats: Iterable[str]) -> Iterator[str]:
    """The formats that read at least half of the sample. Most are ruled out by their punctuation."""
    characters = set("".join(sample))
    has_offset = sample.str.contains(r":\d\d[\d.]* ?(?:Z|[-+][\d:]+)$").any()
    for form in formats:
        is_possible = set(_DIRECTIVE.sub("", form)) <= characters and (has_offset or "z" not in form)
        if is_possible and 2 * _parsed(sample, form).count() >= max(sample.len(), 1):
            yield form


def epoch_times(numbers: pl.Series, typical: float) -> pl.Series:
    """Seconds, or thousandths, millionths or billionths of them: the size of a `typical` one tells which."""
    to_us = 1e6 if typical < 1e11 else 1e3 if typical < 1e14 else 1 if typical < 1e17 else 1e-3
    micros = numbers * to_us
    return _from_micros(micros.set(~micros.is_between(1e14, 7.25e15).fill_null(True), None))


def _from_micros(micros: pl.Series) -> pl.Series:
    return micros.round().cast(pl.Int64, strict=False).cast(TIME)


def counted_times(counts: pl.Series, source: Source, options: ReadOptions) -> pl.Series:
    """Times for the samples of a log that has none, from how many came before each."""
    interval_s = options.interval_s or 1
    hint = "" if options.interval_s else "; --interval changes that"
    source.notes.notice(
        f"It has no timestamps: taken as a sample every {interval_s:g} s from {UNDATED_START:%Y-%m-%d}{hint}."
    )
    return _from_micros(counts * (interval_s * 1e6) + UNDATED_START_US)


class TimeReader:
    """Reads one column of times. It keeps to the spelling that it first meets, so a scrap is no time."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source = source
        self._options = options
        self._formats: list[str] = []  # several while day and month cannot be told apart
        self._typical_number: float | None = None
        self._is_serial = False
        self._dial_us = 0  # for times that go round: a day, or an hour
        self._last_on_dial = (0, 0)  # the last such time, and how many rounds came before it
        self._recent = pl.Series(dtype=_NAIVE)

    def read(self, cells: pl.Series, lines: pl.Series, unit_s: float = 1) -> pl.Series:
        """The times; null where a cell is not one. `unit_s` is the unit of elapsed times."""
        cells = cells.str.strip_chars().str.replace_all(",", ".", literal=True)
        if not (self._formats or self._typical_number is not None or self._dial_us):
            self._choose(cells)
        if self._typical_number is not None:
            return self._from_numbers(
                cells.cast(pl.Float64, strict=False) * unit_s, self._typical_number * unit_s
            )
        if self._dial_us:
            return self._from_dial(cells)
        if not self._formats:
            return pl.repeat(None, cells.len(), dtype=TIME, eager=True)
        times = self._from_calendar(cells, lines)
        # Logs get joined, so a second spelling is welcome if it leaves no doubt.
        if times.has_nulls():
            for form in _fitting(_sample(cells.filter(times.is_null())), _CLEAR_FORMATS):
                return times.fill_null(self._in_utc(_parsed(cells, form), form))
        return times

    def _choose(self, cells: pl.Series) -> None:
        sample = _sample(cells)
        numbers = sample.cast(pl.Float64, strict=False).drop_nulls().drop_nans()
        if 2 * numbers.len() > sample.len() and not any(_fitting(sample, ["%Y%m%d%H%M%S"])):
            self._typical_number = cast(float, numbers.median())
            # A spreadsheet counts days from 1900, so its steps are far smaller than those of seconds.
            step = cast(float | None, cells.cast(pl.Float64, strict=False).unique().sort().diff().median())
            self._is_serial = 36_526 < self._typical_number < 73_051 and (step or 0) < 0.005
        elif 2 * sample.str.contains(_TIME_OF_DAY).sum() > sample.len():
            self._dial_us = 24 * _HOUR_US
        elif 2 * sample.str.contains(_TIME_OF_HOUR).sum() > sample.len():
            self._dial_us = _HOUR_US
        elif form := next(_fitting(sample, _CLEAR_FORMATS), None):
            self._formats = [form]
        else:
            orders = [self._options.date_order] if self._options.date_order else list(_ORDERED_DATES)
            dates = [date for order in orders for date in _ORDERED_DATES[order]]
            unclear = _formats(dates, _SECONDS + _ODD_CLOCKS)
            odd = [*_formats(_CLEAR_DATES, _ODD_CLOCKS), *_WHOLE_FORMATS]
            self._formats = list(_fitting(sample, odd))[:1] or list(_fitting(sample, unclear))

    def _from_calendar(self, cells: pl.Series, lines: pl.Series) -> pl.Series:
        readings = {form: _parsed(cells, form) for form in self._formats}
        most = max(times.count() for times in readings.values())
        self._formats = [form for form, times in readings.items() if times.count() == most]
        times = readings[self._formats[0]]
        for form in self._formats[1:]:
            if (differs := times != readings[form]).any():
                row = differs.arg_true()[0]
                raise UserError(
                    f'{self._source.name}, line {lines[row]}: "{excerpt(cells[row])}" may be '
                    f"{times[row]:%d %B %Y} or {readings[form][row]:%d %B %Y}. "
                    "Say which with --date-order dmy, mdy or ymd."
                )
        return self._in_utc(times, self._formats[0])

    def _from_numbers(self, numbers: pl.Series, typical: float) -> pl.Series:
        if typical >= 1e8:
            return epoch_times(numbers, typical)
        numbers = numbers.set(
            ~numbers.is_between(0, 73_051 if self._is_serial else 1e9).fill_null(True), None
        )
        if self._is_serial:
            millis = ((numbers - 25_569) * 86_400_000).round()
            return self._in_utc(_from_micros(millis * 1000).dt.replace_time_zone(None), "")
        self._source.notes.notice(f"Its times were taken as time elapsed since {UNDATED_START:%Y-%m-%d}.")
        return _from_micros(numbers * 1e6 + UNDATED_START_US)

    def _from_dial(self, cells: pl.Series) -> pl.Series:
        lack = "no date"
        if self._dial_us == _HOUR_US:
            cells, lack = "00:" + cells, "only minutes and seconds, as Excel saves them"
        self._source.notes.notice(f"Its times have {lack}: taken to start on {UNDATED_START:%Y-%m-%d}.")
        last_us, rounds_before = self._last_on_dial
        micros = cells.str.to_time("%H:%M:%S%.f", strict=False).cast(pl.Int64) // 1000
        filled = micros.fill_null(strategy="forward").fill_null(last_us)
        went_round = filled - filled.shift(fill_value=last_us) < -self._dial_us // 2
        rounds = went_round.cum_sum().cast(pl.Int64) + rounds_before
        if filled.len():
            self._last_on_dial = (filled[-1], rounds[-1])
        return (micros + rounds * self._dial_us + UNDATED_START_US).cast(TIME)

    def _in_utc(self, times: pl.Series, form: str) -> pl.Series:
        zone = self._options.timezone
        if any(mark in form for mark in ("z", "UTC", "GMT")):
            return times.dt.replace_time_zone("UTC")
        if zone is None:
            self._source.notes.notice(NO_ZONE)
            return times.dt.replace_time_zone("UTC")
        # When clocks go back an hour comes twice; the second time round follows a step backwards.
        local = pl.col("local")
        stepped_back = local.forward_fill().diff() < timedelta(minutes=-30)
        frame = pl.concat([self._recent, times]).to_frame("local").with_columns(back=stepped_back)
        second = pl.col("back").fill_null(False).cum_sum().over(local.dt.date()) > 0
        which = pl.when(second).then(pl.lit("latest")).otherwise(pl.lit("earliest"))
        placed = frame.select(local.dt.replace_time_zone(zone, ambiguous=which, non_existent="null"))
        around_steps = pl.col("back") | pl.col("back").shift(-1, fill_value=True)
        self._recent = frame.filter(around_steps)["local"].tail(3)
        return placed.to_series().tail(times.len()).dt.convert_time_zone("UTC")
