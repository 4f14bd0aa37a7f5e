"""The survey, the node's allocations and the doctor, against a real slurmctld and slurmd."""

import json
import os
import re
import time
from collections import Counter

import pytest
from msgspec.structs import asdict

from gpulens_core import wire
from gpulens_core.scheduling import NodeCapacity
from gpulens_core.settings import Settings
from gpulens_core.settings.agent import AgentSettings
from gpulens_core.settings.slurm import SlurmSettings
from gpulens_producers.agent.checkup import check_scheduler
from gpulens_producers.attribution.allocations import Stale
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.system import System
from gpulens_producers.slurm.local import open_local
from gpulens_producers.slurm.survey import open_survey
from support.agents import Listener, eventually, running_agent
from support.fake_nvml import FakeNvml, gpu_uuid
from support.results import gpulens

GIB = 2**30
TRY_DEVICES = "LC_ALL=C cat nvidia?; echo done; sleep 600"


def settings_of(slurm, **options):
    return Settings(slurm=SlurmSettings(conf=str(slurm.conf), spread_s=0, **options))


def devices_by_name(scheduler):
    try:
        allocations = scheduler.allocations(0)
    except Stale as error:
        allocations = error.allocations
    return {each.job.job: {device.number for device in each.devices} for each in allocations.values()}


def test_the_survey_has_every_kind_of_job_and_node_in_four_requests(slurm, monkeypatch):
    hostile = "a|b,c\r\n   UserId=eve(1) é\t"
    failed = slurm.submit("exit 3", "-J", "failed")
    slurm.submit("sleep 600", "-J", hostile, "--gres=gpu:h100:2", "--mem=3G", "-c2", "-t", "1-2", "-A", "lab")
    slurm.submit("sleep 600", "-J", "shard", "--gres=shard:1")
    array = slurm.submit("sleep 600", "-J", "array", "--array=1-9%1")
    slurm.submit("true", "-J", "held", "--hold", "--gpus-per-task=1", "-n3")
    slurm.run("scancel", slurm.submit("true", "-J", "dropped", "--hold"))
    parts = int(slurm.run("sbatch", "--parsable", "--hold", "--wrap=true", "-c1", ":", "--gpus=2"))
    slurm.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=fan | 3")
    slurm.wait_for(failed, "FAILED")
    slurm.wait_for(f"{array}_1", "RUNNING")
    monkeypatch.setenv("SQUEUE_USERS", "nobody")  # an administrator's own preferences

    before = slurm.requests()
    survey = open_survey(settings_of(slurm))()
    assert slurm.requests() - before == {"JOB_INFO": 1, "NODE_INFO": 1, "PARTITION_INFO": 2}

    jobs = {job.job: job for job in survey.jobs}
    expected = {"state": "running", "user": "root", "account": "lab", "partition": "main", "end": None}
    expected |= {"nodes": (slurm.node,), "gpus": 2, "gpu_model": "h100", "cpus": 2, "memory_bytes": 3 * GIB}
    assert asdict(jobs[hostile]).items() >= (expected | {"time_limit_s": 26 * 3600}).items()
    assert time.time() - 600 < jobs["failed"].submitted / 1e6 <= jobs["failed"].end / 1e6 <= time.time()
    assert (jobs["failed"].state, jobs["failed"].gpus) == ("failed", 0)
    assert (jobs["held"].state, jobs["held"].reason, jobs["held"].gpus) == ("queued", "JobHeldUser", 3)
    assert (jobs["dropped"].state, jobs["dropped"].start, jobs["held"].start) == ("cancelled", None, None)
    by_id = {job.job_id: (job.state, job.gpus) for job in survey.jobs}
    assert (by_id[f"{array}_1"], by_id[f"{array}_[2-9%1]"]) == (("running", 0), ("queued", 0))
    assert (by_id[f"{parts}+0"], by_id[f"{parts}+1"]) == (("queued", 0), ("queued", 2))
    assert len({job.run_id for job in survey.jobs}) == len(survey.jobs)

    nodes = {node.node: node for node in survey.nodes}
    shape = {"gpu_model": "h100", "gpus": 4, "cpus": 16, "memory_bytes": 16 * GIB}
    used = {"gpus_allocated": 3, "cpus_allocated": 4, "memory_allocated_bytes": 4 * GIB}
    assert nodes[slurm.node] == NodeCapacity(
        node=slurm.node, schedulable=True, partitions=("all", "main"), **shape, **used
    )
    assert [(nodes[name].schedulable, nodes[name].reason) for name in ("n2", "n3")] == [
        (False, "fan | 3"),
        (True, None),
    ]
    roster = wire.Roster("lab", 0, survey.jobs, survey.nodes)
    assert wire.decode(wire.encode(roster)) == roster


