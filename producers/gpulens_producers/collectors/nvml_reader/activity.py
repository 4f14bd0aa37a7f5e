"""GPU performance monitoring (GPM, from Hopper on): activity between two snapshots of the counters."""

import math
import time
from collections.abc import Callable, Mapping

import pynvml

from gpulens_producers.collectors.nvml_reader.calls import Calls, Unsupported, failure

MIB = 2**20
SHORTEST_SPAN_S = 0.11  # the driver refreshes its counters every 100 ms
# pynvml's structures pass each read of a field through Python code, which is for text fields.
_field = object.__getattribute__

# metric: (GPM id, factor to our unit)
COMPUTE = {
    "engine_active_pct": (pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL, 1),
    "sm_active_pct": (pynvml.NVML_GPM_METRIC_SM_UTIL, 1),
    "sm_occupancy_pct": (pynvml.NVML_GPM_METRIC_SM_OCCUPANCY, 1),
    "tensor_active_pct": (pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL, 1),
    "dram_active_pct": (pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL, 1),
}
TRAFFIC = {
    "pcie_tx_bytes_per_s": (pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, MIB),
    "pcie_rx_bytes_per_s": (pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC, MIB),
    "nvlink_tx_bytes_per_s": (pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, MIB),
    "nvlink_rx_bytes_per_s": (pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, MIB),
}


class Activity:
    def __init__(
        self,
        call: Calls,
        gpu_handle: object,
        snapshot: Callable[[object], object],
        metrics: Mapping[str, tuple[int, int]],
    ) -> None:
        self.metrics = dict(metrics)  # less those that turn out to be unsupported
        self._call = call
        self._gpu_handle = gpu_handle
        self._snapshot = snapshot
        self._buffers: list[object] = []
        self._taken_s: float | None = None
        self._request = pynvml.c_nvmlGpmMetricsGet_t(version=pynvml.NVML_GPM_METRICS_GET_VERSION)
        self._slots = self._ask_for_metrics()

    def read(self) -> dict[str, float]:
        """The activity since the last read, so nothing the first time."""
        if not self._buffers:
            if not self._call("nvmlGpmQueryDeviceSupport", self._gpu_handle).isSupportedDevice:
                raise Unsupported
            self._buffers = [self._call("nvmlGpmSampleAlloc") for _ in range(2)]
        if self._taken_s is not None and time.monotonic() - self._taken_s < SHORTEST_SPAN_S:
            return {}
        older, newer = self._buffers
        # If the snapshot fails, the next read starts afresh and does not average over the outage.
        has_older, self._taken_s = self._taken_s is not None, None
        self._snapshot(newer)
        self._taken_s = time.monotonic()
        self._buffers.reverse()
        return self._between(older, newer) if has_older else {}

    def close(self) -> None:
        while self._buffers:
            self._call("nvmlGpmSampleFree", self._buffers.pop())

    def _between(self, older: object, newer: object) -> dict[str, float]:
        self._request.sample1, self._request.sample2 = older, newer
        self._call("nvmlGpmMetricsGet", self._request)
        values = {}
        for name, slot in self._slots:
            if code := _field(slot, "nvmlReturn"):
                if isinstance(failure("nvmlGpmMetricsGet", code), Unsupported):
                    del self.metrics[name]
            elif math.isfinite(value := _field(slot, "value")):
                values[name] = value * self.metrics[name][1]
        if not self.metrics:
            raise Unsupported
        if len(self.metrics) < len(self._slots):
            self._slots = self._ask_for_metrics()
        return values

    def _ask_for_metrics(self) -> list[tuple[str, pynvml.c_nvmlGpmMetric_t]]:
        slots = list(zip(self.metrics, self._request.metrics, strict=False))
        for name, slot in slots:
            slot.metricId = self.metrics[name][0]
        self._request.numMetrics = len(slots)
        return slots
