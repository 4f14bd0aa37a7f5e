"""What the commands that read a store share."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.settings import load_settings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read

_AGO = re.compile(r"(\d+(?:\.\d+)?)([smhd])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def open_store(store: str | None, config: Path | None) -> Store:
    return Store.open(load_settings(config, {"store": store}).store)


def find(store: Store, finding_id: str) -> dict[str, Any]:
    for finding in read(store, "findings").iter_rows(named=True):
        if finding["id"] == finding_id:
            return finding
    raise UserError(f"No finding in {store.root} has the id {finding_id!r}. `gpulens findings` lists them.")


def active_since(text: str, now: datetime) -> pl.Expr:
    """Whether a row is still open, or ended no earlier than `--since` says."""
    try:
        if ago := _AGO.fullmatch(text):
            moment = now - timedelta(seconds=float(ago[1]) * _SECONDS[ago[2]])
        else:
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UserError(
            f"--since {text!r} is not a time. Give an age, such as 30m, 12h or 7d, or a date, "
            "such as 2026-03-01 or 2026-03-01T14:00Z."
        ) from None
    return pl.col("end").is_null() | (pl.col("end") >= moment)
