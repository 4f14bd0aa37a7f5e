"""A stand-in NVIDIA driver that the real pynvml loads, and that a test steers while it runs.

    nvml = FakeNvml(tmp_path, gpus=8)             # busy, healthy H100s; skips the test without a C compiler
    subprocess.Popen(command, env=os.environ | nvml.env)
    nvml.apply(monkeypatch)                       # or, for an NvmlCollector made in this process

    nvml.set(3, temperature=88, margin=-1, sm_clock=1200, reasons=0x20)
    nvml.set(0, power_mw=None)                    # not supported
    nvml.set(0, minor=2)                          # /dev/nvidia2; it is read once, so set it first
    nvml.set_processes(0, [Process(os.getpid())])
    nvml.bridge(0, 1)                             # in place of the NVSwitch
    nvml.xid(2, 79)
    nvml.lose(2)
    nvml.hang(5, "nvmlDeviceGetPowerUsage")
    nvml.mend(2)

Values have NVML's own units; `H100` lists their names. A change shows from the library's next call.
"""

import os
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import pytest

MIB = 2**20
GIB = 2**30
DRIVER = -1  # in place of a GPU's index, for calls that take no device
EVERY_CALL = "*"

INVALID_ARGUMENT = 2
NOT_SUPPORTED = 3
NO_PERMISSION = 4
DRIVER_NOT_LOADED = 9
GPU_IS_LOST = 15
RESET_REQUIRED = 16
VERSION_MISMATCH = 18
UNKNOWN = 999

Value = float | str | None

# fmt: off
H100: dict[str, Value] = {
    "name": "NVIDIA H100 80GB HBM3", "utilization": 97, "memory_utilization": 41,
    "memory_total": 81559 * MIB, "memory_reserved": 479 * MIB, "memory_used": 60 * GIB,
    "temperature": 61, "memory_temperature": 68, "margin": 26,
    "temperature_limit": 87, "memory_temperature_limit": 95, "slowdown_limit": 89, "shutdown_limit": 95,
    "sm_clock": 1965, "sm_clock_max": 1980, "memory_clock": 2619, "reasons": 0, "reasons_supported": 0x1FF,
    "power_mw": 612_500, "power_limit_mw": 700_000, "fan": None,
    "energy_mj": 5_000_000_000, "energy_mj_per_s": 612_500,
    "pcie_generation": 5, "pcie_generation_max": 5, "pcie_width": 16, "pcie_width_max": 16, "pcie_replays": 0,
    "pcie_tx_kb_per_s": 30_000, "pcie_rx_kb_per_s": 900_000, "nvlinks": 18, "nvlinks_down": 0,
    "nvlink_tx_kib": 0, "nvlink_tx_kib_per_s": 4 * MIB, "nvlink_rx_kib": 0, "nvlink_rx_kib_per_s": 2 * MIB,
    "nvlink_ends": "switch", "ecc_corrected": 0, "ecc_uncorrected": 0, "retirement_pending": None,
    "remapped_correctable": 0, "remapped_uncorrectable": 0, "remap_pending": 0, "remap_failed": 0,
    "mig": 0, "mig_slots": 7, "processes": "list",
    # By GPM id: engine, SM, occupancy, tensor, DRAM in percent; PCIe out, in and NVLink in, out in MiB/s.
    "gpm": 1, "gpm_1": 96.5, "gpm_2": 88.5, "gpm_3": 35.5, "gpm_5": 52.5, "gpm_10": 33.5,
    "gpm_20": 40, "gpm_21": 800, "gpm_60": 20_000, "gpm_61": 30_000,
}
# fmt: on


class Process(NamedTuple):
    pid: int
    memory_bytes: int = GIB
    sm_pct: int = 90  # 0 for a process that runs no kernels


def gpu_uuid(gpu: int) -> str:
    return f"GPU-00000000-0000-0000-0000-{gpu:012x}"


def pci_bus_id(gpu: int) -> str:
    """A GPU's address as the kernel log and gpulens spell it."""
    return f"0000:{0x1A + gpu:02x}:00"


def _nvml_pci(gpu: int) -> str:
    return f"0000{pci_bus_id(gpu).upper()}.0"


