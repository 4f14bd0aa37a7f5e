"""The whole agent, in this process."""

import shutil
import struct
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.settings import Settings
from gpulens_core.settings.agent import AgentSettings
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import MessagesRefused
from gpulens_producers.agent.spool import waiting_files
from gpulens_producers.agent.state import state_folder
from support.agents import Listener, eventually, running_agent
from support.fake_nvml import GIB, FakeNvml, Process, gpu_uuid, pci_bus_id
from support.gpu_jobs import gpu_job


def quick(agent=None, **changes):
    return Settings(
        agent=replace(agent or AgentSettings(), **{"interval_s": 0.1, "send_interval_s": 0.2} | changes)
    )


def times(message):
    return [ts for block in message.blocks for (ts,) in struct.iter_unpack("<q", block.ts)]


def assert_whole_run(messages):
    assert [message.sequence for message in messages] == list(range(len(messages)))
    assert [message.closing for message in messages] == [False] * (len(messages) - 1) + [True]


def test_a_run_on_this_machine():
    listener = Listener()
    with running_agent(quick(node="n1"), listener):
        eventually(lambda: len(listener.messages) >= 4)
    assert_whole_run(listener.messages)
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert {(message.node, message.boot_id) for message in listener.messages} == {("n1", boot_id)}
    assert listener.subjects("host_samples")
    for earlier, later in zip(listener.messages, listener.messages[1:], strict=False):
        assert all(earlier.ts <= ts <= later.ts for ts in times(later))


def test_the_first_message_and_an_event_do_not_wait_and_a_restart_does_not_repeat_it(fake):
    settings, listener = quick(fake.settings, send_interval_s=60), Listener()

    def run_until_logged(code):
        with running_agent(settings, listener):
            fake.log(f"NVRM: Xid (PCI:0000:9b:00): {code}, pid=1, name=a, b", time.monotonic())
            eventually(lambda: code in [event.code for event in listener.events("xid")], timeout_s=30)

    fake.log("booting")
    run_until_logged(48)
    run_until_logged(64)
    assert [event.code for event in listener.events("xid")] == [48, 64]
    fake.write("proc/sys/kernel/random/boot_id", "boot-2\n")
    run_until_logged(95)
    assert [event.code for event in listener.events("xid")] == [48, 64, 48, 64, 95]


def test_with_no_broker_a_store_made_anew_hears_again_of_this_boots_hardware_faults(fake, tmp_path):
    settings, listener = replace(quick(fake.settings), store=str(tmp_path / "store")), Listener()
    for code, anew in ((48, False), (64, False), (95, True)):
        if anew:
            shutil.rmtree(settings.store)
        Store.create(settings.store)
        fake.log(f"NVRM: Xid (PCI:0000:9b:00): {code}, pid=1, name=a, b", time.monotonic())
        with running_agent(settings, listener, spool=False):
            eventually(lambda code=code: code in [event.code for event in listener.events("xid")])
    assert [event.code for event in listener.events("xid")] == [48, 64, 48, 64, 95]


def test_gpus_cgroups_and_xids_carry_the_same_job_and_no_argument(tmp_path, monkeypatch):
    nvml, listener = FakeNvml(tmp_path, gpus=3), Listener()
    nvml.apply(monkeypatch)
    (tmp_path / "kmsg").write_text(f"3,1,0,-;NVRM: Xid (PCI:{pci_bus_id(2)}): 48, old\n")
    with gpu_job(tmp_path, ranks=2, loaders=1) as training, gpu_job(tmp_path, "eval.py") as evaluation:
        nvml.set_processes(0, [Process(training.pids[0])])
        nvml.set_processes(1, [Process(training.pids[1], 9 * GIB), Process(evaluation.pids[0])])
        with running_agent(quick(kmsg_path=str(tmp_path / "kmsg")), listener):
            eventually(lambda: len(listener.subjects("cgroup_samples")) == 2)
            nvml.xid(0, 31)
            eventually(lambda: len(listener.events("xid")) == 2)
    runs = {subject.job: subject.run_id for subject in listener.subjects("cgroup_samples")}
    owned = {(gpu.gpu, gpu.run_id, gpu.other_jobs) for gpu in listener.subjects("gpu_samples") if gpu.job}
    assert owned == {(0, runs["train.py"], None), (1, runs["train.py"], "eval.py")}
    assert [(xid.code, xid.subject.gpu_uuid, xid.subject.run_id) for xid in listener.events("xid")] == [
        (48, gpu_uuid(2), None),
        (31, gpu_uuid(0), runs["train.py"]),
    ]
    assert b"hunter2" not in b"".join(map(wire.encode, listener.messages))


def test_a_frozen_broker_stops_neither_sampling_nor_stopping_and_the_next_run_catches_up():
    settings, frozen, listener = quick(), Listener(up=False), Listener()
    frozen.thawed.clear()
    with running_agent(settings, frozen):
        eventually(lambda: waiting_files(state_folder(settings)) >= 5)
    frozen.thawed.set()
    left = waiting_files(state_folder(settings))
    with running_agent(settings, listener):
        eventually(lambda: len(listener.messages) > left)
    assert_whole_run(listener.messages[:left])
    assert_whole_run(listener.messages[left:])
    assert waiting_files(state_folder(settings)) == 0


def test_an_unwritable_spool_is_said_and_memory_bridges_the_outage(tmp_path, caplog):
    (tmp_path / "file").touch()
    listener = Listener(up=False)
    with running_agent(quick(spool_dir=str(tmp_path / "file" / "spool")), listener):
        eventually(lambda: listener.attempts >= 2)
        listener.up = True
        eventually(lambda: len(listener.messages) >= 3)
    assert_whole_run(listener.messages)
    assert "Set agent.spool_dir" in caplog.text


def test_a_message_that_the_broker_will_never_take_is_counted_and_holds_up_no_other():
    class Choosy(Listener):
        refused = None

        def publish(self, topic, messages):
            if self.refused or not (message := wire.decode(messages[0].value)).blocks:
                return super().publish(topic, messages)
            self.refused = message
            super().publish(topic, messages[1:])
            raise MessagesRefused("too large", [0])

    listener = Choosy()
    with running_agent(quick(), listener):
        eventually(lambda: listener.refused and listener.messages)
    assert listener.messages[-1].dropped_samples == len(times(listener.refused))


@pytest.mark.parametrize(("uid", "base"), [(0, "/var/lib"), (1000, "/home/ada/.local/state")])
def test_the_default_spool_is_the_nodes_own_and_its_name_is_no_path(monkeypatch, uid, base):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setattr("os.geteuid", lambda: uid)
    assert state_folder(quick(node="../n1")) == Path(base, "gpulens", "..%2Fn1@default")
