"""A node's allocations, over made-up cgroups and answers and a clock that the test moves."""

import socket
from collections import Counter

import pytest

from gpulens_core.settings import Settings
from gpulens_core.settings.slurm import SlurmSettings
from gpulens_producers.attribution.allocations import Minor
from gpulens_producers.slurm import naming
from gpulens_producers.slurm.local import open_local
from support.fake_slurm import V2, FakeSlurm

SLUID = "s5K1KKYAYG5D00"
FIRST = {"job7": {Minor(0)}}


@pytest.mark.parametrize(
    ("hierarchy", "cgroup", "fields"),
    [
        ("freezer", "/slurm/uid_1000/job_7", {}),
        ("cpuset", "/slurm_n1/uid_1000/job_7", {}),
        ("", f"{V2}/job_7", {}),
        ("", "/system.slice/n1_slurmstepd.scope/job_7", {}),
        ("", f"{V2}/{SLUID}", {"SLUID": SLUID}),
        ("", f"{V2}/{SLUID}", {"known as": SLUID}),
    ],
)
def test_in_every_layout_a_job_owns_its_gpu_for_as_long_as_its_cgroup_has_a_process(
    fake, hierarchy, cgroup, fields
):
    slurm = FakeSlurm(fake)
    slurm.add(7, **fields)
    slurm.step(cgroup, hierarchy=hierarchy)
    assert slurm.after(15) == FIRST
    key, whole = slurm.node.locate(f"{cgroup}/step_0/user/task_0")
    assert slurm.node.allocations(0)[key].cgroup == whole == cgroup
    slurm.step(cgroup, pids="", hierarchy=hierarchy)
    assert slurm.after(1) == {}


@pytest.mark.parametrize(
    "cgroup",
    [
        "/user.slice/user-1000.slice/user@1000.service/app.slice/slurmstepd.scope/job_7",
        "/user.slice/user-1000.slice/user@1000.service/slurm/uid_0/job_7",
        *("/slurm_n2/uid_0/job_7", f"{V2}/system", f"{V2}/job_7x", "/"),
    ],
)
def test_a_cgroup_that_a_user_could_make_or_that_is_another_nodes_is_no_job(fake, cgroup):
    assert FakeSlurm(fake).node.locate(cgroup) is None


def test_a_job_without_a_step_is_kept_between_steps_and_not_after_its_end(fake):
    slurm = FakeSlurm(fake)
    slurm.add(7, SLUID=SLUID)
    assert slurm.after(135) == FIRST
    for is_last in (False, True):
        slurm.step(f"{V2}/{SLUID}", "step_0")
        assert slurm.after(15) == FIRST
        assert len(slurm.node.allocations(0)) == 1
        slurm.jobs[7]["State"] = "COMPLETED" if is_last else "RUNNING"
        fake.remove(f"sys/fs/cgroup{V2}/{SLUID}")
        assert slurm.after(1) == {}
        assert slurm.after(3) == ({} if is_last else FIRST)


def test_a_job_without_a_step_loses_its_gpu_to_the_next_at_once(fake):
    slurm = FakeSlurm(fake, recheck_s=3600)
    slurm.add(7)
    slurm.after(15)
    fake.uptime_s += 3600
    assert slurm.after(5) == FIRST
    slurm.jobs[7]["State"] = "TIMEOUT"
    slurm.add(8)
    slurm.step(f"{V2}/job_8")
    assert slurm.after(16) == {"job8": {Minor(0)}}


def test_a_requeued_job_is_another_run(fake):
    slurm, runs = FakeSlurm(fake), []
    for submitted in ("1700000000", "1700000500"):
        slurm.add(7, SubmitTime=submitted)
        slurm.step(f"{V2}/job_7")
        slurm.after(15)
        runs.append(slurm.node.allocations(0)["7"].job.run_id)
        fake.remove(f"sys/fs/cgroup{V2}/job_7")
        slurm.after(1)
    assert runs == ["slurm-7-1700000000", "slurm-7-1700000500"]


