"""Sockets and PCIe slots for a FakeSystem."""

from support.fake_nvml import pci_bus_id


def add_socket(machine, cpus_by_node):
    """`cpus_by_node` gives each NUMA node of the socket its CPUs, as ranges or lists."""
    cpus = [cpu for own in cpus_by_node.values() for cpu in own]
    for node, own in cpus_by_node.items():
        machine.write(f"sys/devices/system/node/node{node}/cpulist", listed(own))
    for cpu in cpus:
        machine.write(f"sys/devices/system/cpu/cpu{cpu}/topology/core_siblings_list", listed(cpus))


def listed(cpus):
    return (f"{cpus[0]}-{cpus[-1]}" if isinstance(cpus, range) else ",".join(map(str, cpus))) + "\n"


def plug(machine, gpu, numa_node, cpus, above="pci0000:17/0000:17:01.0"):
    address = f"{pci_bus_id(gpu)}.0"
    machine.write(f"sys/devices/{above}/{address}/numa_node", f"{numa_node}\n")
    machine.write(f"sys/devices/{above}/{address}/local_cpulist", listed(cpus))
    link = machine.root / "sys/bus/pci/devices" / address
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(f"../../../devices/{above}/{address}")
