"""A made-up /proc, /sys and /dev/kmsg, with a clock that a test moves."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from gpulens_core.settings.agent import AgentSettings
from gpulens_producers.collectors.base import Collector, Reading
from gpulens_producers.collectors.system import System

NOW_US = 1_800_000_000_000_000
UNKNOWN_UID = 54_321
SESSION = "0::/user.slice/user-1000.slice/session-3.scope\n"


class FakeSystem:
    def __init__(self, folder: Path) -> None:
        self.root = folder / "system"
        self.uptime_s = 1000.0
        roots = [str(self.root / name) for name in ("proc", "sys", "kmsg")]
        self.system = System(*roots, clock=lambda: self.uptime_s)
        self.settings = AgentSettings(node="n1", proc_root=roots[0], sys_root=roots[1], kmsg_path=roots[2])
        self._records = 0
        self.write("proc/sys/kernel/random/boot_id", "boot-1\n")
        self.write("proc/self/cgroup", "0::/system.slice/gpulens.service\n")
        self.process(2, [], parent=0, name="kthreadd")

    def write(self, path: str, text: object = "") -> None:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = self.root / "draft"
        draft.write_text(str(text))
        draft.replace(file)

    def write_all(self, folder: str, files: dict[str, object]) -> None:
        for name, text in files.items():
            self.write(f"{folder}/{name}", f"{text}\n")

    def remove(self, path: str) -> None:
        shutil.rmtree(self.root / path)

    def after(self, seconds: float, collector: Collector) -> Reading:
        self.uptime_s += seconds
        return collector.collect(NOW_US)

    def log(self, text: str, uptime_s: float | None = None, priority: int = 3) -> None:
        uptime_us = round((self.uptime_s if uptime_s is None else uptime_s) * 1e6)
        with (self.root / "kmsg").open("a") as kmsg:
            kmsg.write(f"{priority},{self._records},{uptime_us},-;{text}\n SUBSYSTEM=pci\n")
        self._records += 1

    def process(
        self,
        pid: int,
        argv: Sequence[str] | str,
        *,
        parent: int = 1,
        uid: int = UNKNOWN_UID,
        cgroup: str = SESSION,
        name: str = "a) (name",
        state: str = "S",
        start: int = 500,
        cpu_ticks: int = 0,
        children_ticks: int = 0,
        wait_ns: int = 0,
        read_bytes: int = 0,
    ) -> None:
        """Add or update a process with 100 MiB of its own, 40 of libraries and 10 shared, on CPUs 0 to 7."""
        words = argv.split() if isinstance(argv, str) else argv
        times = f"{cpu_ticks} 0 {children_ticks} 0"
        files = {
            "stat": f"{pid} ({name}) {state} {parent} 0 0 0 -1 0 9 9 3 0 {times} 20 0 1 0 {start} 1 1 1",
            "status": f"Uid:\t{uid}\t{uid}\t{uid}\t{uid}\nRssAnon:\t  102400 kB\nRssFile:\t   40960 kB\n"
            "RssShmem:\t   10240 kB\nCpus_allowed:\t00000000,000000ff\nCpus_allowed_list:\t0-7",
            "schedstat": f"1 {wait_ns} 1",
            "io": f"rchar: 9\nread_bytes: {read_bytes}\nwrite_bytes: 0\ncancelled_write_bytes: 7",
            "cgroup": cgroup.strip(),
        }
        self.write_all(f"proc/{pid}", files)
        self.write(f"proc/{pid}/cmdline", "".join(f"{word}\0" for word in words))
