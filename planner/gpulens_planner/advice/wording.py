"""What goes under a piece of advice, in the terminal and on the dashboard."""

from collections.abc import Mapping
from typing import Any

from gpulens_core.findings import counted, label_of, quantity
from gpulens_core.metrics.model import unit_of

_SAVINGS = {
    "gpu_h": "GPU-hours",
    "memory_gib_h": "GiB-hours of memory",
    "reserved_h": "hours of reservation",
    "energy_kwh": "kWh",
    "power_budget_w": "W of power budget",
}


def grounds(advice: Mapping[str, Any]) -> dict[str, str]:
    figures = [
        f"{label_of(name)} {quantity(value, unit_of(name))}" for name, value in advice["evidence"].items()
    ]
    saved = [f"{quantity(value, '')} {_SAVINGS[name]}" for name, value in advice["saving"].items()]
    stake = "Cost" if advice["kind"] == "slower_run" else "Saving"
    return {
        "Evidence": f"{counted(advice['runs'], 'run')}: {', '.join(figures)}",
        stake: f"{', '.join(saved)} for one run" if saved else "unknown",
        "Method": advice["method"],
    }
