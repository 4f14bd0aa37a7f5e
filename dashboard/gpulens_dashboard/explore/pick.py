"""Rows chosen by table, columns and the address's filters."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import SEVERITIES
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.read import files_between, read, scan_files
from gpulens_core.store.sql import literal
from gpulens_core.tables import REVISED_TABLES, SCHEMAS
from gpulens_dashboard.filters import Filters

_GPU = "ts cluster node gpu job user utilization_pct memory_used_bytes power_w"
_USUAL_COLUMNS = {
    "features": f"{_GPU} temperature_c clock_loss_pct sampled_s",
    "gpu_samples": f"{_GPU} temperature_c sm_clock_mhz",
    "gpu_hourly": f"{_GPU} energy_used_j sampled_s",
    "host_samples": "ts cluster node cpu_busy_pct memory_available_bytes io_pressure_pct disk_busy_pct",
    "cgroup_samples": "ts cluster node job user cpu_used_cores memory_working_set_bytes io_pressure_pct",
    "events": "ts cluster node gpu job kind code detail",
    "findings": "start end kind severity cluster node gpu job user lost_gpu_seconds summary",
    "jobs": "start end cluster job_id job user state gpus wait_s run_s utilization_pct bottleneck",
}
# Enough to tell any two rows apart, since Polars and DuckDB break ties differently.
_ORDER = ("ts", "cluster", "node", "gpu", "gpu_uuid", "cgroup", "run_id", "kind", "code", "detail")


class Condition(NamedTuple):
    """One filter, as it is applied here and as code that does the same."""

    columns: tuple[str, ...]
    expression: pl.Expr
    polars: str
    sql: str


@dataclass(frozen=True)
class Pick:
    table: str
    columns: tuple[str, ...]
    span: tuple[datetime, datetime]
    filters: Filters

    @classmethod
    def parse(cls, table: str, columns: str, span: tuple[datetime, datetime], filters: Filters) -> Self:
        """`columns` is a list with commas; empty for the table's usual ones, and `*` for all."""
        if table not in SCHEMAS:
            raise UserError(f"There is no table {table!r}. The tables are {', '.join(SCHEMAS)}.")
        known = SCHEMAS[table].names()
        names = columns.replace(",", " ").split() or _USUAL_COLUMNS.get(table, "*").split()
        names = known if names == ["*"] else list(dict.fromkeys(names))
        if unknown := [name for name in names if name not in known]:
            raise UserError(f"{table} has no column {unknown[0]!r}.")
        return cls(table, tuple(names), span, filters)

    @property
    def order(self) -> list[str]:
        if self.table in REVISED_TABLES:
            return ["start", "id"]
        return [name for name in _ORDER if name in SCHEMAS[self.table]]

    def conditions(self) -> list[Condition]:
        named = (
            _one_of(column, values) for column, values in self._wanted().items() if self._applies(column)
        )
        return [*self._period(), *named]

    def unused_filters(self) -> list[str]:
        return [column for column in self._wanted() if not self._applies(column)]

    def rows(self, store: Store) -> pl.LazyFrame:
        """With all their columns, and in no order."""
        wanted = [condition.expression for condition in self.conditions()]
        if self.table in REVISED_TABLES:
            return read(store, self.table, *wanted).lazy()
        return scan_files(whole(files_between(store.files(self.table), *self.span)), self.table).filter(
            wanted
        )

    def result(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.sort(self.order, nulls_last=True).select(self.columns)

    def sql(self) -> str:
        columns, order = (", ".join(f'"{name}"' for name in names) for names in (self.columns, self.order))
        where = "\n  AND ".join(condition.sql for condition in self.conditions())
        return f"SELECT {columns}\nFROM {self.table}\nWHERE {where}\nORDER BY {order}"

    def _wanted(self) -> dict[str, list[str]]:
        chosen = self.filters
        wanted = {
            "cluster": [chosen.cluster] if chosen.cluster else [],
            "user": [chosen.user] if chosen.user else [],
            "kind": list(chosen.kind),
            "severity": list(SEVERITIES[SEVERITIES.index(chosen.severity) :]) if chosen.severity else [],
        }
        return {column: values for column, values in wanted.items() if values}

    def _applies(self, column: str) -> bool:
        """An event's kind is not a finding's."""
        return self.table == "findings" if column == "kind" else column in SCHEMAS[self.table]

    def _period(self) -> Iterator[Condition]:
        since, until = self.span
        since_sql, until_sql = (f"TIMESTAMPTZ '{moment.isoformat(' ')}'" for moment in self.span)
        if self.table not in REVISED_TABLES:
            yield Condition(("ts",), pl.col("ts") >= since, 'pl.col("ts") >= since', f"ts >= {since_sql}")
            yield Condition(("ts",), pl.col("ts") < until, 'pl.col("ts") < until', f"ts < {until_sql}")
            return
        first = (
            ("submitted", "start") if self.table == "jobs" else ("start",)
        )  # a job that waits has no start
        yield Condition(
            first,
            pl.coalesce(first) < until,
            f"pl.coalesce({', '.join(map(quoted, first))}) < until",
            f"coalesce({', '.join(first)}) < {until_sql}",
        )
        yield Condition(
            ("end",),
            pl.col("end").is_null() | (pl.col("end") >= since),
            'pl.col("end").is_null() | (pl.col("end") >= since)',
            f'("end" IS NULL OR "end" >= {since_sql})',
        )


def _one_of(column: str, values: list[str]) -> Condition:
    return Condition(
        (column,),
        pl.col(column).is_in(values),
        f'pl.col("{column}").is_in([{", ".join(map(quoted, values))}])',
        f'"{column}" IN ({", ".join(map(literal, values))})',
    )


def quoted(text: str) -> str:
    """As Python source."""
    spelled = repr(text)
    return spelled if '"' in text else f'"{spelled[1:-1]}"'
