"""Many small additions of columns, run as a few queries: each query has a fixed cost."""

from collections import defaultdict

import polars as pl


class Stages:
    """Puts each addition in the earliest stage where it gives what it would if all ran one by one."""

    def __init__(self) -> None:
        self._stages: defaultdict[int, dict[str, pl.Expr]] = defaultdict(dict)
        self._inputs: defaultdict[int, set[str]] = defaultdict(set)
        self._written: dict[str, int] = {}
        self._read: dict[str, int] = {}

    def add(self, columns: dict[str, pl.Expr]) -> None:
        inputs = {name for column in columns.values() for name in column.meta.root_names()}
        after_writes = (self._written.get(name, -1) + 1 for name in (*inputs, *columns))
        stage = max([0, *after_writes, *(self._read.get(name, 0) for name in columns)])
        self._stages[stage] |= {name: column.alias(name) for name, column in columns.items()}
        self._inputs[stage] |= inputs
        self._written |= dict.fromkeys(columns, stage)
        self._read |= {name: max(stage, self._read.get(name, 0)) for name in inputs}

    def reads(self, name: str) -> bool:
        return name in self._read

    def run(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A query over the whole frame would spend most of its time on the schema."""
        columns = frame.to_dict()
        any_name = frame.columns[0]  # gives a stage of constants its height
        for stage, added in sorted(self._stages.items()):
            narrow = _frame([columns[name] for name in {any_name, *self._inputs[stage]}])
            columns |= narrow.with_columns(added.values())[list(added)].to_dict()
        return _frame(list(columns.values()))


def _frame(columns: list[pl.Series]) -> pl.DataFrame:
    return columns[0].to_frame().hstack(columns[1:])  # several times quicker than the constructor