class FakeNvml:
    def __init__(self, folder: Path, gpus: int = 8, missing_symbols: Iterable[str] = ()) -> None:
        self._folder = folder / "fake-nvml"
        self._folder.mkdir(parents=True)
        _compile(self._folder, missing_symbols)
        self._scenario = self._folder / "scenario"
        self._call_log = self._folder / "calls"
        self._xid_count = 0
        self._devices: dict[int, dict[str, Value]] = {DRIVER: {"count": gpus, "began_s": time.time()}}
        for gpu in range(gpus):
            self._devices[gpu] = H100 | {"uuid": gpu_uuid(gpu), "pci": _nvml_pci(gpu), "minor": gpu}
        self._write()
        self.env = {"LD_LIBRARY_PATH": str(self._folder), "FAKE_NVML_SCENARIO": str(self._scenario)}

    def apply(self, monkeypatch: pytest.MonkeyPatch) -> None:
        """Let every process that this one starts find the stand-in."""
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)

    def set(self, device: int, **values: Value) -> None:
        """Change values of a GPU, or of a slice that `add_slice` returned. None is "not supported"."""
        if unknown := values.keys() - H100.keys() - self._devices[device].keys():
            raise KeyError(f"the stand-in has no value {unknown}")
        self._update(device, values)

    def set_processes(self, device: int, processes: Iterable[Process]) -> None:
        self.set(device, processes=" ".join(["list", *(",".join(map(str, each)) for each in processes)]))

    def bridge(self, *gpus: int) -> None:
        """Join these GPUs to each other by NVLink, and to no switch."""
        for gpu in gpus:
            self.set(gpu, nvlink_ends=" ".join(_nvml_pci(other) for other in gpus if other != gpu))

    def add_slice(self, gpu: int, slot: int, **values: Value) -> int:
        """Turn MIG on and add a slice in a slot from 0 to 6. Its UUID is "MIG-<gpu>-<slot>"."""
        device = 100 * (gpu + 1) + slot
        self._devices[device] = {
            "uuid": f"MIG-{gpu}-{slot}",
            "name": "NVIDIA H100 80GB HBM3 MIG 1g.10gb",
            "gpu_instance": 7 + slot,
            "memory_total": 9984 * MIB,
            "memory_reserved": 0,
            "memory_used": GIB,
            **{name: H100[name] for name in ("processes", "gpm_1", "gpm_2", "gpm_3", "gpm_5", "gpm_10")},
            **values,
        }
        self.set(gpu, mig=1, utilization=None, remapped_correctable=None)
        return device

    def remove_slice(self, device: int) -> None:
        self._devices[device] = {EVERY_CALL: INVALID_ARGUMENT}
        self._write()

    def xid(self, gpu: int, code: int, gpu_instance: int = 0xFFFFFFFF) -> None:
        self._update(DRIVER, {f"xid_{self._xid_count}": f"{gpu} {code} {gpu_instance}"})
        self._xid_count += 1

    def fail(self, device: int, error: int, call: str = EVERY_CALL) -> None:
        """Make a call, named by its symbol in the library, return an error."""
        self._update(device, {call: error})

    def lose(self, gpu: int) -> None:
        self.fail(gpu, GPU_IS_LOST)

    def hang(self, device: int, call: str = EVERY_CALL) -> None:
        """Make a call block until `mend`."""
        self._update(device, {call: "hang"})

    def slow(self, device: int, call: str, seconds: float) -> None:
        self._update(device, {call: f"slow {seconds}"})

    def mend(self, device: int) -> None:
        """Undo `fail`, `lose`, `hang` and `slow`."""
        calls = [key for key in self._devices[device] if key == EVERY_CALL or key.startswith("nvml")]
        self._update(device, dict.fromkeys(calls))

    def count_calls(self) -> None:
        """Start the count that `calls` returns."""
        self._call_log.write_text("")
        self._update(DRIVER, {"call_log": str(self._call_log)})

    def calls(self, device: int) -> Counter[str]:
        entries = (line.split() for line in self._call_log.read_text().splitlines())
        return Counter(call for owner, call in entries if int(owner) == device)

    def _update(self, device: int, values: Mapping[str, Value]) -> None:
        self._devices[device].update(values)
        self._write()

    def _write(self) -> None:
        draft = self._scenario.with_suffix(".new")
        draft.write_text(
            "".join(
                f"{device} {key} {value}\n"
                for device, values in self._devices.items()
                for key, value in values.items()
                if value is not None
            )
        )
        # The library reloads when this time changes, and the file system's own clock is too coarse for that.
        now_ns = time.time_ns()
        os.utime(draft, ns=(now_ns, now_ns))
        draft.replace(self._scenario)


def _compile(folder: Path, missing_symbols: Iterable[str]) -> None:
    if not shutil.which("cc"):
        pytest.skip("the stand-in NVML library needs a C compiler: install gcc")
    exports = folder / "exports.map"
    hidden = "; ".join([*missing_symbols, "_*"])
    exports.write_text(f"{{ global: *; local: {hidden}; }};")
    source = Path(__file__).with_suffix(".c")
    flags = ["-shared", "-fPIC", "-pthread", f"-Wl,--version-script={exports}"]
    subprocess.run(["cc", *flags, "-o", folder / "libnvidia-ml.so.1", source], check=True)
