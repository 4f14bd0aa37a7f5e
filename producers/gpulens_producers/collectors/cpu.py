"""CPU time and the run queue, from /proc/stat."""

from gpulens_producers.collectors.base import Reading
from gpulens_producers.collectors.counters import Counters, percent
from gpulens_producers.collectors.system import System, known, named_number, read_required


class CpuCollector:
    name = "cpu"

    def __init__(self, system: System) -> None:
        self._path = f"{system.proc}/stat"
        self._counters = Counters(system.clock)

    def collect(self, now_us: int) -> Reading:
        text = read_required(self._path)
        rise = self._counters.advance({"all": parse_cpu_times(text)})
        whole = rise.total("busy", "idle", "steal")
        return Reading(
            known(
                cpu_count=text.count("\ncpu") or None,
                cpu_busy_pct=percent(rise.total("busy"), whole),
                cpu_iowait_pct=percent(rise.total("iowait"), whole),
                cpu_steal_pct=percent(rise.total("steal"), whole),
                running_task_count=named_number(text, "procs_running"),
                blocked_task_count=named_number(text, "procs_blocked"),
            )
        )


def parse_cpu_times(text: str) -> dict[str, int]:
    user, nice, system, idle, iowait, irq, softirq, steal = map(int, text.split(maxsplit=9)[1:9])
    # Guests' time is already in `user`. Time moves between idle and iowait: only their sum never falls.
    return {
        "busy": user + nice + system + irq + softirq,
        "idle": idle + iowait,
        "iowait": iowait,
        "steal": steal,
    }
