import errno
import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core.errors import UserError
from gpulens_producers.agent.backlog import Backlog
from gpulens_producers.agent.spool import Spool

BLOCK = 4096


def add(backlog, name, samples=10, when_safe=None):
    backlog.add(lambda dropped: f"{name} {samples} {dropped}".encode(), samples, when_safe)


def deliver(backlog):
    """Each message as its name, its samples and the count of drops that it carries."""
    delivered = []
    while backlog:
        batch = backlog.oldest(just_one=False)
        delivered += [data.decode().split() for _, data in batch]
        backlog.acknowledge([entry for entry, _ in batch])
    return [(name, int(samples), int(dropped)) for name, samples, dropped in delivered]


def names(backlog):
    return "".join(name for name, _, _ in deliver(backlog))


def leave(folder, messages, blocks=100):
    with closing(Spool(folder)) as spool:
        backlog = Backlog(spool, blocks * BLOCK)
        for name in messages:
            add(backlog, name)
            backlog.save()
    return sorted(spool.folder.glob("*.msg"))


@pytest.fixture
def spool(tmp_path):
    with closing(Spool(tmp_path)) as spool:
        yield spool


def test_oldest_first_across_restarts_and_nothing_is_left(tmp_path):
    leave(tmp_path, "abcdefghijk")
    leave(tmp_path, "lm")
    with closing(Spool(tmp_path)) as spool:
        backlog = Backlog(spool, 100 * BLOCK)
        add(backlog, "n")
        assert names(backlog) == "abcdefghijklmn"
    assert [path.name for path in spool.folder.iterdir()] == ["lock"]


def test_a_full_spool_drops_the_oldest_and_the_message_that_displaces_them_says_so(spool):
    backlog = Backlog(spool, 3 * BLOCK)
    for samples, name in enumerate("abcde", 1):
        add(backlog, name, samples)
        backlog.save()
        assert len(list(spool.folder.glob("*.msg"))) <= 3
    assert deliver(backlog) == [("c", 3, 0), ("d", 4, 1), ("e", 5, 3)]


def test_a_message_that_may_have_arrived_is_never_counted_as_dropped(spool):
    backlog = Backlog(spool, 3 * BLOCK)
    add(backlog, "a")
    backlog.oldest(just_one=True)
    for name in "bcde":
        add(backlog, name)
    assert (names(backlog), backlog.dropped_samples) == ("ade", 20)


def test_an_earlier_runs_count_of_drops_outlasts_its_other_messages(tmp_path):
    leave(tmp_path, "abcde", blocks=3)
    leave(tmp_path, "vwxyz", blocks=3)
    with closing(Spool(tmp_path)) as spool:
        assert deliver(Backlog(spool, 3 * BLOCK)) == [("e", 10, 20), ("y", 10, 40), ("z", 10, 50)]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(["add", "add", "add", "save", "fail", "send"]), max_size=40))
def test_every_sample_is_delivered_in_order_or_counted(steps):
    with tempfile.TemporaryDirectory() as folder, closing(Spool(Path(folder))) as spool:
        backlog, delivered, made = Backlog(spool, 6 * BLOCK, 3 * BLOCK), [], 0
        for number, step in enumerate([*steps, "add", "send"]):
            if step == "add":
                add(backlog, number, number + 1)
                made += number + 1
            elif step == "save":
                backlog.save()
            elif step == "fail":
                backlog.oldest(just_one=False)
            else:
                delivered += deliver(backlog)
            assert len(backlog) <= 6
    samples = [count for _, count, _ in delivered]
    assert samples == sorted(set(samples))
    assert sum(samples) + delivered[-1][2] == made


def test_damaged_files_cost_only_themselves_and_a_crashed_write_is_cleared_away(tmp_path):
    files = leave(tmp_path, "abcd")
    files[0].write_bytes(b"")
    files[2].write_bytes(files[2].read_bytes()[:-1] + b"!")
    files[3].with_suffix(".tmp").write_bytes(b"half")
    with closing(Spool(tmp_path)) as spool:
        backlog = Backlog(spool, 100 * BLOCK)
        assert (names(backlog), backlog.dropped_samples) == ("bd", 20)
    assert [path.name for path in spool.folder.iterdir()] == ["lock"]


def test_a_full_disk_leaves_a_bounded_queue_in_memory_and_the_order_intact(spool, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    backlog, safe = Backlog(spool, 100 * BLOCK, 2 * BLOCK), []
    add(backlog, "a")
    backlog.save()
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", no_space)
        for name in "bcde":
            add(backlog, name, when_safe=lambda name=name: safe.append(name))
            with pytest.raises(OSError, match="No space"):
                backlog.save()
    assert (safe, list(spool.folder.glob("*.tmp"))) == ([], [])
    backlog.save()
    assert safe == ["d", "e"]
    assert (names(backlog), backlog.dropped_samples) == ("ade", 20)


def test_a_second_agent_is_refused(spool, tmp_path):
    with pytest.raises(UserError, match="Another agent"):
        Spool(tmp_path)
