"""The flags of `analyze` that say how to read a log, which the page has as fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpulens_core import times
from gpulens_core.errors import UserError
from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_pipeline.analyze.run import Request
from gpulens_producers.logs.fields import meaning, nearest_name
from gpulens_producers.logs.header import MAX_COLUMNS
from gpulens_producers.logs.options import ReadOptions

_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([MGT])(?:i?B)?", re.IGNORECASE)


@dataclass(frozen=True)
class Flags:
    columns: str | None = None
    rename: Sequence[str] = ()
    node: Sequence[str] = ()
    job: str | None = None
    interval: float | None = None
    timezone: str | None = None
    memory_total: str | None = None
    gpus: int | None = None
    date_order: str | None = None
    decimal: str | None = None

    def request(self, files: Sequence[str], store: str | None, *, wants_features: bool) -> Request:
        """Raises UserError for a flag that makes no sense."""
        reading = ReadOptions(
            columns=tuple(name.strip() for name in self.columns.split(",")) if self.columns else (),
            renames=_renames(self.rename),
            interval_s=self.interval,
            timezone=self.timezone,
            date_order=self.date_order,
            decimal_mark={"point": ".", "comma": ",", None: None}[self.decimal],
            gpus=self.gpus,
        )
        _check_reading(reading)
        _check_names([*self.node, *([] if self.job is None else [self.job])])
        return Request(files, reading, self.node, self.job, _bytes(self.memory_total), store, wants_features)


def _renames(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if not pair.rpartition("=")[0]:
            raise UserError(f"--rename takes OLD=NEW, as in gpu_temp=temperature.gpu, not {pair!r}.")
    return {old.strip(): new.strip() for old, _, new in (pair.rpartition("=") for pair in pairs)}


def _check_reading(reading: ReadOptions) -> None:
    for new in filter(None, reading.renames.values()):
        if meaning(new) is None:
            raise UserError(
                f"--rename: {new!r} is no field or unit that is read. Did you mean {nearest_name(new)}?"
            )
    fields = [meaning(name) for name in reading.columns]
    if fields and not any(field and (field.is_reading or field.target == "value") for field in fields):
        raise UserError("--columns names no metric. Use nvidia-smi's names, as in timestamp,utilization.gpu.")
    if len(fields) > MAX_COLUMNS:
        raise UserError(f"--columns takes up to {MAX_COLUMNS} names.")
    if reading.interval_s is not None and not 0.001 <= reading.interval_s <= 3600:
        raise UserError("--interval takes from 0.001 to 3600 seconds.")
    if reading.timezone is not None:
        times.zone("--timezone", reading.timezone)


def _check_names(names: list[str]) -> None:
    for name in names:
        if not (0 < len(name) <= MAX_LABEL_CHARS and name.encode(errors="replace").decode() == name):
            raise UserError(f"--node and --job take from 1 to {MAX_LABEL_CHARS} characters of text.")


def _bytes(size: str | None) -> int | None:
    if size is None:
        return None
    found = _SIZE.fullmatch(size.strip())
    count = round(float(found[1]) * 1024 ** (2 + "MGT".index(found[2].upper()))) if found else 0
    if not 2**20 <= count <= 2**42:
        raise UserError(
            f"--memory-total takes a size with its unit, such as 80GiB or 32607MiB, not {size!r}."
        )
    return count
