"""What the user knows about a log that the log does not say."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    columns: tuple[str, ...] = ()
    renames: Mapping[str, str] = field(default_factory=dict)  # to "" ignores the column
    interval_s: float | None = None
    timezone: str | None = None
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    decimal_mark: str | None = None  # "." or ","
    gpus: int | None = None  # how many take turns in a log with no index column
