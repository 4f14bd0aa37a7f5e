"""A node or a collector has gone silent or frozen, so that no finding does not mean no trouble."""

from functools import partial

import polars as pl

from gpulens_core.records import EventKind
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.rule import Evidence, Figure, Rule, figures, phrase

_gap = partial(Rule, kind="telemetry_gap", headline="Telemetry gap")
_KIND = pl.col("kind")


def rules(settings: DetectorSettings) -> list[Rule]:
    limits = settings.faults
    collector = pl.concat_str("source", pl.col("gpu_key").fill_null(""), separator="/")
    return [
        _gap(
            name="node_silent",
            source="events",
            when=_KIND == EventKind.NODE_SILENT,
            clear_s=None,
            ended_by=(EventKind.NODE_BACK, EventKind.NODE_FORGOTTEN),
            evidence={"last_heard": Figure(pl.col("ts").dt.strftime("%Y-%m-%dT%H:%M:%SZ"), "first")},
            explain=lambda _: (
                "the node stopped reporting without a clean shutdown, so its GPUs are not watched",
                "Check that the node is up, that its agent runs, and that it reaches the broker "
                "(gpulens doctor).",
            ),
            priority=3,
        ),
        _gap(
            name="collector_silent",
            source="events",
            when=_KIND == EventKind.COLLECTOR_SILENT,
            subject=collector,
            clear_s=None,
            # A new agent reports anew whatever still fails.
            ended_by=(EventKind.COLLECTOR_RECOVERED, EventKind.AGENT_STARTED, EventKind.NODE_FORGOTTEN),
            evidence={"collector": Figure(pl.col("source"), "last"), **figures("last", "detail")},
            explain=_explain_collector,
            priority=2,
        ),
        _gap(
            name="readings_frozen",
            when=pl.col("frozen"),
            hold_s=limits.frozen_s,
            least_share=0.1,
            clear_s=limits.clear_s,
            recovered=~pl.col("frozen"),
            evidence=figures("last", "power_w", "temperature_c", "utilization_pct"),
            explain=lambda evidence: (
                phrase("its readings are frozen at {power_w:g} W and {temperature_c:g} °C", evidence),
                "Restart whatever reads the GPU (the agent, DCGM or its exporter), and compare with "
                "nvidia-smi.",
            ),
            priority=1,
        ),
        _gap(
            name="samples_dropped",
            source="events",
            when=_KIND == EventKind.SAMPLES_DROPPED,
            clear_s=limits.clear_s,
            evidence={"dropped_samples": Figure(pl.col("code"), "sum")},
            explain=lambda evidence: (
                phrase("the agent had to drop {dropped_samples:,} samples that it could not send", evidence),
                "Find out why the broker was out of reach, and give the agent's spool more room.",
            ),
        ),
    ]


def _explain_collector(evidence: Evidence) -> tuple[str, str]:
    detail = (
        phrase("the {collector} collector gives no readings", evidence) or "a collector gives no readings"
    )
    action = "Run gpulens doctor on the node."
    if evidence.get("collector") == "nvml":
        action += " A driver that hangs often means a failing GPU: look for Xids in dmesg."
    return detail + phrase(" ({detail:.200})", evidence), action
