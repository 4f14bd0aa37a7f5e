"""Made-up findings and features, and the command line run over a store of them."""

import json
import subprocess
import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import polars as pl

from gpulens_core.store.commit import Import
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS, conform

T0 = datetime(2026, 3, 1, 12, tzinfo=UTC)
HOSTILE = "<img src=x onerror=alert(1)> **bold** [link](x) :smile: [red]x[/red] \x1b[2J"
GPULENS = [sys.executable, "-m", "gpulens"]

_imports = count()


def at(seconds: float) -> datetime:
    return T0 + timedelta(seconds=seconds)


def finding(finding_id: str, **fields: object) -> dict:
    return (
        dict.fromkeys(SCHEMAS["findings"])
        | {
            "id": finding_id,
            "kind": "thermal_throttling",
            "severity": "warning",
            "cluster": "lab",
            "node": "n1",
            "gpu": 0,
            "start": at(600),
            "summary": f"Summary of {finding_id}.",
            "evidence": json.dumps({"temperature_c": 87.04, "inferred": True}),
            "action": "Check the fans.",
            "revision": 1,
        }
        | fields
    )


def table(name: str, rows: Iterable[dict]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), schema=SCHEMAS[name])


def features(
    seconds: Iterable[float], node: str = "n1", gpu: int | None = 0, **columns: object
) -> pl.DataFrame:
    """Each column is one value, or a list with a value for each of the times."""
    rows = pl.DataFrame({"ts": [at(second) for second in seconds]}).with_columns(
        pl.Series(name, value) if isinstance(value, list) else pl.lit(value).alias(name)
        for name, value in ({"cluster": "lab", "node": node, "gpu": gpu} | columns).items()
    )
    return conform(rows, SCHEMAS["features"])


def commit(store: Store, **tables: pl.DataFrame) -> None:
    with Import(store, f"test {next(_imports)}") as change:
        change.add(tables)


def gpulens(*arguments: str | Path, **options) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*GPULENS, *map(str, arguments)], capture_output=True, text=True, **options)
