"""A real, private Slurm on loopback, with stand-in GPU device nodes. It skips the test where it cannot run.

    with Slurm(folder, gpus=4, absent_nodes=["n2", "n3"]) as slurm:
        job_id = slurm.submit("sleep 600", "--gres=gpu:2", "--job-name=train")
        slurm.wait_for(job_id, "RUNNING")
        slurm.run("scontrol", "show", "node", slurm.node)
        SlurmSettings(conf=str(slurm.conf))     # or `slurm.env`, for a subprocess

`slurm.node` has a slurmd, and a name that no other instance has, since its cgroups are named after it. The
absent nodes have none; Slurm takes them for idle, so they can be drained. With `slurmd=False` all are absent.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import pytest

from support.agents import eventually
from support.broker import free_port

_TOOLS = ("munged", "slurmctld", "slurmd", "sbatch", "scontrol", "squeue", "unshare")
_CGROUPS = Path("/sys/fs/cgroup")
# The daemons listen on the address of the host's name, so they are given a name that can only be loopback.
_AS_LOCALHOST = (
    "unshare",
    "--uts",
    "sh",
    "-c",
    'echo localhost >/proc/sys/kernel/hostname && exec "$@"',
    "sh",
)
# No driver is behind these, but Slurm can fence them off like real ones.
_FIRST_DEVICE = os.makedev(1, 200)

_SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={sockets}/munge
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={sockets}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdLogFile={folder}/slurmstepd.log
MailProg=/bin/true
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu,shard
DefMemPerCPU=512
ReturnToService=2
SlurmdTimeout=0
MessageTimeout=30
KillWait=1
{nodes}
PartitionName=main Nodes={node} Default=YES
PartitionName=all Nodes=ALL
"""
_CGROUP_CONF = "CgroupPlugin=cgroup/v1\nConstrainRAMSpace=yes\nConstrainDevices=yes\n"


