"""Which call gives which metric, in which unit, and how often it is worth asking."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from gpulens_producers.collectors.nvml_reader.calls import (
    EVERY_SAMPLE,
    ONCE,
    CallFailed,
    Calls,
    Unsupported,
    failure,
)
from gpulens_producers.collectors.nvml_reader.protocol import NVSWITCH

SLOW_S = 10.0
RARE_S = 60.0
MILLI = 1000
KIB = 1024
ALL_LINKS = 0xFFFFFFFF
# From Ada on, thresholds may come as small signed offsets (T.Limit) and not as temperatures.
ABSOLUTE_LIMITS_C = range(50, 151)

_FIELD_MEMBERS = {
    pynvml.NVML_VALUE_TYPE_DOUBLE: "dVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_INT: "uiVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG: "ulVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG: "ullVal",
    pynvml.NVML_VALUE_TYPE_SIGNED_LONG_LONG: "sllVal",
    pynvml.NVML_VALUE_TYPE_SIGNED_INT: "siVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_SHORT: "usVal",
}


class Target:
    """A GPU or MIG slice to put questions to."""

    def __init__(self, call: Calls, handle: object) -> None:
        self.call = call
        self.handle = handle
        self.nvlink_counters: tuple[float, list[float]] | None = None

    def get(self, name: str, *args: object) -> Any:
        return self.call("nvmlDeviceGet" + name, self.handle, *args)

    def fields(self, *ids: int | tuple[int, int]) -> list[float]:
        values = []
        for field in self.get("FieldValues", ids):
            if code := field.nvmlReturn:
                raise failure("nvmlDeviceGetFieldValues", code)
            if not (member := _FIELD_MEMBERS.get(field.valueType)):
                raise Unsupported
            values.append(getattr(field.value, member))
        return values


# Gives values in the order of its query's metrics.
Way = Callable[[Target], tuple[float | None, ...]]


class Query(NamedTuple):
    metrics: tuple[str, ...]
    period_s: float
    ways: tuple[Way, ...]  # newest call first
    repeat: bool = True  # whether the last value stands until the next read


def _plain(metric: str, period_s: float, *calls: str, of: int | None = None, per_unit: int = 1) -> Query:
    args = () if of is None else (of,)

    def way(call: str) -> Way:
        name = f"nvmlDeviceGet{call}"
        return lambda gpu: (gpu.call(name, gpu.handle, *args) / per_unit,)

    return Query((metric,), period_s, tuple(map(way, calls)))


def _utilization(gpu: Target) -> tuple[float, float]:
    rates = gpu.get("UtilizationRates")
    return rates.gpu, rates.memory


def _memory(version: int | None) -> Way:
    def way(gpu: Target) -> tuple[float, float, float]:
        memory = gpu.get("MemoryInfo", version)
        if not memory.total:  # unified memory, as on GB10
            raise Unsupported
        return memory.used, memory.free, memory.total

    return way


def _memory_temperature(gpu: Target) -> tuple[float]:
    (celsius,) = gpu.fields(pynvml.NVML_FI_DEV_MEMORY_TEMP)
    if not celsius:  # how some drivers say that there is no sensor
        raise Unsupported
    return (celsius,)


def _temperature_limit(metric: str, threshold: int) -> Query:
    def way(gpu: Target) -> tuple[float]:
        celsius = gpu.get("TemperatureThreshold", threshold)
        if celsius not in ABSOLUTE_LIMITS_C:
            raise Unsupported
        return (celsius,)

    return Query((metric,), ONCE, (way,))


def _pcie_traffic(gpu: Target) -> tuple[float, ...]:
    directions = (pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES)
    return tuple(gpu.get("PcieThroughput", direction) * KIB for direction in directions)


def _nvlink_traffic(gpu: Target) -> tuple[float | None, ...]:
    kib = gpu.fields(
        (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS),
        (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS),
    )
    now_s = time.monotonic()
    before, gpu.nvlink_counters = gpu.nvlink_counters, (now_s, kib)
    if before is None:
        return ()
    return tuple(
        (new - old) * KIB / (now_s - before[0]) if new >= old else None
        for new, old in zip(kib, before[1], strict=True)
    )


def _nvlinks_active(gpu: Target) -> dict[int, bool]:
    active = {}
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        try:
            active[link] = gpu.get("NvLinkState", link) == pynvml.NVML_FEATURE_ENABLED
        except Unsupported as error:
            if error.code != pynvml.NVML_ERROR_NOT_SUPPORTED:  # a card's links need not be the first ones
                raise
        except CallFailed as error:
            if error.code == pynvml.NVML_ERROR_INVALID_ARGUMENT:  # past the last link
                break
            raise
    return active


def _nvlinks_up(gpu: Target) -> tuple[float]:
    if not (active := _nvlinks_active(gpu)):
        raise Unsupported
    return (sum(active.values()),)


def nvlink_ends(gpu: Target) -> tuple[str, ...]:
    """What the active links lead to. A switch often has no address to give, and a CPU is no peer."""
    ends = set()
    for link in (link for link, active in _nvlinks_active(gpu).items() if active):
        kind = gpu.get("NvLinkRemoteDeviceType", link)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            ends.add(NVSWITCH)
        elif kind != pynvml.NVML_NVLINK_DEVICE_TYPE_IBMNPU:
            ends.add(gpu.get("NvLinkRemotePciInfo", link).busId)
    return tuple(sorted(ends))


def _ecc(metric: str, error_type: int) -> Query:
    return Query(
        (metric,), SLOW_S, (lambda gpu: (gpu.get("TotalEccErrors", error_type, pynvml.NVML_VOLATILE_ECC),),)
    )


def _retired_pages(gpu: Target) -> tuple[float | None, ...]:
    """Cards before Ampere retire pages where later ones remap rows."""
    return None, None, gpu.get("RetiredPagesPendingStatus"), None


MIG_MODE = Query(("mig_enabled",), SLOW_S, (lambda gpu: (gpu.get("MigMode")[0],),))
UTILIZATION = Query(("utilization_pct", "memory_busy_pct"), EVERY_SAMPLE, (_utilization,))
MEMORY = Query(
    ("memory_used_bytes", "memory_free_bytes", "memory_total_bytes"),
    EVERY_SAMPLE,
    (_memory(pynvml.nvmlMemory_v2), _memory(None)),
)

# What belongs to the whole card, split into slices or not.
BOARD = (
    _plain("temperature_c", EVERY_SAMPLE, "TemperatureV", "Temperature", of=pynvml.NVML_TEMPERATURE_GPU),
    Query(("memory_temperature_c",), EVERY_SAMPLE, (_memory_temperature,)),
    _plain("thermal_margin_c", EVERY_SAMPLE, "MarginTemperature"),
    _temperature_limit("temperature_limit_c", pynvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX),
    _temperature_limit("memory_temperature_limit_c", pynvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX),
    _plain("sm_clock_mhz", EVERY_SAMPLE, "ClockInfo", of=pynvml.NVML_CLOCK_SM),
    _plain("sm_clock_max_mhz", ONCE, "MaxClockInfo", of=pynvml.NVML_CLOCK_SM),
    _plain("memory_clock_mhz", EVERY_SAMPLE, "ClockInfo", of=pynvml.NVML_CLOCK_MEM),
    _plain("clock_reasons", EVERY_SAMPLE, "CurrentClocksEventReasons", "CurrentClocksThrottleReasons"),
    _plain("clock_reasons_known", ONCE, "SupportedClocksEventReasons", "SupportedClocksThrottleReasons"),
    _plain("power_w", EVERY_SAMPLE, "PowerUsage", per_unit=MILLI),
    _plain("power_limit_w", SLOW_S, "EnforcedPowerLimit", per_unit=MILLI),
    _plain("energy_j", EVERY_SAMPLE, "TotalEnergyConsumption", per_unit=MILLI),
    _plain("fan_pct", SLOW_S, "FanSpeed"),
    # An idle GPU slows its link, so an old value beside a new load would look like a fault.
    _plain("pcie_generation", EVERY_SAMPLE, "CurrPcieLinkGeneration"),
    _plain("pcie_lanes", EVERY_SAMPLE, "CurrPcieLinkWidth"),
    _plain("pcie_generation_max", ONCE, "MaxPcieLinkGeneration"),
    _plain("pcie_lanes_max", ONCE, "MaxPcieLinkWidth"),
    _plain("pcie_replay_count", SLOW_S, "PcieReplayCounter"),
    # Blocks 20 ms for each direction, and speaks for those 20 ms alone. (The byte counters, fields 197 and
    # 198, are no way round that: they wrap.)
    Query(("pcie_tx_bytes_per_s", "pcie_rx_bytes_per_s"), SLOW_S, (_pcie_traffic,), repeat=False),
    Query(("nvlink_tx_bytes_per_s", "nvlink_rx_bytes_per_s"), EVERY_SAMPLE, (_nvlink_traffic,)),
    Query(("nvlink_up_count",), RARE_S, (_nvlinks_up,)),
    _ecc("ecc_corrected_count", pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
    _ecc("ecc_uncorrected_count", pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
    Query(
        ("remapped_correctable_count", "remapped_uncorrectable_count", "remap_pending", "remap_failed"),
        RARE_S,
        (lambda gpu: gpu.get("RemappedRows"), _retired_pages),
    ),
)
