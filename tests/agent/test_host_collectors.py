import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.counters import Counters
from gpulens_producers.collectors.cpu import CpuCollector
from gpulens_producers.collectors.disk import DiskCollector
from gpulens_producers.collectors.infiniband import InfinibandCollector
from gpulens_producers.collectors.lustre import LustreCollector
from gpulens_producers.collectors.memory import MemoryCollector
from gpulens_producers.collectors.network import NetworkCollector
from gpulens_producers.collectors.nfs import NfsCollector
from gpulens_producers.collectors.pressure import PressureCollector
from gpulens_producers.collectors.system import PAGE_BYTES


def readings(fake, make, write, *steps):
    """The values after each of the steps, which are two seconds apart."""
    collector, values = make(fake.system), []
    for step in steps:
        write(step)
        values.append(fake.after(2, collector).host)
    return values


@pytest.mark.parametrize(
    "make",
    [
        *(CpuCollector, MemoryCollector, PressureCollector, DiskCollector),
        *(NetworkCollector, InfinibandCollector, NfsCollector, LustreCollector),
    ],
)
def test_nothing_to_read_is_unavailable_and_not_zero(fake, make):
    with pytest.raises(Unavailable):
        fake.after(1, make(fake.system))


def test_a_counter_that_falls_gives_no_rate_and_then_counts_on(fake):
    counters, rates = Counters(fake.system.clock), []
    for joules in (22_000_000, 200, 500):
        fake.uptime_s += 1
        rates.append(counters.advance({"card": {"energy": joules}}).per_s("energy"))
    assert rates == [None, None, 300]


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.none() | st.integers(0, 2**64)), max_size=6))
def test_a_rate_is_unknown_or_between_zero_and_the_counters(history):
    counters = Counters(iter(range(1, 10)).__next__)
    for counts in history:
        rate = counters.advance({device: {"n": count} for device, count in counts.items()}).total("n")
        assert rate is None or 0 <= rate <= sum(filter(None, counts.values()))


def test_cpu(fake):
    def write(times):
        fake.write("proc/stat", f"cpu  {times}\ncpu0 0\ncpu1 0\nctxt 5\nprocs_running 7\nprocs_blocked 2\n")

    steps = ("0 0 0 0 0 0 0 0 0 0", "100 10 30 20 20 5 5 10 90 0", "200 10 30 130 10 5 5 10 90 0")
    first, second, iowait_fell = readings(fake, CpuCollector, write, *steps)
    assert first == {"cpu_count": 2, "running_task_count": 7, "blocked_task_count": 2}
    assert second == first | {"cpu_busy_pct": 75, "cpu_iowait_pct": 10, "cpu_steal_pct": 5}
    assert iowait_fell == first | {"cpu_busy_pct": 50, "cpu_steal_pct": 0}


def test_memory(fake):
    sizes = (
        "MemTotal:       1000 kB\nMemFree: 1 kB\nMemAvailable:    600 kB\nSwapTotal: 50 kB\nSwapFree: 20 kB\n"
    )
    fake.write("proc/meminfo", sizes)

    def write(n):
        fake.write("proc/vmstat", f"pswpin {2 * n}\npswpout {4 * n}\npgmajfault {10 * n}\noom_kill {n}\n")

    assert readings(fake, MemoryCollector, write, 2, 3)[1] == {
        "memory_total_bytes": 1000 * 1024,
        "memory_available_bytes": 600 * 1024,
        "swap_used_bytes": 30 * 1024,
        "swap_in_bytes_per_s": PAGE_BYTES,
        "swap_out_bytes_per_s": 2 * PAGE_BYTES,
        "major_faults_per_s": 5,
        "oom_kill_count": 3,
    }


