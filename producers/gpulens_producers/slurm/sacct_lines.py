"""Splitting sacct's lines into fields. It quotes nothing, so a user's text may hold the delimiter."""

import csv
import re
from collections import defaultdict
from contextlib import suppress
from itertools import combinations_with_replacement, islice

from gpulens_core.errors import UserError

Row = defaultdict[str, str]  # by the field's name in lower case; "" where the file lacks it

_JOB_ID = r"[0-9]{1,18}(?:[_+][0-9]{1,18}|_\[.*)?(?:\..*)?"
_TIME = r"|Unknown|None|N/A|[0-9][-0-9:./+TZ APM]*"
_COUNT, _DURATION = r"[0-9.]*[KM]?", r"[-0-9:.]*|INVALID|UNLIMITED|Partition_Limit"
# What the fields look like tells which of several free texts a stray delimiter belongs to.
_SHAPES = {
    name: re.compile(shape)
    for names, shape in {
        "jobid jobidraw": _JOB_ID,
        "submit start end eligible": _TIME,
        "state": r"[A-Z_]+\+?(?: by [0-9]+)?",
        "elapsed timelimit totalcpu cputime": _DURATION,
        "ncpus alloccpus nnodes allocnodes elapsedraw uid": _COUNT,
        "alloctres reqtres": r"|[^=]+=.*",
    }.items()
    for name in names.split()
}
_FREE_TEXT = ("jobname", "constraints", "comment", "submitline", "workdir", "admincomment", "extra")
_LISTS = ("alloctres", "reqtres", "nodelist", "partition", "flags")
_NEEDED = {
    "Submit": ["submit"],
    "Start": ["start"],
    "State": ["state"],
    "End": ["end", "elapsed", "elapsedraw"],
}
_MAX_GUESSES = 2000


class Header:
    def __init__(self, names: list[str], delimiter: str) -> None:
        self.delimiter, self._names = delimiter, names
        self._free = [names.index(name) for name in _FREE_TEXT if name in names]
        self._shapes = [(at, _SHAPES[name]) for at, name in enumerate(names) if name in _SHAPES]
        self._id = names.index("jobid" if "jobid" in names else "jobidraw")

    def split(self, line: str) -> Row | None:
        cells = line.split(self.delimiter)
        if len(cells) != len(self._names) or '"' in line:
            cells = self._unquoted(line) or self._rejoined(cells) or []
        if len(cells) != len(self._names) or not _SHAPES["jobid"].fullmatch(cells[self._id].strip()):
            return None
        return defaultdict(str, zip(self._names, map(str.strip, cells), strict=True))

    def _unquoted(self, line: str) -> list[str] | None:
        """As a spreadsheet saves it."""
        with suppress(csv.Error, TypeError):
            cells = next(csv.reader([line], delimiter=self.delimiter, strict=True))
            return cells if len(cells) == len(self._names) else None
        return None

    def _rejoined(self, cells: list[str]) -> list[str] | None:
        if (extra := len(cells) - len(self._names)) <= 0:
            return cells
        if self.delimiter == "," and any(name in self._names for name in _LISTS):
            raise UserError(
                "Its delimiter is a comma, as is that of Slurm's own lists. Leave out --delimiter."
            )
        for guess in islice(combinations_with_replacement(self._free, extra), _MAX_GUESSES):
            rest = iter(cells)
            joined = [
                self.delimiter.join(islice(rest, 1 + guess.count(at))) for at in range(len(self._names))
            ]
            if all(shape.fullmatch(joined[at].strip()) for at, shape in self._shapes):
                return joined
        return None


def header_of(line: str) -> Header | None:
    """None if the line is no header."""
    if "jobid" not in line.lower():
        return None
    line = line.replace('"', "")
    # No field's name has anything but letters.
    gaps = set(re.findall(r"[^A-Za-z]+", line.strip(" ")))
    words = re.findall(r"[a-z]+", line.lower())
    if not {"jobid", "jobidraw"} & {*words} or not {"state", "submit", "start", "jobname", "user"} & {*words}:
        return None
    if all(gap.isspace() and "\t" not in gap for gap in gaps):
        raise UserError("It is in sacct's default columns, which cut values short. Add --parsable2.")
    delimiter = min((gap.strip(" ") or gap for gap in gaps), key=len)
    names = [name.strip().lower() for name in line.split(delimiter)]
    if [name for name in names if name] != words:
        return None
    if missing := [need for need, either in _NEEDED.items() if not {*either} & {*names}]:
        raise UserError(f"It lacks the field{'s' * (len(missing) > 1)} {', '.join(missing)}.")
    return Header(names, delimiter)
