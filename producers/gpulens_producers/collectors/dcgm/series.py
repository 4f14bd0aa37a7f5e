"""The lines of a scrape, with their values in our units."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from gpulens_producers.logs.exposition import gives_ratios
from gpulens_producers.logs.fields import Field, resolve

# DCGM_FI_DEV_GPU_TEMP{gpu="0",UUID="GPU-c452...",device="nvidia0",Hostname="gpu-node-1"} 30
# A last line with no end may have lost digits.
_SERIES = re.compile(r"^(DCGM_\w{1,100})\{(.{0,16384})\} +(\S{1,64})(?: +-?\d{1,20})?[ \r]*\n", re.MULTILINE)
# DCGM's "blank", "not found", "not supported" and "not permitted". As hertz, the small ones would pass.
_SMALL_BLANKS = frozenset(range(0x7FFFFFF0, 0x7FFFFFF4))
_LEAST_LARGE_BLANK = 2.0**47


class Series(NamedTuple):
    field: Field
    labels: str
    value: float


@lru_cache(maxsize=1024)
def _field(name: str) -> Field | None:
    field = resolve(name, {})
    return field if field and field.is_reading else None


def read_series(text: str) -> Iterator[Series]:
    """Those of a known field that hold a number, still in the exporter's units."""
    for line in _SERIES.finditer(text):
        if field := _field(line[1]):
            try:
                value = float(line[3])
            except ValueError:
                continue
            if math.isfinite(value) and value < _LEAST_LARGE_BLANK and value not in _SMALL_BLANKS:
                yield Series(field, line[2], value)


class Units:
    """Learns whether this exporter's `_RATIO` fields run to 100, as in DCGM 4.6, or to 1."""

    def __init__(self) -> None:
        self._ratio_factor: float | None = None

    def learn(self, series: list[Series]) -> None:
        ratios = [each.value for each in series if each.field.may_be_ratio]
        if gives_ratios({each.field.name for each in series}) or any(0 < value < 1 for value in ratios):
            self._ratio_factor = 100
        elif any(1 < value <= 100 for value in ratios):
            self._ratio_factor = 1

    def convert(self, values: Mapping[Field, float]) -> dict[str, float]:
        """By metric. Where a metric has two names, the preferred one wins."""
        converted = {}
        for field in sorted(values, key=lambda field: -field.rank):
            factor = self._ratio_factor if field.may_be_ratio else field.stated_factor or field.factor
            if factor or not values[field]:  # a ratio of 1 is unknown until its scale is
                converted[field.target] = values[field] * (factor or 1)
        return converted
