"""Gather messages and turn their packed arrays into frames, with no work per row."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpulens_core.metrics import METRICS
from gpulens_core.records import Event, Subject
from gpulens_core.tables import LABELS, SCHEMAS, TIME
from gpulens_core.wire import Block, Learned
from gpulens_pipeline.batch import CLOCK_SCHEMA, Batch, Mark

_NAMES = {table: {metric.id: metric.name for metric in metrics} for table, metrics in METRICS.items()}

pl.Series(np.empty(0))  # Polars loads NumPy on first use, and fails if two threads come to that at once


class Arrival(NamedTuple):
    cluster: str
    node: str
    clock_us: int
    simulated: bool
    events: Sequence[Event] = ()
    blocks: Sequence[Block] = ()
    mark: Mark = Mark.NONE
    learned: Learned | None = None  # it comes alone, from no node


def to_batch(arrivals: Sequence[Arrival]) -> Batch:
    clock = pl.DataFrame(
        [
            (a.cluster, a.node, seq, a.clock_us // 1000, int(a.mark), a.simulated)
            for seq, a in enumerate(arrivals)
        ],
        schema={**CLOCK_SCHEMA, "simulated": pl.Boolean()},
        orient="row",
    )
    blocks = defaultdict(list)
    # Each node's rows together, in their order: later sorts then move them only within the CPU's cache.
    for seq, arrival in sorted(enumerate(arrivals), key=lambda each: (each[1].cluster, each[1].node)):
        for block in arrival.blocks:
            if block.table in METRICS and block.rows:  # a newer agent may send tables that we do not know
                blocks[block.table].append((seq, block))
    tables = {table: _samples(table, numbered) for table, numbered in blocks.items()}
    events = [(seq, event) for seq, arrival in enumerate(arrivals) for event in arrival.events]
    if events:
        tables["events"] = _events(events)
    origin = clock.select("cluster", "node", "simulated")
    models = [(seq, arrival.learned) for seq, arrival in enumerate(arrivals) if arrival.learned]
    if models:
        clock = clock.filter(~pl.col("seq").is_in([seq for seq, _ in models]))
    tables = {name: rows.hstack(origin[rows["seq"]]) for name, rows in tables.items()}
    return Batch(clock.drop("simulated"), tables, models)


def _labels(table: str, subjects: Sequence[Subject]) -> list[pl.Series]:
    return [
        pl.Series(name, list(map(attrgetter(name), subjects)), SCHEMAS[table][name]) for name in LABELS[table]
    ]


def _subjects(blocks: Sequence[Block]) -> tuple[list[Subject], list[int]]:
    """Their subjects, and where each block's begin. A node's next message mostly names the same."""
    subjects: list[Subject] = []
    firsts, previous = [], None
    for block in blocks:
        if block.subjects != previous:
            previous = block.subjects
            subjects += previous
        firsts.append(len(subjects) - len(block.subjects))
    return subjects, firsts


def _samples(table: str, numbered: Sequence[tuple[int, Block]]) -> pl.DataFrame:
    seqs, blocks = zip(*numbered, strict=True)
    rows = np.array([block.rows for block in blocks])
    subjects, firsts = _subjects(blocks)
    index = np.frombuffer(b"".join(block.subject_index for block in blocks), "<u2") + np.repeat(firsts, rows)
    return pl.DataFrame(
        [
            pl.Series("seq", np.repeat(seqs, rows), pl.Int64),
            pl.Series("ts", np.frombuffer(b"".join(block.ts for block in blocks), "<i8")).cast(TIME),
            *(labels.gather(index) for labels in _labels(table, subjects)),
            *_values(table, blocks, rows),
        ]
    )


def _values(table: str, blocks: Sequence[Block], rows: NDArray[np.int64]) -> list[pl.Series]:
    """A column per known field. Blocks may differ in their fields; unknown ids are skipped."""
    layouts = defaultdict(list)
    for number, block in enumerate(blocks):
        layouts[block.fields].append(number)
    ends = np.cumsum(rows)
    columns: dict[int, NDArray[np.float64]] = {}
    for fields, numbers in layouts.items():
        alike = [np.frombuffer(blocks[n].values, "<f8").reshape(len(fields), rows[n]) for n in numbers]
        values = np.concatenate(alike, axis=1)
        if len(layouts) == 1:
            columns = dict(zip(fields, values, strict=True))
            break
        counts = rows[numbers]
        places = np.arange(counts.sum()) + (ends[numbers] - counts.cumsum()).repeat(counts)
        for field, column in zip(fields, values, strict=True):
            if field in _NAMES[table]:
                if field not in columns:
                    columns[field] = np.full(ends[-1], np.nan)
                columns[field][places] = column
    known = sorted(columns.keys() & _NAMES[table].keys())
    return [pl.Series(_NAMES[table][field], columns[field], nan_to_null=True) for field in known]


def _events(numbered: Sequence[tuple[int, Event]]) -> pl.DataFrame:
    seqs, events = zip(*numbered, strict=True)
    return pl.DataFrame(
        [
            pl.Series("seq", seqs, pl.Int64),
            pl.Series("ts", [event.ts for event in events]).cast(TIME),
            *_labels("events", [event.subject for event in events]),
            *(
                pl.Series(name, [getattr(event, name) for event in events], SCHEMAS["events"][name])
                for name in ("kind", "source", "code", "detail")
            ),
        ]
    )
