"""One GPU or node holds a job's others back."""

import polars as pl

from gpulens_core.findings import counted
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.gang import IDLE_PCT, MOMENT, NAMED, assumption, count, nodes_with, typical
from gpulens_detectors.rule import GPU_AND_RUN, Evidence, Figure, Rule, figures, phrase

_SLACK, _GPUS = pl.col("slack_pct"), pl.col("job_gpus")
_SLOW_CLOCK = 0.88  # of its peers'
_STOPPED = pl.col("spinning") | (pl.col("paused") & ~pl.col("activity_pct").is_between(IDLE_PCT, 90))
_COMPARED = (
    *("slack_pct", "spin_pct", "slack_noise_pct", "spin_noise_pct", "spun_s"),
    *("sudden_slack_pct", "activity_pct", "power_w", "memory_used_bytes"),
)


def worth_comparing(settings: DetectorSettings) -> pl.Expr:
    """An aggregate of a gang's moment: cheap, and true wherever a rule here could hold."""
    clock = pl.col("loaded_clock_mhz")
    slack = _SLACK.max() >= settings.straggler.slack_pct
    return (pl.len() > 1) & (slack | (clock.min() <= _SLOW_CLOCK * clock.max()))


def compare(pulses: pl.DataFrame, settings: DetectorSettings) -> pl.DataFrame:
    """Add `lagging`, and `held_pct`: what the gang loses by it."""
    # Peers that spin show a GPU that comes late, too. Peers that sleep only show one that works longer.
    spinning = pl.col("peer_spin_pct") >= pl.col("peer_slack_pct") / 2

    def chosen(column: str) -> pl.Expr:
        return pl.when(spinning).then(column.format("spin")).otherwise(column.format("slack"))

    rows = pulses.with_columns(
        *(typical(pl.col(name)).alias(f"peer_{name}") for name in _COMPARED),
        peers_paused=2 * count(_STOPPED) >= _GPUS,
        peer_clock_mhz=typical(pl.col("loaded_clock_mhz"), "gpu_model"),
        peer_work=pl.col("work").quantile(0.5, "lower").over(*MOMENT, "gpu_model"),
    ).with_columns(
        wait=chosen("{}_pct").clip(0), peer_wait=chosen("peer_{}_pct"), noise=chosen("peer_{}_noise_pct")
    )
    rows = rows.with_columns(
        held_pct=pl.max_horizontal(_fell_behind(settings), _always_behind(settings), _idles_alone())
    )
    behind = pl.col("held_pct").is_not_null()
    rows = rows.with_columns(behind_gpus=count(behind), behind_nodes=nodes_with(behind))
    # GPUs that follow requests, or mostly wait anyway, differ from each other by chance.
    in_step = (2 * count(pl.col("steady")) > _GPUS) & ~pl.col("serving")
    lagging = behind & in_step & _stand_out() & ~pl.col("braked")
    return rows.with_columns(lagging=lagging.fill_null(False))


def _fell_behind(settings: DetectorSettings) -> pl.Expr:
    """The share of its speed that the job has lost to a GPU that does not wait as its peers have begun to."""
    own, peers, slack = pl.col("wait"), pl.col("peer_wait"), pl.col("peer_slack_pct")
    held = pl.min_horizontal((peers - own) / (100 - own) * 100, slack)
    scatter = (own - peers).abs().quantile(0.4, "lower").over(MOMENT)
    least = pl.max_horizontal(
        settings.straggler.slack_pct, (2 + 0.6 * pl.col("slowly_sampled")) * pl.col("noise"), 3 * scatter
    )
    # Where the whole job has changed its pace, its GPUs may well have changed by different amounts.
    least = pl.when((own > 0.7 * peers) | (count(pl.col("braked")) > 0)).then(3 * least).otherwise(least)
    # Peers that have stopped are at a barrier, while one rank evaluates or saves. Not for ever, though.
    going = ~pl.col("peers_paused") | (pl.col("peer_spun_s") >= settings.hang.critical_s)
    going &= pl.col("peer_sudden_slack_pct") >= slack / 2  # slack is smoothed, and outlasts its cause
    return pl.when((held >= least) & going & ~pl.col("paused")).then(held)


def _always_behind(settings: DetectorSettings) -> pl.Expr:
    """With no better past to go by, only a slow clock tells a straggler from a heavy pipeline stage."""
    clock, peers = pl.col("loaded_clock_mhz"), pl.col("peer_clock_mhz")
    held = pl.min_horizontal(1 - clock / peers, 1 - pl.col("peer_work") / pl.col("work")) * 100
    # A heavy stage can be slow too, but from its power cap.
    slow = (clock <= _SLOW_CLOCK * peers) & (pl.col("power_w") <= 1.1 * pl.col("peer_power_w"))
    busy = pl.min_horizontal("activity_pct", "peer_activity_pct") >= 80
    waited_for = (held >= settings.straggler.slack_pct) & ~pl.col("peers_paused")
    return pl.when(NAMED & slow & busy & waited_for).then(held)


