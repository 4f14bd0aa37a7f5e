"""Slurm's commands and cgroups, made up, for the versions and sizes that the real one here cannot show."""

import re
from pathlib import Path

from gpulens_core.settings.slurm import SlurmSettings
from gpulens_producers.attribution.allocations import Stale
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.slurm.client import SlurmClient
from gpulens_producers.slurm.local import SlurmNode
from support.fake_system import FakeSystem

V2 = "/system.slice/slurmstepd.scope"
JOB = {"UserName": "ada", "State": "RUNNING", "SubmitTime": "1700000000", "StartTime": "1700000060"}
JOB |= {"NodeList": "n1", "tres-per-node": "gres/gpu:1", "OverSubscribe": "OK"}


class FakeSlurm(SlurmClient):
    """Node n1, with four GPUs. `node` is its LocalScheduler, which here asks without a thread."""

    def __init__(self, fake: FakeSystem, state: Path | None = None, **settings: float) -> None:
        super().__init__(SlurmSettings())
        self.fake = fake
        self.jobs: dict[int, dict[str, str]] = {}
        self.gres = "".join(f"Gres Name=gpu Type=a Count=1 ID=7 File=/dev/nvidia{n} x\n" for n in range(4))
        self.broken: set[str] = set()
        self.calls: list[tuple[float, str]] = []
        self.node = SlurmNode(SlurmSettings(**settings), self, fake.system, "n1", state, lambda work: work())

    def add(self, job_id: int, held: str = "gpu:a:1(IDX:0)", **fields: str) -> None:
        ids = {"JobID": str(job_id), "JobArrayID": str(job_id), "Name": f"job{job_id}", "held": held}
        self.jobs[job_id] = JOB | ids | fields

    def step(self, cgroup: str, step: str = "step_batch", pids: str = "10", hierarchy: str = "") -> None:
        if not hierarchy:
            self.fake.write("sys/fs/cgroup/cgroup.controllers")
        self.fake.write(f"sys/fs/cgroup/{hierarchy}{cgroup}/{step}/cgroup.procs", pids)

    def after(self, seconds: int) -> dict[str, set]:
        """Each job's devices, after a call every second."""
        self.trouble = None
        for _ in range(seconds):
            self.fake.uptime_s += 1
            try:
                allocations, self.trouble = self.node.allocations(0), None
            except Stale as error:
                allocations, self.trouble = error.allocations, error.reason
        return {each.job.job: set(each.devices) for each in allocations.values()}

    def times(self, word: str) -> list[float]:
        return [at_s for at_s, call in self.calls if word in call]

    def run(self, command: str, *arguments: str) -> str:
        line = " ".join([command, *arguments])
        self.calls.append((self.fake.uptime_s, line))
        if any(word in line for word in self.broken):
            raise Unavailable(f"{command} failed: Unable to contact slurm controller")
        if command == "slurmd":
            return self.gres
        if command == "scontrol":
            job = self.jobs[int(arguments[-1])]
            share = f"     Nodes={job['NodeList']} CPU_IDs=0 Mem=1 GRES={job['held']}"
            return f"JobId={job['JobID']} JobName={job['Name']}\n   UserId=ada(1)\n{share}\n"
        rows = list(self.jobs.values())
        if command == "sinfo":
            used = ",".join(job["held"] for job in rows if job["State"] == "RUNNING")
            rows = [{"NodeList": "n1", "Gres": "gpu:a:4(S:0-1)", "GresUsed": used}]
        elif wanted := re.search(r"--jobs=(\S+)", line):
            rows = [job for job in rows if wanted[1] in (job["JobID"], job.get("known as"))]
            if not rows:
                raise Unavailable("squeue failed: slurm_load_jobs error: Invalid job id specified")
        columns = [column.split(":") for column in re.search(r"--Format=(\S+)", line)[1].split(",")]
        return "".join("".join(row.get(name, "N/A") + end for name, end in columns) + "\n" for row in rows)
