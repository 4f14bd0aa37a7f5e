"""`kill -9` before every single file operation of a commit, with toy stages so that there is time for all."""

import threading
from functools import partial
from itertools import count

import pytest

from gpulens_core.settings import Settings
from gpulens_core.store.lane import stagings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import scan
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.worker import run_stages
from support.file_transport import FileTransport
from support.toy_stages import HASTY, expected, numbers, stored, toy_roles
from support.trapped_worker import Plan, Trap, killed_before
from support.workers import running, wait_until


def assert_exact(store, log):
    """Before any recovery, a plain glob repeats no row, and gpulens's own reader misses none either."""
    for rows in stored(store.root).values():
        assert len(rows) == len(set(rows))
    offset = store.partition_lanes("samples", log.stream, 1)[0].last().offset
    committed = [int(record.value) for record in log.logs("samples")[0][:offset] if record.value.isdigit()]
    assert sorted(scan(store, "gpu_samples").select("gpu").collect()["gpu"]) == committed


@pytest.mark.parametrize(
    ("table", "commit", "operations"),
    [
        ("gpu_samples", 3, ["write", "link", "move", "remove", "remove_folder", "publish"]),
        ("findings", 1, ["write", "link", "move", "remove", "remove_folder"]),
    ],
    ids=["node stage", "cluster stage"],
)
def test_a_kill_at_any_step_loses_and_repeats_nothing(tmp_path, table, commit, operations):
    store, log = Store.create(str(tmp_path / "store")), FileTransport(tmp_path / "log")
    settings, total = Settings(store=str(store.root), worker=HASTY), 0
    for operation in operations:
        for occurrence in count(1):
            log.publish("samples", numbers(range(total, total := total + 6)))
            trap = Trap(table, operation, occurrence, commit)
            if not killed_before(Plan(settings, trap, toy=True, log=str(log.folder), per_poll=2)):
                break
            assert_exact(store, log)
        assert occurrence > 1, f"a commit has no {operation}"
    with running(partial(run_stages, *toy_roles(), log, store)):
        wait_until(lambda: len(stored(store.root)["findings"]) >= total)
    assert stored(store.root) == expected(total)
    assert not list(stagings(store.root))


def test_without_a_broker_a_kill_between_the_stages_loses_no_finding(tmp_path):
    store, stop = Store.create(str(tmp_path)), threading.Event()
    settings = Settings(store=str(tmp_path), worker=HASTY)
    for queued in ((0, 1, 2, 3), (4, 5, 6, 7)):
        assert killed_before(Plan(settings, Trap("findings", "link"), toy=True, queued=queued))
    assert stored(tmp_path)["findings"] == []
    stop.set()
    run_stages(*toy_roles(), LocalTransport(), store, stop)
    assert stored(tmp_path) == expected(len(stored(tmp_path)["gpu_samples"]))
    assert len(stored(tmp_path)["findings"]) >= 4
