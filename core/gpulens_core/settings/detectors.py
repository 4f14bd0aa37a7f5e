"""The [detectors.*] sections: see docs/runbooks/.

`hold_s` is how much of a symptom it takes to open a finding, and `clear_s` how much quiet resolves it.
"""

from gpulens_core.settings.anomaly import Anomaly
from gpulens_core.settings.misplacement import MisplacementSettings
from gpulens_core.settings.model import Percent, Positive, Section
from gpulens_core.settings.waiting import Contention, Hang, Network, Straggler


class Thermal(Section, frozen=True):
    hot_c: Positive = 78.0
    hot_margin_c: Positive = 3.0
    clock_loss_pct: Percent = 2.0
    power_drop_pct: Percent = 2.5
    critical_loss_pct: Percent = 25.0
    hold_s: Positive = 10.0
    inferred_hold_s: Positive = 60.0
    clear_s: Positive = 300.0


class Slowdown(Section, frozen=True):
    clock_pct: Percent = 50.0
    power_capped_clock_pct: Percent = 35.0
    hold_s: Positive = 10.0
    inferred_hold_s: Positive = 60.0
    clear_s: Positive = 300.0


class GpuMemory(Section, frozen=True):
    horizon_s: Positive = 3600.0
    critical_s: Positive = 600.0
    growing_s: Positive = 120.0
    full_pct: Percent = 97.0
    clear_s: Positive = 600.0


class HostMemory(Section, frozen=True):
    stall_pct: Percent = 10.0
    critical_stall_pct: Percent = 40.0
    full_pct: Percent = 95.0
    horizon_s: Positive = 1800.0
    hold_s: Positive = 30.0
    clear_s: Positive = 300.0


class Sharing(Section, frozen=True):
    saturated_pct: Percent = 90.0
    hold_s: Positive = 60.0
    clear_s: Positive = 180.0


class Starvation(Section, frozen=True):
    wait_pct: Percent = 60.0
    cycles: Positive = 10
    serving_names: tuple[str, ...] = (
        "vllm",
        "sglang",
        "triton",
        "tritonserver",
        "trtllm",
        "tgi",
        "text-generation",
        "ollama",
        "torchserve",
        "serve",
        "server",
        "serving",
        "uvicorn",
        "gunicorn",
    )
    hold_s: Positive = 90.0
    clear_s: Positive = 600.0


class Idle(Section, frozen=True):
    hold_s: Positive = 1800.0
    clear_s: Positive = 600.0


class Faults(Section, frozen=True):
    link_hold_s: Positive = 60.0
    excess_heat_c: Positive = 3.5
    cooling_hold_s: Positive = 900.0
    corrected_errors_per_hour: Positive = 30.0
    frozen_s: Positive = 600.0
    clear_s: Positive = 300.0


class DetectorSettings(Section, frozen=True):
    thermal: Thermal = Thermal()
    slowdown: Slowdown = Slowdown()
    gpu_memory: GpuMemory = GpuMemory()
    host_memory: HostMemory = HostMemory()
    contention: Contention = Contention()
    sharing: Sharing = Sharing()
    starvation: Starvation = Starvation()
    idle: Idle = Idle()
    faults: Faults = Faults()
    network: Network = Network()
    straggler: Straggler = Straggler()
    hang: Hang = Hang()
    anomaly: Anomaly = Anomaly()
    misplacement: MisplacementSettings = MisplacementSettings()
