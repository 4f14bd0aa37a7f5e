"""Drains and undos against a real slurmctld."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from gpulens_alerts.actions.audit import Audit
from gpulens_alerts.actions.slurm import SlurmScheduler
from gpulens_core.errors import UserError
from gpulens_core.settings.slurm import SlurmSettings
from support.acting import fault
from support.alerting import publish
from support.http_server import HttpServer
from support.results import GPULENS, gpulens
from support.slurm import Slurm

NODES = [f"n{number}" for number in range(1, 10)]


@pytest.fixture
def slurm(tmp_path):
    with Slurm(tmp_path, gpus=1, absent_nodes=NODES, slurmd=False) as slurm:
        yield slurm


@pytest.fixture
def scheduler(slurm):
    return SlurmScheduler(SlurmSettings(conf=str(slurm.conf)))


def out(slurm):
    lines = slurm.run("sinfo", "--noheader", "--Node", "--list-reasons", "--format=%N %E").splitlines()
    return dict(line.split(" ", 1) for line in lines)


def update(slurm, node, *changes):
    slurm.run("scontrol", "update", f"NodeName={node}", *changes)


def test_only_its_own_drains_are_undone(slurm, scheduler, start):
    update(slurm, "n1", "State=DRAIN", "Reason=new fans")
    update(slurm, "n2", "State=DOWN", "Reason=no power")
    acting = start(scheduler, max_out_pct=70).see(*(fault(f"f{n}", f"n{n}") for n in range(1, 9)))
    assert [acting.steps(f"f{n}")[-1] for n in range(1, 9)] == [*["skipped"] * 2, *["acted"] * 5, "refused"]
    acting.end("f8", "n8")
    added = f"{out(slurm)['n4']}; RMA 12"
    update(slurm, "n4", "State=DRAIN", f"Reason={added}")
    update(slurm, "n5", "State=RESUME")
    update(slurm, "n6", "State=RESUME")
    update(slurm, "n6", "State=DRAIN", "Reason=mine now")
    update(slurm, "n7", "State=DOWN", "Reason=dead")
    assert [acting.undo(f"n{n}").step for n in range(3, 8)] == ["undone", *["released"] * 4]
    with pytest.raises(UserError, match="nothing to undo"):
        acting.undo("n1")
    acting.look(61)
    assert out(slurm) == {"n1": "new fans", "n2": "no power", "n4": added, "n6": "mine now", "n7": "dead"}


def test_a_name_is_exactly_one_node(slurm, scheduler, start):
    names = ["ALL", "all", "n[1-9]", "n1,n2", "../n1", "n1 State=DOWN", "n1\n", " n1", "N1", "n1.lab", "-h"]
    acting = start(scheduler, max_out_pct=100).see(*(fault(f"f{n}", name) for n, name in enumerate(names)))
    assert [record.cause for record in acting.records()] == ["unknown"] * len(names)
    assert not out(slurm)


def test_a_node_that_is_not_responding_keeps_its_reason(slurm, scheduler, start):
    update(slurm, "n1", "State=DOWN", "Reason=Not responding")
    acting = start(scheduler).open("f", "n1")
    assert out(slurm) == {"n1": "Not responding"}
    update(slurm, "n1", "State=RESUME")
    assert acting.look(61).steps() == ["refused", "acting", "acted"]


def test_the_commands_drain_through_a_kill_and_undo(slurm, store, tmp_path):
    config = tmp_path / "gpulens.toml"
    config.write_text(
        f'cluster = "lab"\nstore = "{store.root}"\n[slurm]\nconf = "{slurm.conf}"\n'
        '[alerts]\ngroup_wait_s = 0\n[actions]\nmode = "on"\nscheduler = "slurm"\n'
    )
    publish(store, [fault("f", "n3")])
    killer = tmp_path / "bin/scontrol"
    killer.parent.mkdir()
    killer.write_text(f'#!/bin/sh\n{shutil.which("scontrol")} "$@"\nkill -9 $PPID\n')
    killer.chmod(0o755)
    deadly = os.environ | {"PATH": f"{killer.parent}:{os.environ['PATH']}"}
    assert gpulens("alerts", "--config", config, "--duration", 40, env=deadly).returncode == -signal.SIGKILL
    audit = Audit(store)
    audit.catch_up()
    (intent,) = audit.records
    assert out(slurm) == {"n3": intent.action.mark}

    with HttpServer() as server:
        command = [*GPULENS, "alerts", "--config", config, "--webhook", server.url]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as alerts:
            try:
                server.wait_until(lambda: any(b"has drained n3" in each.body for each in server.requests))
            finally:
                alerts.terminate()

    undone = gpulens("actions", "undo", "n3", "--note", "new card", "--config", config)
    assert (undone.returncode, out(slurm)) == (0, {}), undone.stderr
    rows = json.loads(gpulens("actions", "list", intent.action.id, "--config", config, "--json").stdout)
    assert [row["step"] for row in rows] == ["acting", "acted", "undoing", "undone"]
    assert {"node": "n3", "act": "drain", "finding": "f", "detail": "new card"}.items() <= rows[-1].items()
