"""Running a worker beside a test, and reading its store as a stranger would."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl

from gpulens_core.tables import SCHEMAS


def plain_glob(root: Path, table: str) -> pl.DataFrame:
    if not any((root / table).rglob("*.parquet")):
        return pl.DataFrame(schema=SCHEMAS[table])
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        rows = connection.sql(
            "SELECT * EXCLUDE date FROM read_parquet(?)", params=[f"{root}/{table}/**/*.parquet"]
        )
        return pl.DataFrame(rows.to_arrow_table())


def wait_until(condition: Callable[[], object], timeout_s: float = 120) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(0.05)


@contextmanager
def running(worker: Callable[[threading.Event], None]) -> Iterator[Future[None]]:
    """Stops the worker at the end, and raises what it raised."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(worker, stop)
        try:
            yield outcome
        finally:
            stop.set()
            outcome.result()
