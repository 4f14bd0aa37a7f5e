"""Units that a log leaves open, or states wrongly."""

import math

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.metrics.gpu import GPU_METRICS
from gpulens_producers.logs.exposition import gives_ratios
from gpulens_producers.logs.fields import Field
from gpulens_producers.logs.notes import Notes

_RANGES = {metric.name: metric.range for metric in GPU_METRICS}


def highest_cell(field: Field) -> float:
    """The largest possible value, in the smaller of the units that its cells may be in."""
    _, highest = _RANGES.get(field.target, (0, math.inf))
    return highest / min(field.factor, field.stated_factor or field.factor)


def believed_factor(field: Field, cells: pl.Series, notes: Notes) -> float:
    """The factor of the header's unit, unless only the tool's usual unit gives possible values."""
    if field.stated_factor is None or field.stated_factor == field.factor:
        return field.factor
    numbers = cells.str.strip_chars().cast(pl.Float64, strict=False)
    numbers = numbers.filter(numbers != 0)

    def possible(factor: float) -> int:
        return int((numbers * factor).is_between(*_RANGES[field.target]).sum())

    if 2 * possible(field.stated_factor) < numbers.len() <= 2 * possible(field.factor):
        notes.notice(f"{field.name} is impossible in the unit that its header gives: read in its usual unit.")
        return field.factor
    return field.stated_factor


class RatioOrPercent:
    """Gathers what the values of a `_RATIO` field say about its scale."""

    def __init__(self) -> None:
        self._factor: float | None = None
        self._doubt = ""

    def see(self, field: Field, values: pl.Series, lines: pl.Series, file_name: str) -> None:
        if values.is_between(1, 100, closed="right").any():
            self._factor = 1
        elif self._factor is None and values.is_between(0, 1, closed="none").any():
            self._factor = 100
        elif not self._doubt and (values == 1).any():
            self._doubt = (
                f"{file_name}, line {lines.filter(values == 1)[0]}: a {field.name} of 1 is 1% from DCGM 4.6, "
                f"but 100% from dcgm-exporter 4.9. Say which with --rename '{field.name}={field.target}', "
                f"or --rename '{field.name}={field.target} [ratio]' for 100%."
            )

    def factor(self, other_names: list[str]) -> float:
        if self._factor:
            return self._factor
        if gives_ratios(other_names):
            return 100
        if self._doubt:
            raise UserError(self._doubt)
        return 1