def _idles_alone() -> pl.Expr:
    """Peers that wait can look as busy as ever: nothing shows it in a log of utilization alone."""
    idle = _SLACK - pl.col("spin_pct")
    fell = (idle >= 20) & (pl.col("sudden_slack_pct") >= 15) & ~_STOPPED
    unmoved = (pl.col("peer_activity_pct") >= 90) & (pl.col("peer_slack_pct") < 5)
    return pl.when(fell & unmoved).then(idle)


def _stand_out() -> pl.Expr:
    few, nodes = pl.col("behind_gpus"), pl.col("behind_nodes")
    minority = pl.when(nodes == 1).then(2 * few <= _GPUS).otherwise(4 * few <= _GPUS)
    # With no job's name, several GPUs that hold as much memory as each other stand in for one.
    alike = (pl.col("memory_used_bytes") / pl.col("peer_memory_used_bytes")).is_between(0.8, 1.25)
    return pl.when(NAMED).then(minority).otherwise((few == 1) & (_GPUS >= 4) & alike.fill_null(True))


def rules(settings: DetectorSettings) -> list[Rule]:
    limits, few = settings.straggler, pl.col("behind_gpus")
    each_lost = pl.col("held_pct") / 100 / few
    straggler = Rule(
        name="straggler",
        kind="straggler",
        headline="Straggler",
        source="gangs",
        when=pl.col("lagging"),
        subject=GPU_AND_RUN,
        group_by="run",
        hold_s=limits.hold_s,
        least_windows=4,
        least_share=0.5,
        clear_s=limits.clear_s,
        lost_share=each_lost * _GPUS,
        evidence={
            "slowdown_pct": Figure(pl.col("held_pct"), "mean"),
            "waiting_gpus": Figure(_GPUS - few, "mean"),
            "waiting_gpu_seconds": Figure(each_lost * (_GPUS - few) * pl.col("sampled_s"), "sum"),
            "utilization_pct": Figure(pl.col("activity_pct"), "mean"),
            "peer_utilization_pct": Figure(pl.col("peer_activity_pct"), "mean"),
            **figures(
                "mean", "loaded_clock_mhz", "peer_clock_mhz", "power_w", "peer_power_w", "peer_slack_pct"
            ),
            **figures("max", "job_gpus"),
            "job_known": Figure(NAMED, "last"),
            "cause_known": Figure(pl.lit(False), "last"),
        },
        explain=_explain,
        role="effect",
        shared=pl.col("run_id"),
        together_s=60,
    )
    return [straggler]


def _explain(evidence: Evidence) -> tuple[str, str]:
    others = counted(round(evidence["waiting_gpus"]), "other GPU")
    late = evidence.get("utilization_pct", 100) <= evidence.get("peer_utilization_pct", 0) - 4
    holds = "holds" if evidence.get("peer_slack_pct", 0) >= 3 or not late else "may hold"
    harm = f"it {holds} {others} back by {evidence['slowdown_pct']:.0f}%{assumption(evidence)}"
    if late:
        return (
            harm
            + "; it idles while they are busy, so its host is late, and the data does not show with what",
            "See what this rank's process does between steps (py-spy dump): loading, logging, garbage "
            "collection, or a neighbour on its cores. If it follows the node, restart the job without it.",
        )
    # GPUs at their power cap gain clock when they wait, which is no fault of this one's.
    capped_alike = evidence.get("power_w", 0) > 0.95 * evidence.get("peer_power_w", 0) > 0
    if evidence.get("loaded_clock_mhz", 1e9) <= 0.93 * evidence.get("peer_clock_mhz", 0) and not capped_alike:
        return (
            harm
            + phrase(
                "; its clock is {loaded_clock_mhz:,.0f} MHz against their {peer_clock_mhz:,.0f}, and the "
                "data does not show why",
                evidence,
            ),
            "Look for locked clocks or a lowered power limit (nvidia-smi -q -d CLOCK,POWER), and undo them "
            "(nvidia-smi -rgc; -rac). If there are none, restart the job without it.",
        )
    return (
        harm + "; it computes for longer than they do, and the data does not show why",
        "Check whether this rank has more to do than the others, such as longer sequences. If not, restart "
        "the job without it and test it (dcgmi diag -r 3).",
    )
