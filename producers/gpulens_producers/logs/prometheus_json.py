"""Answers of Prometheus's HTTP API: /api/v1/query_range, and /api/v1/query."""

import re
from collections.abc import Iterator
from typing import cast

import msgspec
import polars as pl

from gpulens_core.errors import UserError
from gpulens_producers.logs.dcgm import Labels, Readings
from gpulens_producers.logs.notes import excerpt
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.source import CHUNK_BYTES, Source
from gpulens_producers.logs.times import UNREADABLE_TIME, epoch_times

MAX_JSON_BYTES = 512 * 2**20  # a JSON document cannot be read a piece at a time
_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


class _Series(msgspec.Struct):
    metric: dict[str, str | None] = {}
    # Left as text, so that no point becomes a Python object.
    values: msgspec.Raw = msgspec.Raw()
    value: msgspec.Raw = msgspec.Raw()


class _Data(msgspec.Struct):
    result: list[_Series] = []


class _Answer(msgspec.Struct):
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []


def is_json(head: str) -> bool:
    return bool(_START.match(head)) or '"resultType"' in head


def read_prometheus_json(source: Source, options: ReadOptions, readings: Readings) -> int:
    """JSON has no lines to speak of, so a series' number stands for the line."""
    notes, count = source.notes, 0
    for batch in _batches(source, options):
        pairs = pl.col("points").str.split("],")
        point = pl.col("text").str.strip_chars("[]").str.split_exact(",", 1).struct
        rows = (
            pl.DataFrame(batch, ["line", "name", "labels", "points"], orient="row")
            .select(pl.exclude("points"), text=pairs, counted=True)
            .explode("text")
            .with_columns(
                stamp=point[0].cast(pl.Float64, strict=False), value=point[1].cast(pl.Float64, strict=False)
            )
        )
        rows = rows.with_columns(ts=epoch_times(rows["stamp"], cast(float, rows["stamp"].median() or 0)))
        rows = notes.without(rows, rows["ts"].is_null(), UNREADABLE_TIME)
        unreadable = rows["value"].is_null() & ~rows["text"].str.contains(",null")
        rows = notes.without(rows, unreadable, "a value that is not a number")
        count += readings.add(source, rows.with_columns(pl.col("value").fill_nan(None)), _labels)
    return count


def _labels(text: str) -> Labels:
    return {name: value for name, value in msgspec.json.decode(text).items() if value}


def _batches(source: Source, options: ReadOptions) -> Iterator[list[tuple[int, str, str, str]]]:
    batch, size = [], 0
    every_series = (series for answer in _answers(source) if answer.data for series in answer.data.result)
    for number, series in enumerate(every_series, 1):
        name = series.metric.pop("__name__", None) or next(iter(options.columns), None)
        if name is None:
            raise UserError(
                f"{source.name}: series {number} has no __name__ label, which most PromQL functions drop. "
                "Name its metric, as in --columns DCGM_FI_DEV_GPU_UTIL."
            )
        points = bytes(series.values or series.value).translate(None, b' \t\r\n"').decode()
        if points.strip("[]"):
            batch.append((number, name, msgspec.json.encode(series.metric).decode(), points))
            size += len(points)
        if size >= CHUNK_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _answers(source: Source) -> list[_Answer]:
    document = bytearray()
    for piece in source.text():
        document += piece.encode()
        if len(document) > MAX_JSON_BYTES:
            raise UserError(
                f"{source.name} holds over {MAX_JSON_BYTES // 2**20} MiB of JSON. "
                "Query a shorter range or one metric at a time, and give all the files together."
            )
    try:
        # Answers that were appended to one file are read too.
        decoded = msgspec.json.Decoder(_Answer | list[_Answer]).decode_lines(document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(
            f"{source.name} is not a whole answer of Prometheus's query API: {error}. "
            "Save the answer as it comes, with nothing around it."
        ) from None
    answers = [answer for item in decoded for answer in (item if isinstance(item, list) else [item])]
    if not any(answer.data or answer.error for answer in answers):
        raise UserError(
            f"{source.name} is JSON, but not an answer of Prometheus's query API: it has no data.result. "
            "Save the whole answer, or save other samples as CSV."
        )
    for answer in answers:
        if answer.data and not answer.data.result:
            source.notes.notice("Prometheus found no series. Check the query and its range of time.")
        for message in filter(None, [answer.error, *answer.warnings]):
            source.notes.notice(f"Prometheus said: {excerpt(message)}")
    return answers