def test_jobs_have_the_devices_that_slurm_lets_them_open_for_a_few_requests_at_their_start(slurm):
    scheduler = open_local(settings_of(slurm, recheck_s=10_000), System(), "unused")
    eventually(lambda: devices_by_name(scheduler) == {} and slurm.requests()["NODE_INFO_SINGLE"])

    def start(name, *options):
        job_id = slurm.submit(TRY_DEVICES, "-J", name, *options)
        output = slurm.folder / f"job-{job_id}.out"
        eventually(lambda: output.exists() and "done" in output.read_text())
        return job_id, set(map(int, re.findall(r"nvidia(\d).*No such device", output.read_text())))

    forged = f"x\n   UserId=a(1)\n     Nodes={slurm.node} CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:3)\n"
    jobs = {forged: start(forged, "--gres=gpu:2", f"--comment={forged}", "--array=7")}
    jobs |= {name: start(name, "--gres=shard:1") for name in ("s1", "s2")} | {"cpu": start("cpu")}
    expected = {name: devices for name, (_, devices) in jobs.items()}
    assert expected == {forged: {2, 0}, "s1": {1}, "s2": {1}, "cpu": set()}

    before = slurm.requests()
    eventually(lambda: devices_by_name(scheduler) == expected)
    for _ in range(100):
        assert devices_by_name(scheduler) == expected
    slurm.run("scancel", jobs[forged][0], jobs["s1"][0])
    eventually(lambda: devices_by_name(scheduler) == {"s2": {1}, "cpu": set()})
    assert slurm.requests() - before == Counter(JOB_INFO_SINGLE=7, PARTITION_INFO=4, NODE_INFO=3)


def test_a_requeued_job_is_a_new_run_and_never_changes_the_start_of_the_old(slurm):
    survey = open_survey(settings_of(slurm))
    job_id = slurm.submit("sleep 600", "--time=5")
    slurm.wait_for(job_id, "RUNNING")
    seen = []

    def has_new_run():
        seen.extend(job for job in survey().jobs if job.job_id == str(job_id))
        return seen[-1].run_id != seen[0].run_id

    has_new_run()
    eventually(lambda: time.time() > seen[0].start / 1e6 + 1)  # Slurm counts in whole seconds
    slurm.run("scontrol", "requeue", job_id)
    eventually(has_new_run)
    assert (set(seen[:-1]), seen[-1].state) == ({seen[0]}, "queued")


def test_an_allocation_in_which_nothing_runs_has_its_owner_until_it_ends(slurm):
    scheduler = open_local(settings_of(slurm, recheck_s=0.2), System(), slurm.node)
    slurm.allocate("-J", "shell", "--gres=gpu:1")
    eventually(lambda: devices_by_name(scheduler) == {"shell": {2}})
    slurm.cancel_all()
    eventually(lambda: devices_by_name(scheduler) == {})


def test_the_agent_keeps_its_samples_and_owners_while_slurmctld_is_down(slurm, tmp_path, monkeypatch):
    FakeNvml(tmp_path, gpus=4).apply(monkeypatch)
    slurm.wait_for(slurm.submit("sleep 600", "-J", "kept", "--gres=gpu:1"), "RUNNING")
    agent = AgentSettings(interval_s=0.1, send_interval_s=0.1)
    settings = Settings(agent=agent, slurm=settings_of(slurm, timeout_s=2, recheck_s=0.2).slurm)
    heard = Listener()

    def owners(messages):
        blocks = [block for message in messages for block in message.blocks if block.table == "gpu_samples"]
        return [{gpu.gpu_uuid: gpu.job for gpu in block.subjects if gpu.job} for block in blocks]

    def told(kind, since):
        events = (event for message in heard.messages[since:] for event in message.events)
        return any((event.kind, event.source) == (kind, "scheduler") for event in events)

    with running_agent(settings, heard, spool=False):
        eventually(lambda: any(owners(heard.messages)))
        down = len(heard.messages)
        slurm.stop_controller()
        try:
            with pytest.raises(Unavailable, match="squeue"):
                open_survey(settings)()
            eventually(lambda: told("collector_unavailable", down) and len(owners(heard.messages[down:])) > 5)
        finally:
            slurm.start_controller()
        eventually(lambda: told("collector_recovered", down))
    assert all(each == {gpu_uuid(2): "kept"} for each in owners(heard.messages[down:]))
    assert [job.job for message in heard.messages for job in message.jobs] == ["kept"]
    assert {message.node for message in heard.messages} == {slurm.node}


def test_doctor_names_the_scheduler_and_what_is_missing(slurm, tmp_path):
    env = os.environ | slurm.env | {"GPULENS_AGENT__SCHEDULER": "auto"}
    report = json.loads(gpulens("doctor", "--json", env=env, cwd=tmp_path, check=True).stdout)
    check = next(check for check in report["collectors"] if check["name"] == "scheduler")
    assert (report["node"], check["state"]) == (slurm.node, "ok")
    assert all(word in check["detail"] for word in ("hands out: 4", "PrologFlags", "AccountingStorageTRES"))
    assert f"need it to be {slurm.node}" in check_scheduler(settings_of(slurm), "other").reason
    lost = check_scheduler(Settings(slurm=SlurmSettings(conf=str(tmp_path / "absent"))), "n1")
    assert (lost.state, "cannot read" in lost.reason) == ("failed", True)
