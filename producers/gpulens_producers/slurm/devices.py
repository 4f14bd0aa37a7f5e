"""Which devices a job holds.

Slurm numbers a node's GPUs by their place in its own list. That is neither NVML's index nor, on every node,
the N of /dev/nvidiaN, so the list itself is read.
"""

import math
import re

from gpulens_producers.attribution.allocations import Minor
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.system import System, entries, read_optional
from gpulens_producers.slurm.client import SlurmClient
from gpulens_producers.slurm.notation import gpus_of_gres, parse_hostlist
from gpulens_producers.slurm.sinfo import describe_node, gpu_indexes
from gpulens_producers.slurm.squeue import NO_SUCH_JOB, Listed

# Gres Name=gpu Type=1g.10gb Count=1 Index=67 ID=7696487 File=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap66,…
_GPU_LINE = re.compile(r"Gres Name=gpu .*?Count=([0-9]+) .*?File=(\S+)")
_GPU_FILE = re.compile(r"/nvidia([0-9]+)$")
_CAP_FILE = re.compile(r"/nvidia-cap([0-9]+)$")
_INSTANCE_CAP = re.compile(r"^gpu[0-9]+/gi([0-9]+)/access ([0-9]+)$", re.MULTILINE)
#      Nodes=gpu[01-02] CPU_IDs=0-7 Mem=4096 GRES=gpu:a100:2(IDX:0-1)
_SHARES = re.compile(r"(?:^ +Nodes=\S+ CPU_IDs=.*\n)+", re.MULTILINE)
_SHARE = re.compile(r"Nodes=(\S+) .*GRES=(.*)")
_REREAD_S = 600.0  # MIG can be laid out anew between jobs


class NodeGpus:
    """Its methods block, and raise Unavailable."""

    def __init__(self, client: SlurmClient, system: System, node: str) -> None:
        self.trouble: Unavailable | None = None  # why there are no `devices`
        self._client = client
        self._system = system
        self._node = node
        self._devices: list[Minor | None] = []
        self._read_s = -math.inf

    def devices(self) -> list[Minor | None]:
        """In Slurm's order. None is a device that is no NVIDIA GPU."""
        if self._system.clock() - self._read_s >= _REREAD_S:
            self._devices, self._read_s = self._read(), self._system.clock()
        return self._devices

    def evident(self, listed: Listed) -> frozenset[Minor] | None:
        """A job's devices where they follow from its request: none, or all. This alone never blocks."""
        if not listed.may_hold_gpus:
            return frozenset()
        devices = self._devices
        return frozenset(filter(None, devices)) if 0 < len(devices) <= listed.gpus_per_node else None

    def held_by(self, listed: Listed) -> frozenset[Minor] | None:
        """This is the costly question: to answer it, scontrol fetches the table of all nodes."""
        if (evident := self.evident(listed) if self.devices() else frozenset()) is not None:
            return evident
        # An array's last task has the array's id, which would bring every task.
        name = listed.job.job_id if "_" in (listed.job.job_id or "") else listed.raw_id
        try:
            text = self._client.run("scontrol", "--all", "--local", "--details", "show", "job", str(name))
        except Unavailable as error:
            if NO_SUCH_JOB not in error.reason:
                raise
            return None
        indexes = parse_held(text, listed, self._node)
        return None if indexes is None else self._at(indexes)

    def in_use(self) -> frozenset[Minor]:
        return self._at(gpu_indexes(describe_node(self._client, self._node)["GresUsed"]))

    def _at(self, indexes: frozenset[int]) -> frozenset[Minor]:
        return frozenset(device for index, device in enumerate(self.devices()) if device and index in indexes)

    def _read(self) -> list[Minor | None]:
        driver, self.trouble = f"{self._system.proc}/driver", None
        try:
            listing = self._client.run("slurmd", "-G", "-N", self._node)
        except Unavailable as error:
            count, _ = gpus_of_gres(describe_node(self._client, self._node)["Gres"])
            if count == 0 or _is_plain(driver, count):
                return [Minor(number) for number in range(count)]
            self.trouble = Unavailable(
                f"Slurm's order of GPUs is unknown, so unused ones have no owner ({error.reason})",
                "Make `slurmd -G` work for the agent's user.",
            )
            return []
        return parse_devices(listing, read_optional(f"{driver}/nvidia-caps/mig-minors"))


def _is_plain(driver: str, count: int) -> bool:
    """Whether all ways of numbering agree: Slurm has every GPU, none is split, and minors follow the bus."""
    gpus, capabilities = f"{driver}/nvidia/gpus", f"{driver}/nvidia/capabilities"
    told = "".join(read_optional(f"{gpus}/{address}/information") for address in sorted(entries(gpus)))
    parts = (part for gpu in entries(capabilities) for part in entries(f"{capabilities}/{gpu}/mig"))
    in_order = re.findall(r"Device Minor:\s+([0-9]+)", told) == [str(number) for number in range(count)]
    return in_order and not any(part.startswith("gi") for part in parts)


def parse_devices(listing: str, mig_minors: str) -> list[Minor | None]:
    """From `slurmd -G`. A MIG slice has several files: its GPU's, and those that grant its instances."""
    instances = {cap: int(instance) for instance, cap in _INSTANCE_CAP.findall(mig_minors)}
    devices: list[Minor | None] = []
    for count, text in _GPU_LINE.findall(listing):
        files = parse_hostlist(text)
        groups = [files] if count == "1" else [(file,) for file in files]
        devices += [_device(group, instances) for group in groups]
    return devices


def _device(files: tuple[str, ...], instances: dict[str, int]) -> Minor | None:
    minors = [int(found[1]) for file in files if (found := _GPU_FILE.search(file))]
    caps = [found[1] for file in files if (found := _CAP_FILE.search(file))]
    instance = next((instances[cap] for cap in caps if cap in instances), None)
    return Minor(minors[0], instance) if minors and (instance is not None or not caps) else None


def parse_held(text: str, listed: Listed, node: str) -> frozenset[int] | None:
    """From `scontrol --details show job`. None if the job has been renamed since.

    A name or a comment can imitate any line. The name is known and skipped; the rest follow the shares.
    """
    head = rf"^JobId={listed.raw_id} (?:\w+=\S+ )*?JobName={re.escape(listed.whole_name)}(?: \w+=\S+)*\n"
    if not (found := re.search(head, text, re.MULTILINE)):
        return None
    block = _SHARES.search(text, found.end())
    shares = _SHARE.findall(block[0]) if block else []
    return next((gpu_indexes(gres) for nodes, gres in shares if node in parse_hostlist(nodes)), frozenset())
