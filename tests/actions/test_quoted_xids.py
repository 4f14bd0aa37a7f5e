"""An Xid can drain a node, so a name that the kernel only quotes must not pass for one."""

from gpulens_producers.collectors.kernel_log import KernelLogCollector
from support.fake_system import FakeSystem

XID = "NVRM: Xid (PCI:0000:1a:00): 79, pid=7, name=python, GPU has fallen off the bus."


def test_only_the_drivers_own_lines_are_xids(tmp_path):
    fake = FakeSystem(tmp_path)
    fake.log(f"python[71]: segfault at 0 ip 0 sp 0 error 4 in {XID}[400000+1000]")
    fake.log("NVRM: GPU 1b:00[71]: segfault at 0 ip 0 sp 0 error 4 in fallen off the bus[400000+1000]")
    fake.log(XID)
    collector = KernelLogCollector(fake.system)
    assert [event.detail for event in fake.after(1, collector).events] == [XID]
    collector.close()