class Slurm:
    """Nodes have 16 CPUs, 16 GiB and GPUs of type h100. Slurm's GPU i is the device nvidia<minors[i]>."""

    def __init__(
        self,
        folder: Path,
        gpus: int = 4,
        *,
        absent_nodes: Sequence[str] = (),
        slurmd: bool = True,
        minors: Sequence[int] = (),
        shards_per_gpu: int = 0,
    ) -> None:
        self.folder = folder / "slurm"
        self.node = f"gpu-{uuid.uuid4().hex[:8]}x"
        self.conf = self.folder / "slurm.conf"
        self.env = {"SLURM_CONF": str(self.conf)}
        self._minors = minors or range(gpus)
        self._shards = shards_per_gpu * len(self._minors)
        self._absent_nodes = absent_nodes
        self._has_slurmd = slurmd
        self._daemons: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        _require(self._has_slurmd)
        self._sockets = Path(tempfile.mkdtemp(prefix="slurm-"))  # a socket's path must be short
        try:
            self._configure()
            self._start_munge()
            self.start_controller()
            if self._has_slurmd:
                self._start("slurmd", "-D", "-N", self.node)
                self._until(lambda: "SlurmdStartTime=2" in self.run("scontrol", "show", "node", self.node))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self._daemons)):
            self._stop(name, signal.SIGKILL)
        eventually(self._remove_cgroups)
        shutil.rmtree(self._sockets, ignore_errors=True)

    def run(self, *command: object) -> str:
        """What a Slurm command prints. It must succeed."""
        done = self._attempt(*command)
        assert done.returncode == 0, done.stderr or done.stdout
        return done.stdout

    def submit(self, script: str, *options: str) -> int:
        output = f"--output={self.folder}/job-%j.out"
        return int(
            self.run("sbatch", "--parsable", output, f"--chdir={self.folder}", *options, "--wrap", script)
        )

    def allocate(self, *options: str) -> None:
        """An allocation in which nothing runs."""
        self.run(*_AS_LOCALHOST, "salloc", "--no-shell", *options)

    def requests(self) -> Counter[str]:
        """How many of each kind of question slurmctld has answered, apart from these."""
        counts = re.findall(r"REQUEST_(\w*INFO\w*) .*count:(\d+)", self.run("sdiag"))
        return Counter({kind: int(count) for kind, count in counts if kind != "STATS_INFO"})

    def state(self, job_id: int | str) -> str:
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=%T").strip()

    def wait_for(self, job_id: int | str, state: str) -> None:
        self._until(lambda: self.state(job_id) == state)

    def cancel_all(self) -> None:
        self.run("scancel", "--quiet", "--partition=main")
        self.run("scancel", "--quiet", "--partition=all")
        self._until(lambda: not self.run("squeue", "--noheader"))

    def start_controller(self) -> None:
        self._start("slurmctld", "-D")
        # Clients would wait a second between their own attempts.
        self._until(lambda: "Running as primary" in (self.folder / "slurmctld.log").read_text())
        self._until(lambda: self._attempt("scontrol", "ping").stdout.strip().endswith("UP"))

    def stop_controller(self) -> None:
        """It saves its state, so that `start_controller` goes on where it left off."""
        self._stop("slurmctld", signal.SIGTERM)

    def _attempt(self, *command: object) -> subprocess.CompletedProcess[str]:
        ours = ("SLURM", "SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | self.env
        return subprocess.run(
            list(map(str, command)), env=env, capture_output=True, text=True, errors="replace", timeout=120
        )

    def _configure(self) -> None:
        (self.folder / "state").mkdir(parents=True)
        (self._sockets / "spool").mkdir()
        self._sockets.chmod(0o755)
        gres = f"gpu:h100:{len(self._minors)}" + (f",shard:{self._shards}" if self._shards else "")
        host = socket.gethostname().partition(".")[0]
        places = [f"{self.node} NodeHostname={host}"]
        places += [f"{name} Port={free_port()}" for name in self._absent_nodes]
        shape = f"NodeAddr=127.0.0.1 CPUs=16 RealMemory=16384 Gres={gres} State=IDLE"
        self.conf.write_text(
            _SLURM_CONF.format(
                folder=self.folder,
                sockets=self._sockets,
                controller_port=free_port(),
                node_port=free_port(),
                node=self.node,
                nodes="\n".join(f"NodeName={place} {shape}" for place in places),
            )
        )
        lines = [f"Name=shard Count={self._shards}"] if self._shards else []
        for minor in self._minors:
            os.mknod(self.folder / f"nvidia{minor}", 0o20666, _FIRST_DEVICE + minor)
            lines.append(f"Name=gpu Type=h100 File={self.folder}/nvidia{minor}")
        (self.folder / "gres.conf").write_text("\n".join(lines) + "\n")
        (self.folder / "cgroup.conf").write_text(_CGROUP_CONF)

    def _start_munge(self) -> None:
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self._start("munged", "--foreground", "--force", f"--socket={self._sockets}/munge", *files)
        self._until((self._sockets / "munge").exists)

    def _start(self, name: str, *arguments: str) -> None:
        with (self.folder / f"{name}.log").open("wb") as log:
            self._daemons[name] = subprocess.Popen(
                [*_AS_LOCALHOST, name, *arguments],
                env={"PATH": os.environ["PATH"], **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _stop(self, name: str, how: signal.Signals) -> None:
        daemon = self._daemons.pop(name)
        with suppress(ProcessLookupError):
            # slurmctld has a helper process, which a clean stop ends by itself.
            (os.killpg if how == signal.SIGKILL else os.kill)(daemon.pid, how)
        daemon.wait()

    def _until(self, condition) -> None:
        def holds():
            for name, daemon in self._daemons.items():
                assert daemon.poll() is None, (self.folder / f"{name}.log").read_text()[-2000:]
            return condition()

        eventually(holds)

    def _remove_cgroups(self) -> bool:
        """Kill what runs in this node's cgroups and remove them. True once none is left."""
        tops = list(_CGROUPS.glob(f"*/slurm_{self.node}"))
        for folder, _, _ in (found for top in tops for found in os.walk(top, topdown=False)):
            with suppress(OSError):
                for pid in Path(folder, "cgroup.procs").read_text().split():
                    os.kill(int(pid), signal.SIGKILL)
                Path(folder).rmdir()
        return not tops


def _require(slurmd: bool) -> None:
    if not all(map(shutil.which, _TOOLS)):
        pytest.skip("This test needs Slurm: apt-get install slurmctld slurmd slurm-client munge")
    if os.geteuid() != 0:
        pytest.skip("A private Slurm needs root.")
    if slurmd and not os.access(_CGROUPS / "freezer", os.W_OK):
        pytest.skip("A private slurmd needs cgroup v1, and the right to make cgroups.")
