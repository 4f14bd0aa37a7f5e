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
# Congestion loses packets in the switches. Those that a node's own port loses point to its link.
_OWN_LINK = (
    (pl.col("host_ib_errors_per_s") >= 1)
    | (pl.col("host_network_drops_per_s") >= pl.col("host_tcp_retransmits_per_s").clip(40) / 2)
).fill_null(False)


def rules(settings: DetectorSettings) -> list[Rule]:
    limits, slack = settings.network, pl.col("network_slack_pct")
    # Each step moves the same bytes, so a job that waits for the network loses work and traffic alike.
    # A lighter phase changes one far more than the other.
    drop = pl.col("traffic_drop_pct")
    slowed = (slack >= limits.slack_pct) & (drop >= limits.slack_pct) & ((drop - slack).abs() <= 20)
    slowed &= pl.col("spin_pct") >= slack / 2  # in a collective: a GPU that idles waits for its host
    over_infiniband = pl.col("host_ib_tx_bytes_per_s") >= pl.col("network_load")
    fabric = pl.when(over_infiniband).then(pl.lit("InfiniBand")).otherwise(pl.lit("Ethernet"))
    congested = Rule(
        name="network_stall",
        kind="network_contention",
        headline="Network contention",
        when=(pl.col("congestion_excess") >= limits.excess)
        & slowed
        & pl.col("stalled_on").is_null()
        & ~pl.col("serving"),
        subject=GPU_AND_RUN,
        group_by="run",
        hold_s=limits.hold_s,
        least_windows=3,
        clear_s=limits.clear_s,
        lost_share=slack / 100,
        evidence={"slack_pct": Figure(slack, "mean")}
        | figures("mean", "congestion_excess", "traffic_drop_pct", *_SIGNS)
        | {
            "own_link_pct": Figure(_OWN_LINK * 100, "mean"),
            "load_bytes_per_s": Figure(pl.col("network_load"), "mean"),
        },
        explain=_explain,
        per_gpu=False,
        role="brake",
        shared=pl.when(_OWN_LINK).then("run_id").otherwise(fabric),
        together_s=45,
    )
    return [congested, suspect_rule("network_contention", "network", fabric, pl.lit(True), limits.hold_s)]


def _explain(evidence: Evidence) -> tuple[str, str]:
    signs = [text.format(evidence[name]) for name, text in _SIGNS.items() if evidence.get(name, 0) >= 1]
    detail = phrase(
        "the GPUs get {slack_pct:.0f}% less done since the network became {congestion_excess:,.0f} times as "
        "congested as usual",
        evidence,
    )
    detail += f", with {signs[0]}" if signs else ""
    if evidence["own_link_pct"] >= 50:
        return (
            detail + "; the errors are on the node's own link",
            "Have the node's cable, transceiver and switch port checked (ibqueryerrors, ethtool -S), and "
            "keep jobs that span nodes off it until then.",
        )
    return detail, "Look for heavy traffic or a failed link on the switches between these nodes."
