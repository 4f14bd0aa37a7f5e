"""A last line with no line end may be whole, or cut short. The cells above its last one often tell which."""

import math
import re

import polars as pl

_CELLS_TO_JUDGE = 256
_BARE_NUMBER = re.compile(r"(?i)[-+]?(?:0x[0-9a-f]*|[\d.,'\s]*(?:e[-+]?\d*)?)")


def is_whole_label(column: pl.Series) -> bool:
    """Whether the column's last name, index or time is all there."""
    *above, last = _last_cells(column)
    return len(last) >= max(map(len, above), default=0) or _is_familiar(last, above)


def is_whole_value(column: pl.Series, highest: float = math.inf) -> bool:
    """Whether the column's last value cannot be the start of another. None can be above `highest`."""
    *above, last = _last_cells(column)
    if not _BARE_NUMBER.fullmatch(last):
        return True  # it has a unit or is a word, and a cut one is rejected as unreadable
    above = [cell for cell in above if cell[:1].isdecimal()]
    # A digit alone is the start of too many numbers, unless the column never changes.
    if _is_familiar(last, above) and (len(last) > 1 or len(set(above)) == 1):
        return True
    longest_ending = max((len(_ending(cell)) for cell in above), default=0)
    if longest_ending or not last.isdecimal():
        return len(above) >= 3 and 0 < len(_ending(last)) == longest_ending
    number, largest = float(last), max(map(float, above), default=math.inf)
    is_of_usual_size = number >= 10 and largest / 2 <= number <= largest * 2
    return 10 * number > highest or is_of_usual_size or (number == 0 and bool(above))


def _last_cells(column: pl.Series) -> list[str]:
    return column.tail(_CELLS_TO_JUDGE).fill_null("").str.strip_chars().to_list()


def _is_familiar(last: str, above: list[str]) -> bool:
    """Whether it has been there before, and never as the start of something longer."""
    return {cell for cell in above if cell.startswith(last)} == {last}


def _ending(cell: str) -> str:
    """What follows the whole number: decimals, groups of thousands, hex digits, a unit."""
    return re.sub(r"^[-+]?\d*", "", cell)