@pytest.mark.parametrize("change", [None, "reboot", "requeue", "damage"])
def test_a_restarted_agent_knows_the_same_runs_without_asking(fake, tmp_path, change):
    slurm = FakeSlurm(fake, tmp_path)
    slurm.add(7)
    slurm.step(f"{V2}/job_7")
    assert slurm.after(15) == FIRST
    if change == "reboot":
        fake.write("proc/sys/kernel/random/boot_id", "boot-2\n")
    elif change == "requeue":
        (fake.root / f"sys/fs/cgroup{V2}/job_7").rename(tmp_path / "gone")
        slurm.step(f"{V2}/job_7")
    elif change == "damage":
        (tmp_path / "slurm-jobs.json").write_bytes(b'["boot-1", {"7": "\xff')
    restarted = FakeSlurm(fake, tmp_path)
    restarted.broken = {"squeue", "scontrol", "sinfo"}
    assert restarted.after(1) == ({} if change else FIRST)


def test_a_cgroup_of_which_slurm_knows_nothing_is_left_to_the_command(fake):
    slurm = FakeSlurm(fake)
    slurm.step(f"{V2}/job_7")
    assert slurm.node.locate(f"{V2}/job_7")
    assert slurm.after(600) == {}
    assert (slurm.node.locate(f"{V2}/job_7"), len(slurm.times("squeue"))) == (None, 1)


def test_in_an_outage_owners_stay_endings_count_and_questions_thin_out(fake):
    slurm = FakeSlurm(fake)
    for job_id in (7, 8):
        slurm.add(job_id, f"gpu:a:1(IDX:{job_id - 7})")
        slurm.step(f"{V2}/job_{job_id}")
    slurm.after(15)
    slurm.broken, slurm.calls = {"squeue", "scontrol", "sinfo"}, []
    fake.remove(f"sys/fs/cgroup{V2}/job_8")
    slurm.add(9, "gpu:a:1(IDX:1)")
    slurm.step(f"{V2}/job_9")
    assert (slurm.after(1200), "Unable to contact" in slurm.trouble) == (FIRST, True)
    assert len(slurm.calls) < 25
    slurm.broken = set()
    assert (slurm.after(250), slurm.trouble) == (FIRST | {"job9": {Minor(1)}}, None)


