"""The layout that the agent records, and the placement that it measures."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.records import Sample, Subject
from gpulens_core.topology import GpuPlace
from gpulens_producers.collectors.base import GpuProcess, GpuReading
from gpulens_producers.collectors.nvml.collector import LinkedGpu
from gpulens_producers.collectors.topology import TopologyCollector
from support.fake_nvml import GIB, gpu_uuid, pci_bus_id
from support.fake_system import FakeSystem
from support.fake_topology import add_socket, plug

# Two sockets of two NUMA nodes each.
CPUS = {node: range(4 * node, 4 * node + 4) for node in range(4)}


def card(gpu, nvlinks=(), **values):
    subject = Subject(gpu, gpu_uuid(gpu), "H100", pci_bus_id(gpu))
    ends = nvlinks and [pci_bus_id(end) if isinstance(end, int) else end for end in nvlinks]
    return LinkedGpu(subject, values, [], nvlinks=None if ends is None else frozenset(ends))


class Rig:
    """Four GPUs, one to each NUMA node."""

    def __init__(self, folder):
        self.machine = FakeSystem(folder)
        add_socket(self.machine, {node: CPUS[node] for node in (0, 1)})
        add_socket(self.machine, {node: CPUS[node] for node in (2, 3)})
        self.machine.write("sys/devices/system/node/node4/cpulist", "\n")  # a device's memory
        self.machine.write("sys/devices/system/node/has_memory", "0-4\n")
        for gpu in range(4):
            plug(self.machine, gpu, gpu, CPUS[gpu])
        self.gpus = [card(gpu) for gpu in range(4)]
        self.owners, self.jobs = {}, {}
        self.collector = TopologyCollector(self.machine.system)

    def start(self, gpu, cpus="0-15", mems="0-4", run="a", pid=None, memory=GIB):
        pid = pid or 100 + len(self.jobs)
        self.machine.write(f"proc/{pid}/status", f"Cpus_allowed_list:\t{cpus}\nMems_allowed_list:\t{mems}\n")
        self.jobs[pid] = SimpleNamespace(owner=Subject(run_id=run))
        self.gpus[gpu].processes.append(GpuProcess(pid, memory, True))
        self.owners.setdefault(gpu, run)

    def sample(self):
        samples = [
            Sample(0, replace(gpu.subject, run_id=self.owners.get(place)), {})
            for place, gpu in enumerate(self.gpus)
        ]
        return [sample.values for sample in self.collector.with_placement(samples, self.gpus, self.jobs)]

    def told(self, after_s=1):
        self.sample()
        return self.machine.after(after_s, self.collector).topology

    def measured(self, after_s=1):
        self.told(after_s)
        return self.sample()


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def peers(places):
    return [[int(uuid[-1]) for uuid in place.nvlink_peers] for place in places]


def test_the_layout_is_told_at_the_start_on_change_and_daily(rig):
    rig.gpus[:2] = card(0, [1]), card(1, [0])
    plug(rig.machine, 1, 1, CPUS[1], above="pci0000:15/0000:15:01.0/0000:16:00.0/0000:17:02.0")
    first = rig.told()
    assert first[1] == GpuPlace(
        gpu=1,
        gpu_uuid=gpu_uuid(1),
        pci_bus_id="0000:1b:00",
        numa_node=1,
        local_cpus="4-7",
        pcie_path=("pci0000:15", "0000:15:01.0", "0000:16:00.0", "0000:17:02.0"),
        nvlink_peers=(gpu_uuid(0),),
    )
    assert [rig.told(after_s) for after_s in (1, 600, 85_000, 1000)] == [[], [], [], first]
    rig.gpus[:2] = card(0), card(1)
    assert peers(rig.told()) == [[], [], [], []]


def test_a_missed_sample_or_a_failed_call_is_no_change_but_a_gpu_that_stays_away_is(rig):
    rig.gpus = [card(gpu, ["switch"]) for gpu in range(4)]
    assert peers(rig.told()) == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]
    rig.gpus[2:] = [card(2, None)]
    assert rig.told(60) == []
    assert peers(rig.told(300)) == [[1, 2], [0, 2], [0, 1]]


def test_a_virtual_machine_has_a_path_and_no_numa_node(rig):
    plug(rig.machine, 0, -1, range(16), above="LNXSYSTM:00/VMBUS:01/47505500-0001-0000/pci0001:00")
    (rig.machine.root / f"sys/bus/pci/devices/{pci_bus_id(1)}.0").unlink()
    rig.start(0, "8-11")
    rig.start(1, "8-11", run="b")
    flat, unlisted, *_ = rig.told()
    assert (flat.numa_node, flat.local_cpus, flat.pcie_path) == (None, None, ("pci0001:00",))
    assert unlisted == GpuPlace(gpu=1, gpu_uuid=gpu_uuid(1), pci_bus_id=pci_bus_id(1))
    assert rig.sample() == [{}] * 4


def test_cpus_too_many_to_list_cost_no_message(rig):
    plug(rig.machine, 0, 0, list(range(0, 768, 2)))
    message = wire.Message("lab", "n1", "a", 0, 0, topology=rig.told())
    assert wire.decode(wire.encode(message)).topology[0].numa_node == 0


@pytest.mark.parametrize(
    ("cpus", "mems", "expected"),
    [
        ("8-11", "0-4", {"remote_cpu_pct": 100}),
        ("3,8-10", "0-4", {"remote_cpu_pct": 75}),
        ("4-7", "1", {"remote_cpu_pct": 0, "remote_memory_pct": 0}),  # its socket's other NUMA node
        ("0-15", "2-4", {"remote_memory_pct": 100}),
        ("0-15", "0-4", {}),
        ("0-511", "0-3", {}),
        ("", "", {}),
        ("8-x", "2-", {}),
    ],
)
def test_remoteness(rig, cpus, mems, expected):
    rig.start(0, cpus, mems)
    assert rig.measured() == [expected, {}, {}, {}]


def test_a_socket_without_memory_confines_no_one(rig):
    rig.machine.write("sys/devices/system/node/has_memory", "2-3\n")
    rig.start(0, "0-3", "2-3")
    assert rig.measured()[0] == {"remote_cpu_pct": 0}


def test_the_owners_largest_process_speaks(rig):
    rig.start(0, "0-3", memory=20 * GIB)
    rig.start(0, "8-11", memory=GIB // 2)
    rig.start(0, "8-11", memory=30 * GIB, run="another")
    assert rig.measured()[0] == {"remote_cpu_pct": 0}


def test_a_new_binding_is_followed_and_a_new_owner_inherits_nothing(rig):
    rig.start(0, "8-11", pid=7)
    assert rig.measured()[0] == {"remote_cpu_pct": 100}
    rig.start(0, "0-3", pid=7)
    assert rig.measured(10)[0] == {"remote_cpu_pct": 0}
    rig.owners[0] = "b"
    assert rig.sample()[0] == rig.measured()[0] == {}


def test_one_process_cannot_be_near_the_gpus_of_two_sockets(rig):
    for gpu in range(4):
        rig.start(gpu, "0-7", pid=7)
    assert rig.measured() == [{"scatter_level": 0}] * 4


def test_where_all_gpus_hang_off_a_full_socket_the_far_one_is_no_fault(rig):
    for gpu in range(4):
        plug(rig.machine, gpu, 0, CPUS[0])
    rig.start(0, "8-11")
    rig.start(1, "0-3", run="b")
    assert rig.measured()[0] == {"remote_cpu_pct": 100}
    rig.start(2, "4-7", run="c")
    assert rig.measured()[0] == {}


def test_a_slice_sits_where_its_card_does_and_has_no_peers(rig):
    for gpu in (0, 2):
        rig.gpus[gpu] = card(gpu, mig_enabled=1)
        rig.gpus.append(LinkedGpu(Subject(gpu, f"MIG-{gpu}", parent_uuid=gpu_uuid(gpu)), {}, []))
        rig.start(len(rig.gpus) - 1, "8-11")
    assert [place.gpu_uuid for place in rig.told()] == [gpu_uuid(gpu) for gpu in range(4)]
    assert rig.sample()[4:] == [{"remote_cpu_pct": 100}, {"remote_cpu_pct": 0}]


CROSSED = [[2], [3], [0], [1]]


@pytest.mark.parametrize(
    ("nvlinks", "held", "level"),
    [
        ([[]] * 4, (0, 1), 0),
        ([[]] * 4, (1, 2), 1),
        ([[]] * 4, (0, 1, 2), 0),
        ([[]] * 4, (0,), None),
        ([[1], [0], [3], [2]], (1, 2), 2),
        ([[1], [0], [3], [2]], (0, 1, 2, 3), 0),
        (CROSSED, (0, 2), 0),
        (CROSSED, (0, 1), 2),
        ([["switch"]] * 4, (0, 3), 0),
        ([[], *[["switch"]] * 3], (0, 3), None),
        ([None] * 4, (1, 2), None),
        ([["0000:e1:00"]] * 4, (1, 2), None),  # the host's addresses, in a virtual machine
    ],
)
def test_scatter(rig, nvlinks, held, level):
    rig.gpus = [card(gpu, ends) for gpu, ends in enumerate(nvlinks)]
    rig.owners = dict.fromkeys(held, "a")
    found = [values.get("scatter_level") for values in rig.measured()]
    assert found == [level if gpu in held else None for gpu in range(4)]


def test_gpus_of_another_model_are_no_better_set(rig):
    for gpu in (0, 3):
        rig.gpus[gpu] = replace(rig.gpus[gpu], subject=replace(rig.gpus[gpu].subject, gpu_model="T4"))
    rig.owners = {1: "a", 2: "a"}
    assert rig.measured()[1] == {"scatter_level": 0}


def test_a_source_that_knows_no_links_still_gives_sockets(rig):
    rig.gpus = [GpuReading(gpu.subject, {}, []) for gpu in rig.gpus]
    rig.start(1, "8-11")
    rig.start(2, "8-11")
    assert rig.measured()[1:3] == [{"remote_cpu_pct": 100}, {"remote_cpu_pct": 0}]
