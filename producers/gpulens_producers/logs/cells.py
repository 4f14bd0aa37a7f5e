"""Cells of text as numbers, however a tool or a spreadsheet wrote them."""

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from gpulens_core.errors import UserError
from gpulens_producers.logs.notes import excerpt

# nvidia-smi's [N/A] and its like, dmon's dash, DCGM's <<<NULL>>>, and the errors of spreadsheets.
UNKNOWN = (
    r"(?i)^(?:|-+|\[[^\]]*\]|<<<.*>>>|#[a-z/0]+[!?]?|n/?a|nan|null|none|err!|unknown(?: error)?"
    r"|not supported|insufficient permissions)$"
)
_WORDS = {
    **dict.fromkeys(("active", "yes", "true", "enabled"), 1.0),
    **dict.fromkeys(("not active", "no", "false", "disabled"), 0.0),
}
_NUMBER_AND_UNIT = r"^(?<digits>[-+]?[\d.,](?:[\d.,' ]*[\d.])?(?:e[-+]?\d+)?)\s*(?<unit>[a-z%°/]*)$"
_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


class Numbers(NamedTuple):
    values: pl.Series  # null where unknown or unreadable
    unreadable: pl.Series


def _spelled_with(mark: str) -> str:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}' ]\d{{3}})+)"
    return rf"^[-+]?{whole}(?:[{mark}]\d*)?(?:e[-+]?\d+)?$"


def _dissected(cells: pl.Series) -> pl.DataFrame:
    """Each distinct cell, with its digits and unit, and the decimal marks that would fit the digits."""
    distinct = cells.drop_nulls().unique(maintain_order=True).to_frame("cell")
    plain = pl.col("cell").str.normalize("NFKC").str.to_lowercase().str.replace("\u2212", "-")
    return (
        distinct.with_columns(plain=plain.str.strip_chars())
        .with_columns(pl.col("plain").str.extract_groups(_NUMBER_AND_UNIT).struct.unnest())
        .with_columns(pl.col("digits").str.contains(_spelled_with(mark)).alias(mark) for mark in _OTHER_MARK)
    )


def _proven_mark(cells: pl.DataFrame) -> str | None:
    """The decimal mark that clearly more of the cells need. A stray cell outvotes no column."""
    points, commas = cells.select(
        points=(pl.col(".") & ~pl.col(",")).sum(), commas=(pl.col(",") & ~pl.col(".")).sum()
    ).row(0)
    return "." if points > 2 * commas else "," if commas > 2 * points else None


class NumberReader:
    """Reads the numbers of one file, and remembers which decimal mark the file uses."""

    def __init__(self, file_name: str, decimal_mark: str | None) -> None:
        self._file_name = file_name
        self._given_mark = decimal_mark
        self._mark = decimal_mark

    def learn(self, rows: pl.DataFrame, columns: list[str], separator: str) -> None:
        """Look for the decimal mark in the columns that are about to be read."""
        if self._given_mark:
            return
        if separator == "," and not rows["text"].str.contains('"', literal=True).any():
            self._mark = "."
            return
        cells = pl.concat(rows[column].unique() for column in columns)
        has_commas = separator != "," or cells.str.contains(",", literal=True).any()
        self._mark = _proven_mark(_dissected(cells)) if has_commas else "."

    def read(
        self, cells: pl.Series, lines: pl.Series, factor: float = 1, units: Mapping[str, float] | None = None
    ) -> Numbers:
        """`factor` scales a bare number; a unit in the cell goes before it, and must be among `units`."""
        # A column holds few distinct cells, so each is read once.
        encoded = cells.fill_null("").to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
        distinct, places = pl.Series(encoded.dictionary), pl.Series(encoded.indices)
        values = distinct.str.strip_chars().cast(pl.Float64, strict=False) * factor
        is_bare = values.is_not_null()
        if self._mark != ".":
            is_bare &= ~distinct.str.strip_chars().str.contains(_EITHER_WAY)
        unreadable = ~is_bare
        if unreadable.any():
            others = _dissected(distinct.filter(unreadable))
            others = others.select(
                value=_value(self._mark_for(others, cells, lines), factor, units or {}),
                unknown=pl.col("plain").str.contains(UNKNOWN),
            )
            where = unreadable.arg_true()
            values = values.scatter(where, others["value"])
            unreadable = unreadable.scatter(where, others["value"].is_null() & ~others["unknown"])
        return Numbers(values.fill_nan(None).gather(places), unreadable.gather(places))

    def _mark_for(self, table: pl.DataFrame, cells: pl.Series, lines: pl.Series) -> str:
        doubtful = table.filter(pl.col("digits").str.contains(_EITHER_WAY))["cell"]
        if doubtful.is_empty():
            return "."
        if mark := self._given_mark or _proven_mark(_dissected(cells)) or self._mark:
            return mark
        row = cells.is_in(doubtful.implode()).arg_true()[0]
        value = unicodedata.normalize("NFKC", excerpt(cells[row]))
        raise UserError(
            f'{self._file_name}, line {lines[row]}: "{value}" may hold a decimal mark or a thousands mark. '
            "Say which mark is the decimal one with --decimal point or --decimal comma."
        )


def _value(mark: str, factor: float, units: Mapping[str, float]) -> pl.Expr:
    def number(mark: str) -> pl.Expr:
        digits = pl.col("digits").str.replace_all(f"[{_OTHER_MARK[mark]}' ]", "").str.replace(",", ".")
        return pl.when(mark).then(digits.cast(pl.Float64, strict=False))

    factors = {unit: float(size) for unit, size in {"": factor, **units}.items()}
    scale = pl.col("unit").replace_strict(factors, default=None, return_dtype=pl.Float64)
    plain = pl.col("plain")
    return pl.coalesce(
        pl.coalesce(number(mark), number(_OTHER_MARK[mark])) * scale,
        plain.str.extract(r"^0x([0-9a-f]+)$").str.to_integer(base=16, dtype=pl.UInt64, strict=False),
        # "Active" is no temperature: words stand only for flags, which have no unit.
        plain.replace_strict({} if units else _WORDS, default=None, return_dtype=pl.Float64),
    )