def test_pressure_comes_from_the_totals_and_an_impossible_share_is_unknown(fake):
    def write(stalled_us):
        line = "{} avg10=99.00 avg60=99.00 avg300=99.00 total={}\n"
        fake.write("proc/pressure/cpu", line.format("some", stalled_us))
        fake.write("proc/pressure/io", line.format("some", stalled_us) + line.format("full", stalled_us // 5))

    _, usual, jitter, leap = readings(fake, PressureCollector, write, 0, 500_000, 2_510_000, 10**9)
    assert usual == pytest.approx({"cpu_pressure_pct": 25, "io_pressure_pct": 25, "io_pressure_full_pct": 5})
    assert jitter["cpu_pressure_pct"] == 100
    assert leap == {}


def disk_line(name, ops=0, sectors=0, ms=0, busy_ms=0):
    return f" 8 0 {name} {ops} 0 {sectors} {ms} {ops} 0 {2 * sectors} {ms} 0 {busy_ms} {2 * ms} 0 0 0 0\n"


def test_a_request_counts_once_through_partitions_raid_volumes_and_multipath(fake):
    stacked = {"md0": "sda1", "dm-0": "md0", "bcache0": "sda"}
    for name in ("sda", "nvme0c0n1", "nvme0n1", "loop0", "zram0"):
        fake.write(f"sys/block/{name}/size")
    for name, beneath in stacked.items():
        fake.write(f"sys/block/{name}/slaves/{beneath}")

    def write(n):
        names = ("sda", "sda1", "nvme0c0n1", "nvme0n1", "loop0", "zram0", *stacked)
        fake.write("proc/diskstats", "".join(disk_line(name, 10 * n, 1000 * n, 50 * n) for name in names))

    values = readings(fake, DiskCollector, write, 1, 2)[1]
    assert values["disk_read_bytes_per_s"] == 2 * 1000 * 512 / 2
    assert values["disk_write_bytes_per_s"] == 2 * 2000 * 512 / 2
    assert values["disk_ops_per_s"] == 20


def test_a_quiet_nvme_disk_that_looks_busy_does_not_hide_the_one_with_a_queue(fake):
    fake.write("sys/block/nvme0n1/size")
    fake.write("sys/block/sda/size")

    def write(step):
        quiet, loaded = step
        nvme = disk_line("nvme0n1", 5 * quiet, 8 * quiet, quiet, 1864 * quiet)
        fake.write("proc/diskstats", nvme + disk_line("sda", 50 * loaded, 8, 4000 * loaded, 1000 * loaded))

    _, quiet, loaded = readings(fake, DiskCollector, write, (0, 0), (1, 0), (2, 1))
    figures = ("disk_busy_pct", "disk_latency_s", "disk_queue_length")
    assert [quiet[name] for name in figures] == pytest.approx([93.2, 0.0002, 0.001])
    assert [loaded[name] for name in figures] == pytest.approx([50, 0.08, 4])


def test_wrapped_milliseconds_and_an_idle_disk_give_no_latency(fake):
    fake.write("sys/block/sda/size")
    steps = (disk_line("sda", 1, 8, 2**31 - 1), disk_line("sda", 3, 8, 5), disk_line("sda", 3, 8, 5))
    _, wrapped, idle = readings(fake, DiskCollector, lambda text: fake.write("proc/diskstats", text), *steps)
    assert wrapped == {"disk_read_bytes_per_s": 0, "disk_write_bytes_per_s": 0, "disk_ops_per_s": 2}
    assert idle["disk_queue_length"] == 0
    assert "disk_latency_s" not in idle


def test_network_counts_physical_interfaces_once(fake):
    for path in ("eth0/device", "eth1/device", "eth1/master/bonding", "vf0/device", "vf0/master/device"):
        fake.write(f"sys/class/net/{path}")

    def write(n):
        row = f"{1000 * n} 1 {n} {n} 0 0 0 0 {3000 * n} 1 0 {n} 0 0 0 0\n"
        rows = "".join(f"{name:>6}:{row}" for name in ("lo", "eth0", "eth1", "bond0", "vf0"))
        fake.write("proc/net/dev", f"Inter-|   Receive\n face |bytes\n{rows}")
        fake.write("proc/net/snmp", f"Ip: A\nIp: 1\nTcp: MaxConn RetransSegs InErrs\nTcp: -1 {8 * n} 0\n")

    assert readings(fake, NetworkCollector, write, 1, 2)[1] == {
        "network_rx_bytes_per_s": 1000,
        "network_tx_bytes_per_s": 3000,
        "network_drops_per_s": 3,
        "tcp_retransmits_per_s": 4,
    }


@pytest.mark.parametrize(
    ("stuck", "unknown"),
    [
        ({}, set()),
        ({"port_xmit_wait": 4294967295}, {"ib_wait_ticks_per_s"}),
        ({"port_xmit_discards": 65535}, {"ib_errors_per_s"}),
        ({"link_downed": 255}, {"ib_errors_per_s"}),
        ({"port_rcv_data": 2**64 - 1}, {"ib_rx_bytes_per_s"}),
    ],
)
def test_a_saturated_infiniband_counter_is_unknown(fake, stuck, unknown):
    def write(n):
        counters = {"port_rcv_data": 2**40 + 100 * n, "port_xmit_data": 300 * n, "port_xmit_wait": 7 * n}
        counters |= {"port_xmit_discards": 255, "link_downed": n}
        fake.write_all("sys/class/infiniband/mlx5_0/ports/1/counters", counters | stuck)
        fake.write_all("sys/class/infiniband/mlx5_1/ports/1/counters", counters)
        fake.write_all(
            "sys/class/infiniband/mlx5_2/ports/1/counters", dict.fromkeys(counters, "N/A (no PMA)")
        )

    sound = {
        "ib_rx_bytes_per_s": 400,
        "ib_tx_bytes_per_s": 1200,
        "ib_wait_ticks_per_s": 7,
        "ib_errors_per_s": 1,
    }
    expected = {name: rate for name, rate in sound.items() if name not in unknown}
    assert readings(fake, InfinibandCollector, write, 1, 2)[1] == expected


def nfs_mount(point, n):
    return (
        f"device filer:/data mounted on {point} with fstype nfs4 statvers=1.1\n"
        f"\topts:\trw,vers=4.2\n\tage:\t99\n\tbytes:\t{9000 * n} {9000 * n} 0 0 {1000 * n} {400 * n} 1 1 \n"
        "\tRPC iostats version: 1.1  p/v: 100003/4 (nfs)\n\txprt:\ttcp 1 2 3 4 5 6 7 8 9 10 11 12 13\n"
        "\tper-op statistics\n\t        NULL: 0 0 0 0 0 0 0 0 0\n"
        f"\t        READ: {8 * n} {9 * n} 0 11 12 {20 * n} {300 * n} {360 * n} 0\n"
        f"\t     GETATTR: {2 * n} {2 * n} 0 11 12 0 {30 * n} {40 * n}\n\n"
    )


def test_nfs_counts_a_bind_mount_once_and_a_second_superblock_again(fake):
    devices = {"/data": "0:50", "/home/bound\\040here": "0:50", "/again": "0:51"}
    mounts = "".join(
        f"1 1 {device} / {point} rw - nfs4 filer:/data rw\n" for point, device in devices.items()
    )
    fake.write("proc/self/mountinfo", mounts)

    def write(n):
        others = "device nfsd mounted on /proc/fs/nfsd with fstype nfsd\n"
        fake.write(
            "proc/self/mountstats", others + "".join(nfs_mount(point, n) for point in devices) + others
        )

    assert readings(fake, NfsCollector, write, 1, 2)[1] == pytest.approx(
        {
            "nfs_read_bytes_per_s": 1000,
            "nfs_write_bytes_per_s": 400,
            "nfs_ops_per_s": 10,
            "nfs_latency_s": 0.04,
            "nfs_retransmits_per_s": 1,
        }
    )


@pytest.mark.parametrize("root", ["proc/fs/lustre", "sys/kernel/debug/lustre"])
def test_lustre_takes_the_sum_and_not_the_last_figure(fake, root):
    def write(n):
        head = "snapshot_time             1700000000.123 secs.nsecs\n"
        reads = f"read_bytes                {n} samples [bytes] 1 4096 {8000 * n} 99999999\n"
        fake.write(f"{root}/llite/fs-ffff/stats", head + reads)
        for target, unit in (("osc/fs-OST0000-osc-ffff", "usec"), ("mdc/fs-MDT0000-mdc-ffff", "usecs")):
            waits = f"req_waittime              {10 * n} samples [{unit}] 5 900 {30_000 * n} 77777\n"
            fake.write(f"{root}/{target}/stats", head + waits + reads)

    assert readings(fake, LustreCollector, write, 1, 2)[1] == pytest.approx(
        {
            "lustre_read_bytes_per_s": 4000,
            "lustre_write_bytes_per_s": 0,
            "lustre_ops_per_s": 10,
            "lustre_latency_s": 0.003,
        }
    )


def test_lustre_without_debugfs_names_the_fix(fake):
    fake.write("sys/fs/lustre/llite/fs-ffff/uuid")
    with pytest.raises(Unavailable, match="Lustre is mounted") as raised:
        fake.after(1, LustreCollector(fake.system))
    assert "root" in raised.value.fix