@pytest.mark.parametrize(("per_node", "costly"), [("gres/gpu:4", False), ("gres/gpu:2", True)])
def test_the_nodes_of_a_huge_job_take_turns(fake, per_node, costly):
    nodes = [FakeSlurm(fake) for _ in range(40)]
    for slurm in nodes:
        slurm.after(11)
        slurm.add(7, "gpu:a:2(IDX:0-1)", NodeList="n[1-4000]", **{"tres-per-node": per_node})
    nodes[0].step(f"{V2}/job_7")
    asked, detailed = Counter(), Counter()
    for slurm in nodes:
        began_s = fake.uptime_s
        for _ in range(12):
            slurm.after(1)
        for _ in range(10):
            fake.uptime_s += 39
            devices = slurm.after(2)
        assert len(devices["job7"]) == (2 if costly else 4)
        asked.update(at_s - began_s for at_s in slurm.times("--jobs"))
        detailed.update((at_s - began_s) // 40 for at_s in slurm.times("scontrol"))
    assert (asked.total(), detailed.total()) == (40, 40 * costly)
    assert max((asked | detailed).values()) <= 10


def test_a_huge_job_without_steps_makes_its_nodes_list_the_queue_once_and_at_different_times(fake):
    delays = []
    for _ in range(20):
        slurm = FakeSlurm(fake, recheck_s=1, spread_s=0)
        slurm.add(7, "gpu:a:4(IDX:0-3)", NodeList="n[1-4000]", **{"tres-per-node": "gres/gpu:4"})
        assert len(slurm.after(30)["job7"]) == 4
        (listed_s,) = slurm.times("--nodelist")
        delays.append(sum(at_s <= listed_s for at_s in slurm.times("sinfo")))
    assert min(delays) >= 2  # a prolog has no cgroup either
    assert len(set(delays)) >= 4


def test_hidden_jobs_or_nodes_cost_one_listing_and_delay_nothing(fake):
    slurm = FakeSlurm(fake)
    slurm.add(5, "gpu:a:1(IDX:3)", NodeList="")
    slurm.after(600)
    assert len(slurm.times("--nodelist")) == 1
    slurm.broken = {"sinfo"}
    slurm.after(600)
    slurm.add(7)
    slurm.step(f"{V2}/job_7")
    assert slurm.after(15) == FIRST


def test_mig_slices_and_shares_resolve_to_their_devices(fake):
    slurm = FakeSlurm(fake)
    line = (
        "slurmd: Gres Name=gpu Type={} Count={} Index=1 ID=7696487 File={} Cores=0-3 CoreCnt=8 Links=-1,0\n"
    )
    caps = "/dev/nvidia1,/dev/nvidia-caps/nvidia-cap{},/dev/nvidia-caps/nvidia-cap{}"
    slurm.gres = "slurmd: Gres Name=shard Type=a100 Count=4 Index=3 ID=1 File=/dev/nvidia3\n"
    slurm.gres += line.format("a100", 2, "/dev/nvidia[3-4]")
    slurm.gres += line.format("1g.10gb", 1, caps.format(201, 202)) + line.format(
        "1g.10gb", 1, caps.format(210, 211)
    )
    minors = "config 1\ngpu1/gi7/access 201\ngpu1/gi7/ci0/access 202\ngpu1/gi8/access 210\n"
    fake.write("proc/driver/nvidia-caps/mig-minors", minors)
    held = {1: "gpu:1g.10gb:1(IDX:3)", 2: "shard:a100:3(0/4,3/4)", 3: "mps:50(IDX:0)"}
    for job_id, gres in held.items():
        slurm.add(job_id, gres)
        slurm.step(f"{V2}/job_{job_id}")
    assert slurm.after(15) == {"job1": {Minor(1, 8)}, "job2": {Minor(4)}, "job3": {Minor(3)}}


@pytest.mark.parametrize(("minors", "devices"), [((0, 1, 2, 3), {Minor(0)}), ((2, 3, 0, 1), set())])
def test_without_slurmds_list_no_order_is_guessed(fake, minors, devices):
    slurm = FakeSlurm(fake)
    slurm.broken = {"slurmd"}
    for bus, minor in enumerate(minors):
        fake.write(f"proc/driver/nvidia/gpus/0000:0{bus}:00.0/information", f"Device Minor: \t {minor}\n")
    slurm.add(7)
    slurm.step(f"{V2}/job_7")
    assert (slurm.after(15), slurm.trouble is None) == ({"job7": devices}, bool(devices))


def test_a_client_that_is_merely_installed_is_no_cluster(fake, tmp_path, monkeypatch):
    fake.write("bin/squeue")
    (fake.root / "bin/squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(fake.root / "bin"))
    monkeypatch.delenv("SLURM_CONF", raising=False)
    monkeypatch.setattr("gpulens_producers.slurm.client.exists", lambda path: path in present)
    present = set()
    assert open_local(Settings(), fake.system, "n1") is None
    present.add(f"{fake.root}/etc/slurm.conf")
    assert open_local(Settings(), fake.system, "n1").name == "slurm"


@pytest.mark.parametrize(
    ("command", "uid", "name"),
    [
        ("slurmd -D -N cloud-3", 0, "cloud-3"),
        ("slurmd -DNcloud-3", 0, "cloud-3"),
        ("slurmd -N mine", 1000, "ip-1"),
    ],
)
def test_a_node_that_slurm_conf_does_not_list_is_named_as_its_slurmd_was_told(
    fake, monkeypatch, command, uid, name
):
    monkeypatch.setattr(socket, "gethostname", lambda: "ip-1.example.org")
    fake.process(50, command, name="slurmd", uid=uid)
    assert naming.slurm_node_name(SlurmSettings(conf=str(fake.root / "absent")), fake.system, None) == name
