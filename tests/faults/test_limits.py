"""Each limit in docs/limits.md: what is within it passes, and what is past it is refused with a reason."""

import gzip
import struct
import tracemalloc
from datetime import UTC
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.errors import UserError
from gpulens_core.records import MAX_DETAIL_CHARS, MAX_LABEL_CHARS, Event, Subject
from gpulens_core.scheduling import NodeCapacity
from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.transport import kafka_batches
from gpulens_pipeline import intake, nodes, pulses, summary
from gpulens_pipeline.ledger import book
from gpulens_producers.logs import header, prometheus_json
from gpulens_producers.logs.source import MAX_LINE_CHARS, Source
from gpulens_producers.slurm import sacct
from support.ledgers import Books, job, roster, usage
from support.stages import message, records

EMPTY = wire.Message("c", "n", "r", 0, 0)


def block(rows=0, subjects=1):
    return wire.Block("gpu_samples", [Subject()] * subjects, bytes(2 * rows), bytes(8 * rows), (), b"")


@pytest.mark.parametrize(
    ("make", "limit", "named"),
    [
        (lambda count: replace(EMPTY, blocks=[block()] * count), wire.MAX_BLOCKS, "blocks"),
        (lambda count: replace(EMPTY, blocks=[block(subjects=count)]), wire.MAX_SUBJECTS, "subjects"),
        (lambda count: replace(EMPTY, blocks=[block(1), block(count - 1)]), wire.MAX_ROWS, "rows"),
        (lambda count: replace(EMPTY, events=[Event(0, "xid")] * count), wire.MAX_LISTED, "events"),
        (lambda count: replace(EMPTY, jobs=[job("running")] * count), wire.MAX_LISTED, "jobs"),
        (lambda count: roster(0, *[job("queued")] * count), wire.MAX_LISTED, "jobs"),
        (
            lambda count: roster(0, nodes=[NodeCapacity(node="n", schedulable=True)] * count),
            wire.MAX_LISTED,
            "nodes",
        ),
        (lambda count: replace(EMPTY, node="n" * count), MAX_LABEL_CHARS, "node"),
        (
            lambda count: replace(EMPTY, events=[Event(0, "xid", detail="d" * count)]),
            MAX_DETAIL_CHARS,
            "detail",
        ),
    ],
)
def test_a_message_is_read_up_to_each_limit(make, limit, named):
    assert wire.decode(wire.encode(make(limit))) == make(limit)
    with pytest.raises(wire.MalformedMessage, match=named) as refusal:
        wire.decode(wire.encode(make(limit + 1)))
    assert str(limit) in str(refusal.value)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_millions_of_empty_subjects_are_refused_before_any_is_made():
    count = 8_000_000
    many = b"\xdd" + struct.pack(">I", count) + b"\x80" * count
    data = wire.encode(replace(EMPTY, blocks=[block()])).replace(b"subjects\x91\x80", b"subjects" + many)

    def refuse():
        with pytest.raises(wire.MalformedMessage, match="subjects"):
            wire.decode(data)

    assert peak_bytes(refuse) < 2**20


def test_past_the_limit_of_nodes_only_new_ones_are_refused(monkeypatch):
    monkeypatch.setattr(intake, "MAX_NODES", 2)
    log = records((number, message(number, 5, node=node)) for number, node in enumerate("abca"))
    arrivals = list(intake.Intake(PipelineSettings(), intake.IntakeState()).read(log))
    assert [each.node for each in arrivals] == ["a", "b", "", "a"]
    assert "limit of 2 nodes, and 'c' is new" in arrivals[2].events[0].detail


def test_past_the_limit_of_runs_only_new_ones_are_left_out(monkeypatch, caplog):
    monkeypatch.setattr(book, "MAX_RUNS", 2)
    books = Books().step(10, roster(10, *(job("queued", name) for name in "abc")), usage(0, 10, "d"))
    books.step(100, roster(100, job("completed", "a", start=20, end=90)))
    assert {name: row["state"] for name, row in books.rows.items()} == {"a": "completed", "b": "queued"}
    assert caplog.text.count("The limit of 2 runs is reached") == 1


def test_an_endless_line_is_passed_over_and_never_held_whole(tmp_path):
    path, read = tmp_path / "log.gz", []
    path.write_bytes(
        gzip.compress(b"first\n") + gzip.compress(b"x" * 2**20) * 128 + gzip.compress(b"\nlast\n")
    )
    source = Source("log.gz", path, "node")
    assert peak_bytes(lambda: read.extend(text for each in source.lines() for text in each["text"])) < 2**24
    assert read == ["first", "last"]


def test_a_file_that_must_be_held_whole_is_refused_past_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sacct, "MAX_CHARS", 2**20)
    monkeypatch.setattr(prometheus_json, "MAX_JSON_BYTES", 2**20)
    path = tmp_path / "export.gz"
    path.write_bytes(gzip.compress(b'{"data": ' + b" " * 2**21))
    with pytest.raises(UserError, match="over 1 MiB of text"):
        sacct.read_sacct(path, "export.gz", UTC)
    with pytest.raises(UserError, match="over 1 MiB of JSON"):
        prometheus_json._answers(Source("export.gz", path, "node"))


def test_the_page_states_the_limits_that_hold():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    sizes = (wire.MAX_MESSAGE_BYTES, kafka_batches.MAX_EXPANDED_BYTES, summary.MAX_EXPANDED_BYTES)
    counts = (
        *(
            wire.MAX_BLOCKS,
            wire.MAX_SUBJECTS,
            wire.MAX_ROWS,
            wire.MAX_LISTED,
            MAX_LABEL_CHARS,
            MAX_DETAIL_CHARS,
        ),
        *(intake.MAX_NODES, nodes.MAX_RUNS, nodes.MAX_HOLES, book.MAX_RUNS, pulses.MAX_PULSES),
        *(MAX_LINE_CHARS, header.MAX_COLUMNS),
    )
    stated = [
        *(f"{size >> 20} MiB" for size in (*sizes, prometheus_json.MAX_JSON_BYTES, sacct.MAX_CHARS)),
        *map("{:,}".format, counts),
    ]
    assert [each for each in stated if f"| {each} " not in page] == []
