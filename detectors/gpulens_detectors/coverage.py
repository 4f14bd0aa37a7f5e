"""Which checks a set of columns does not allow, so that silence is never mistaken for health."""

from typing import NamedTuple

from gpulens_core.metrics.gpu import GPU_METRICS

_ACTIVITY = {"utilization_pct", "engine_active_pct", "sm_active_pct"}
_TRAFFIC = {"memory_busy_pct", "dram_active_pct"}


class UnmadeCheck(NamedTuple):
    kind: str
    reason: str
    metrics: tuple[str, ...]  # the GPU metrics that would allow it; none if it takes another source


def unmade_checks(columns: set[str]) -> list[UnmadeCheck]:
    """`columns` are the GPU metrics that have values, and the names of the other tables that have rows."""
    has = set(columns)
    if has & _ACTIVITY:
        has.add("utilization_pct")
    if "memory_free_bytes" in has:
        has.add("memory_total_bytes")
    meanings = {metric.name: metric.name.rsplit("_", 1)[0].replace("_", " ") for metric in GPU_METRICS}

    def lacking(kind: str, *needed: str, unless_flags: bool = False) -> list[UnmadeCheck]:
        missing = tuple(name for name in needed if name not in has)
        if not missing or (unless_flags and "clock_reasons" in has):
            return []
        reason = "no " + " or ".join(meanings[name].replace("sm ", "SM ") for name in missing)
        if unless_flags:
            return [
                UnmadeCheck(
                    kind, f"no throttle flags, and {reason} to infer it from", (*missing, "clock_reasons")
                )
            ]
        return [UnmadeCheck(kind, reason, missing)]

    load = "power_w" if "utilization_pct" not in has and "power_w" in has else "utilization_pct"
    checks = [
        *lacking("thermal_throttling", "temperature_c", "sm_clock_mhz", load, unless_flags=True),
        *lacking("clock_slowdown", "sm_clock_mhz", "utilization_pct", unless_flags=True),
        *lacking("gpu_memory_pressure", "memory_used_bytes", "memory_total_bytes"),
        *lacking("gpu_starvation", "utilization_pct"),
        *lacking("straggler", "utilization_pct"),
        *lacking("hang", "utilization_pct", *(() if has & _TRAFFIC else ("power_w",))),
        *lacking("idle_allocation", "utilization_pct", "memory_used_bytes"),
    ]
    if "host_samples" not in has:
        kinds = ["io_contention", "cpu_contention", "network_contention"]
        kinds += [] if "events" in has else ["host_memory_pressure"]
        checks += [UnmadeCheck(kind, "no host metrics, which the agent collects", ()) for kind in kinds]
    if "tenant_count" not in has:
        reason = "no list of processes, which the agent collects"
        checks += [UnmadeCheck(kind, reason, ()) for kind in ("gpu_contention", "misplacement")]
    if "events" not in has:
        counters = tuple(name for name in ("ecc_uncorrected_count", "remap_failed") if name not in has)
        reason = "no Xids, which are in the output of dmesg -T"
        checks.append(
            UnmadeCheck("hardware_fault", reason + (", and no ECC counters" if counters else ""), counters)
        )
        checks.append(UnmadeCheck("application_fault", reason, ()))
    return checks
