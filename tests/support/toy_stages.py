"""The smallest stages whose output shows any record that was lost, repeated or met with the wrong state."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from gpulens_core.settings.worker import WorkerSettings
from gpulens_core.tables import TIME
from gpulens_core.transport.base import Outgoing, Record
from gpulens_pipeline.partition import Role
from gpulens_pipeline.stage import Drained, Frames, Stamp
from support.workers import plain_glob

HASTY = WorkerSettings(gather_s=0, commit_interval_s=1e-6)
PATIENT = WorkerSettings(gather_s=0, commit_interval_s=3600)
WINDOW = 3


def numbers(values: Iterable[int]) -> list[Outgoing]:
    return [Outgoing(b"%d" % value, partition=0) for value in values]


def _rows(values: list[int], time_column: str, **columns: list[object]) -> pl.DataFrame:
    """Ten hours apart, so that a commit spans dates."""
    times = pl.Series(time_column, [value * 36_000_000_000 for value in values], pl.Int64).cast(TIME)
    return pl.DataFrame({time_column: times, **columns})


class ToyNode:
    """A sample for each number. A window of three closes into a feature: the sum of all numbers so far."""

    urgent = False

    def __init__(self, state: Frames | None) -> None:
        self._seen: list[int] = state["seen"]["value"].to_list() if state else []
        self._new: list[int] = []
        self._closed: dict[int, int] = {}

    def consume(self, records: Sequence[Record]) -> None:
        for value in (int(record.value) for record in records if record.value.isdigit()):
            if self._seen and value // WINDOW != self._seen[-1] // WINDOW:
                self._closed[self._seen[-1] // WINDOW] = sum(self._seen)
            self._seen.append(value)
            self._new.append(value)

    @property
    def has_output(self) -> bool:
        return bool(self._new)

    def drain(self, stamp: Stamp) -> Drained:
        new, closed, self._new, self._closed = self._new, self._closed, [], {}
        tables = {
            "gpu_samples": _rows(new, "ts", gpu=[*new]),
            "features": _rows([*closed], "ts", job=[f"{window}:{total}" for window, total in closed.items()]),
        }
        return Drained(tables, json.dumps([stamp.lane, stamp.number, new]).encode() if new else None)

    def state(self) -> Frames:
        return {"seen": pl.DataFrame({"value": self._seen}, {"value": pl.Int64})}


class ToyCluster:
    """A finding for each number, whose id counts those before it."""

    urgent = False

    def __init__(self, state: Frames | None) -> None:
        self._lanes: dict[str, int] = dict(state["lanes"].iter_rows()) if state else {}
        self._count: int = state["count"].item() if state else 0
        self._new: list[tuple[int, str]] = []

    def consume(self, records: Sequence[Record]) -> None:
        for lane, number, values in (json.loads(record.value) for record in records):
            if number > self._lanes.get(lane, 0):
                self._lanes[lane] = number
                self._new += [(value, f"{count}:{value}") for count, value in enumerate(values, self._count)]
                self._count += len(values)

    @property
    def has_output(self) -> bool:
        return bool(self._new)

    def drain(self, stamp: Stamp) -> Drained:
        new, self._new = self._new, []
        rows = _rows(
            [0] * len(new), "start", id=[name for _, name in new], revision=[stamp.time_us] * len(new)
        )
        return Drained({"findings": rows}, None)

    def state(self) -> Frames:
        lanes = pl.DataFrame([*self._lanes.items()], {"lane": pl.String, "number": pl.Int64}, orient="row")
        return {"lanes": lanes, "count": pl.DataFrame({"count": [self._count]})}


def toy_roles(settings: WorkerSettings = HASTY) -> tuple[Role, Role]:
    return Role("samples", ToyNode, settings), Role("summaries", ToyCluster, settings, eager=True)


def stored(root: Path) -> dict[str, list[object]]:
    columns = {"gpu_samples": "gpu", "features": "job", "findings": "id"}
    return {table: sorted(plain_glob(root, table)[column]) for table, column in columns.items()}


def expected(count: int) -> dict[str, list[object]]:
    """What the numbers from 0 to `count` - 1 should leave in the store."""
    closed = range((count - 1) // WINDOW)
    return {
        "gpu_samples": list(range(count)),
        "features": sorted(f"{window}:{sum(range((window + 1) * WINDOW))}" for window in closed),
        "findings": sorted(f"{value}:{value}" for value in range(count)),
    }
