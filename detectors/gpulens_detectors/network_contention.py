"""GPUs get less done, and the network between their nodes is the cause."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.rule import GPU_AND_RUN, Evidence, Figure, Rule, figures, phrase
from gpulens_detectors.stall import suspect_rule

_SIGNS = {
    "host_ib_errors_per_s": "{:,.0f} InfiniBand errors a second",
    "host_network_drops_per_s": "{:,.0f} dropped packets a second",
    "host_tcp_retransmits_per_s": "{:,.0f} TCP retransmissions a second",
    "host_ib_wait_ticks_per_s": "InfiniBand ports that wait to send",
}


def rules(settings: DetectorSettings) -> list[Rule]:
    limits, slack = settings.network, pl.col("network_slack_pct")
    slowed = slack >= pl.max_horizontal(limits.slack_pct, 1.5 * pl.col("slack_noise_pct"))
    # A job that waits for the network moves less over it. One that does not use it is slow for other reasons.
    sends_less = pl.col("network_load") < 1.1 * pl.col("network_calm_load")
    congested = Rule(
        name="network_stall",
        kind="network_contention",
        headline="Network contention",
        when=slowed & sends_less & pl.col("stalled_on").is_null() & ~pl.col("serving"),
        subject=GPU_AND_RUN,
        group_by="run",
        hold_s=limits.hold_s,
        least_windows=3,
        clear_s=limits.clear_s,
        lost_share=slack / 100,
        evidence={"slack_pct": Figure(slack, "mean")} | figures("mean", "congestion_excess", *_SIGNS),
        explain=_explain,
        per_gpu=False,
        role="brake",
        shared=pl.lit("network"),
        together_s=60,
    )
    troubled = pl.col("congestion_excess").is_not_null()
    return [congested, suspect_rule("network_contention", "network", "network", troubled, limits.hold_s)]


def _explain(evidence: Evidence) -> tuple[str, str]:
    signs = [text.format(evidence[name]) for name, text in _SIGNS.items() if evidence.get(name, 0) >= 1]
    detail = phrase(
        "the GPUs get {slack_pct:.0f}% less done since the network became {congestion_excess:,.0f} times as "
        "congested as usual",
        evidence,
    )
    return (
        detail + (f", with {signs[0]}" if signs else ""),
        "If it is one node, check its cable, transceiver and switch port (ibqueryerrors, ethtool -S). "
        "If it is several, look for heavy traffic or a failed link on the switches between them.",
    )
