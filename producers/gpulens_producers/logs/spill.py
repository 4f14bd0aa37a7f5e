"""Rows put in time order through a file, so that neither their order nor their number matters."""

import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

_BLOCK_ROWS = 16_384
_MARK_ROWS = 256


class _Block(NamedTuple):
    table: str
    first_us: int
    last_us: int
    offset: int
    size: int


class Spill:
    """Frames with a column `ts` go in, in any order, and come out in slices of time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._blocks: list[_Block] = []
        # A sample of the times, each with the rows that it stands for: slices are planned on it.
        self._marks: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []
        self.rows: dict[str, int] = defaultdict(int)

    def add(self, table: str, frame: pl.DataFrame) -> None:
        if frame.is_empty():
            return
        self.rows[table] += frame.height
        frame = _in_time_order(frame.select(column for column in frame if column.count()))
        with self._path.open("ab") as file:
            for rows in frame.iter_slices(_BLOCK_ROWS):
                times = rows["ts"].to_physical().to_numpy()
                buffer = io.BytesIO()
                rows.write_ipc_stream(buffer, compression="lz4")
                self._blocks.append(_Block(table, times[0], times[-1], file.tell(), buffer.tell()))
                file.write(buffer.getbuffer())
                self._marks.append(times[::_MARK_ROWS].copy())
                self._weights.append(np.diff(np.arange(0, len(times), _MARK_ROWS), append=len(times)))

    def slices(self, rows: int) -> Iterator[dict[str, pl.DataFrame]]:
        """Tables of about `rows` rows in all, each in time order. No timestamp is split."""
        if not self._blocks:
            return
        starts = self._starts(rows)
        ends = [*starts[1:], max(block.last_us for block in self._blocks) + 1]
        with self._path.open("rb") as file:
            for start, end in zip(starts, ends, strict=True):
                parts = defaultdict(list)
                for block in self._blocks:
                    if block.first_us < end and block.last_us >= start:
                        file.seek(block.offset)
                        frame = pl.read_ipc_stream(file.read(block.size))
                        inside = frame["ts"].to_physical().is_between(start, end, closed="left")
                        parts[block.table].append(frame.filter(inside))
                tables = {name: pl.concat(frames, how="diagonal_relaxed") for name, frames in parts.items()}
                parts.clear()
                yield {name: _in_time_order(frame) for name, frame in tables.items() if frame.height}

    def _starts(self, rows: int) -> list[int]:
        marks, weights = np.concatenate(self._marks), np.concatenate(self._weights)
        order = np.argsort(marks, kind="stable")
        slice_numbers = (np.cumsum(weights[order]) - weights[order]) // rows
        firsts = np.unique(slice_numbers, return_index=True)[1]
        return [int(start) for start in np.unique(marks[order][firsts])]


def _in_time_order(frame: pl.DataFrame) -> pl.DataFrame:
    return frame if frame["ts"].is_sorted() else frame.sort("ts", maintain_order=True)
