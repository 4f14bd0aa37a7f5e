"""The learned model sees something that no other kind explains.

The rule reads only the windows that the pipeline's `learning` package has found over the threshold.
"""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.rule import GPU_AND_RUN, Evidence, Figure, Rule

NAME = "learned"
OVER_BUDGET = "over budget"  # what the episodes share that the budget has no room for
TOGETHER_S = 60

# Each feature that can stand out: how to say it, and where to look first.
JUDGED = {
    "power_w": (
        "power is {seen:.0f} W where this work usually draws {expected:.0f} W",
        "Compare its power with the same job's on another node.",
    ),
    "power_rise_pct": (
        "power is {seen:+.0f}% against the same work earlier in this run where {expected:+.0f}% is expected",
        "Ask its user whether the job has changed. If not, test the card under a known load.",
    ),
    "power_above_peers_pct": (
        "power is {seen:+.0f}% against its job's other GPUs where {expected:+.0f}% is expected",
        "Look for another process on it, and compare its power with its peers' under one load.",
    ),
    "power_limit_above_peers_pct": (
        "its power limit is {seen:+.0f}% against its job's other GPUs",
        "Check who set the limit: `nvidia-smi -q -d POWER`.",
    ),
    "temperature_c": (
        "the core is at {seen:.0f} °C where this power usually gives {expected:.0f} °C",
        "Check its airflow, its heat sink and the inlet temperature.",
    ),
    "memory_temperature_c": (
        "memory is at {seen:.0f} °C where {expected:.0f} °C is expected",
        "Check the cooling of its memory: `nvidia-smi -q -d TEMPERATURE`.",
    ),
    "fan_pct": (
        "the fan runs at {seen:.0f}% where this heat usually gives {expected:.0f}%",
        "Check the fan, and whether its speed was set by hand.",
    ),
    "memory_clock_mhz": (
        "the memory clock is {seen:,.0f} MHz where this model runs at {expected:,.0f} MHz",
        "Check for locked clocks: `nvidia-smi -q -d CLOCK`.",
    ),
    "pcie_replays_per_s": (
        "PCIe replays come at {seen:,.2f} a second where {expected:,.2f} is usual",
        "Look for AER errors in the kernel log, and have the card and its riser reseated.",
    ),
}


def rules(settings: DetectorSettings) -> list[Rule]:
    return [
        Rule(
            name=NAME,
            kind="anomaly",
            headline="Unexplained behaviour",
            when=pl.col("anomaly_score") > pl.col("anomaly_threshold"),
            subject=GPU_AND_RUN,
            group_by="run",
            role="effect",
            # The same departure on many nodes at once has one cause, such as a new driver.
            shared=pl.concat_str("gpu_model", "oddest", separator="/"),
            together_s=TOGETHER_S,
            hold_s=settings.anomaly.hold_s,
            least_windows=4,
            least_share=0.5,
            clear_s=settings.anomaly.clear_s,
            evidence={
                "cause_known": Figure(pl.lit(False), "first"),
                "anomaly_score": Figure(pl.col("anomaly_score"), "mean"),
                "anomaly_threshold": Figure(pl.col("anomaly_threshold"), "last"),
                "oddest": Figure(pl.col("oddest"), "last"),
                **{name: Figure(pl.col(f"seen_{name}"), "mean") for name in JUDGED},
                **{f"expected_{name}": Figure(pl.col(f"expected_{name}"), "mean") for name in JUDGED},
            },
            explain=_explain,
        )
    ]


def _explain(evidence: Evidence) -> tuple[str, str]:
    oddest = evidence["oddest"]
    named = sorted((name for name in JUDGED if name in evidence), key=lambda name: name != oddest)
    phrases = (
        JUDGED[name][0].format(seen=evidence[name], expected=evidence[f"expected_{name}"])
        for name in named[:3]
    )
    return (
        ", and ".join(phrases) + "; no rule explains it",
        f"{JUDGED[oddest][1]} If a driver, firmware or setting was changed on purpose, do nothing: "
        "the model learns what a fifth of such GPUs do.",
    )
