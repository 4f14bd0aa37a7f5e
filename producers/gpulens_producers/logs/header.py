"""The header of a table of text: its separator, and what each column is."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpulens_producers.logs.fields import COMMON, Field, Vocabulary, key, meaning, resolve
from gpulens_producers.logs.options import ReadOptions

MAX_COLUMNS = 1000
_SEPARATORS = ",;\t|"
_UNIT_CELL = re.compile(r"[\[(]?([^\d\[\]()]*)[\])]?")


@dataclass(frozen=True)
class Header:
    separator: str
    names: tuple[str, ...]
    fields: tuple[Field | None, ...]

    @property
    def width(self) -> int:
        """The cells that a row needs. Spreadsheets leave empty ones after them."""
        return max(number for number, name in enumerate(self.names, 1) if name)

    @property
    def is_long(self) -> bool:
        """Whether a row is one metric's value, and not one sample."""
        return bool(self.columns("metric") and self.columns("value"))

    @property
    def readings(self) -> dict[str, Field]:
        return {column: field for column, field in self.known.items() if field.is_reading}

    @property
    def known(self) -> dict[str, Field]:
        """The fields by the name of their column of cells, the preferred ones first."""
        found = [(cell_column(number), field) for number, field in enumerate(self.fields) if field]
        return dict(sorted(found, key=lambda pair: pair[1].rank))

    def columns(self, target: str) -> list[str]:
        return [column for column, field in self.known.items() if field.target == target]

    def unused(self, used: Sequence[str]) -> set[str]:
        return {name for number, name in enumerate(self.names) if name and cell_column(number) not in used}


def cell_column(number: int) -> str:
    return f"cell_{number}"


def split(text: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]


def parse_header(text: str, options: ReadOptions, vocabulary: Vocabulary = COMMON) -> Header | None:
    """The header that a line is, if it names a metric."""
    candidates = [
        _header(separator, split(text.lstrip("# "), separator), options, vocabulary)
        for separator in _SEPARATORS
        if (separator in text or separator == ",") and text.count(separator) < MAX_COLUMNS
    ]
    usable = [header for header in candidates if header.readings or header.is_long]
    return max(usable, key=lambda header: len(header.known), default=None)


def given_header(texts: Sequence[str], options: ReadOptions) -> Header:
    """The header that --columns makes, with the separator that fits most of these lines."""
    width = len(options.columns)
    separator = max(_SEPARATORS, key=lambda mark: sum(len(split(text, mark)) == width for text in texts))
    return Header(separator, options.columns, tuple(meaning(name) for name in options.columns))


def with_units(header: Header, text: str) -> Header | None:
    """The header with the units of the line below it, if that line is a row of units."""
    cells = [_UNIT_CELL.fullmatch(cell.lower()) for cell in split(text, header.separator)]
    units = [cell[1] for cell in cells if cell]
    if len(units) != len(header.fields):
        return None
    fields = tuple(
        replace(field, stated_factor=field.units[unit]) if field and unit in field.units else field
        for field, unit in zip(header.fields, units, strict=True)
    )
    has_units = any(field and unit in field.units for field, unit in zip(fields, units, strict=True))
    return replace(header, fields=fields) if has_units else None


def _header(separator: str, names: list[str], options: ReadOptions, vocabulary: Vocabulary) -> Header:
    fields = [resolve(name, options.renames, vocabulary) for name in names]
    targets = {field.target for field in fields if field}
    keys = [key(name) for name in names]
    if "value" in targets and "metric" not in targets and "name" in keys:
        fields[keys.index("name")] = Field("name", "metric", 0)
    return Header(separator, tuple(names), tuple(fields))
