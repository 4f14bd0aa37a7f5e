"""A job looks busy and does no work."""

from functools import partial

import polars as pl

from gpulens_core.findings import counted
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.gang import IDLE_PCT, MOMENT, NAMED, count, nodes_with
from gpulens_detectors.rule import GPU_AND_RUN, Evidence, Figure, Rule, critical_if, figures, phrase

_SPINNING, _SPINNERS, _GPUS = pl.col("spinning"), pl.col("spinning_gpus"), pl.col("job_gpus")
_IDLE = (pl.col("activity_pct") < IDLE_PCT).fill_null(False)

WORTH_COMPARING = _SPINNING.any()


def compare(pulses: pl.DataFrame, settings: DetectorSettings) -> pl.DataFrame:
    """Add `hung` for every GPU of a gang that stands still, and `odd` for those that the rest wait for."""
    rows = pulses.with_columns(
        spinning_gpus=count(_SPINNING),
        idle_gpus=count(_IDLE),
        idle_nodes=nodes_with(_IDLE),
        unheard_nodes=(pl.col("job_nodes") - pl.col("node").n_unique().over(MOMENT).cast(pl.Int64)).clip(0),
        stood_s=pl.col("spun_s").max().over(MOMENT),
        barrier_s=pl.col("longest_stop_s").min().over(MOMENT),
    )
    still, stood_s = _SPINNERS + pl.col("idle_gpus") == _GPUS, pl.col("stood_s")
    plain = still & (_GPUS >= 2) & (2 * _SPINNERS >= _GPUS) & (count(_SPINNING & pl.col("had_worked")) > 0)
    # The rank that the others wait for may be at work on a node that is not heard.
    expected = (stood_s <= 1.5 * pl.col("barrier_s")) | (pl.col("unheard_nodes") > 0)
    # In a log that names no job, those that still work may be another's. One alone is a straggler.
    apart = ~NAMED & (_SPINNERS >= 2) & (_GPUS - _SPINNERS - pl.col("idle_gpus") != 1)
    outnumbered = (pl.col("idle_nodes") == 1) & (pl.col("idle_gpus") <= _SPINNERS)
    odd = _IDLE & outnumbered & (NAMED | (still & pl.col("paused")))
    stuck = (_SPINNERS > 0) & (still | apart) & (_SPINNING | odd | (_IDLE & NAMED))
    saving = (count(pl.col("writing")) > 0) & (stood_s < settings.contention.checkpoint_s)
    # One GPU alone, or a job that never did more, may be a light workload. Time tells.
    hung = ((plain & ~expected) | (stood_s >= settings.hang.critical_s)) & ~saving
    return rows.with_columns(stuck=stuck, hung=hung, plain=plain, odd=odd.fill_null(False))


def rules(settings: DetectorSettings) -> list[Rule]:
    limits = settings.hang
    overdue = pl.col("stood_s") >= pl.max_horizontal(limits.critical_s, 1.5 * pl.col("barrier_s"))
    beyond_doubt = pl.col("plain") & pl.col("traffic_known")
    evidence = {
        **figures("last", "job_gpus", "spinning_gpus", "idle_gpus", "unheard_nodes"),
        **figures("max", "stood_s"),
        **figures("last", "power_w"),
        "had_worked": Figure(pl.col("plain") | pl.col("had_worked"), "last"),
        "job_known": Figure(NAMED, "last"),
        "cause_known": Figure(pl.lit(False), "last"),
    }
    where = {"idle_node": Figure(pl.col("node"), "last"), "idle_gpu": Figure(pl.col("gpu"), "last")}
    hang = partial(
        Rule,
        kind="hang",
        headline="Hang",
        source="gangs",
        # Level 0 opens nothing, but counts toward the start and the cost.
        severity=pl.when("hung").then(critical_if(beyond_doubt & overdue)).otherwise(0),
        subject=GPU_AND_RUN,
        group_by="run",
        hold_s=limits.hold_s,
        least_share=0.7,
        clear_s=limits.clear_s,
        lost_share=pl.lit(1.0),
        role="effect",
        shared=pl.col("run_id"),
    )
    stuck, odd = pl.col("stuck"), pl.col("odd")
    return [
        hang(name="hang", when=stuck & ~odd, evidence=evidence, explain=_explain, per_gpu=False),
        hang(name="hang_odd", when=stuck & odd, evidence=evidence | where, explain=_explain_odd, priority=1),
    ]


_RESTART = (
    "Take each rank's stack (py-spy dump) or NCCL's flight record, then restart from the last checkpoint."
)


def _look_busy(gpus: int) -> str:
    return "one GPU looks busy but does no work" if gpus == 1 else f"{gpus:,} GPUs look busy but do no work"


def _explain(evidence: Evidence) -> tuple[str, str]:
    gpus = evidence["spinning_gpus"]
    detail = _look_busy(gpus) + phrase(", at {power_w:.0f} W", evidence)
    if not evidence["had_worked"]:
        detail += "; no work has been seen from this job, so it may only be a very light one"
    elif evidence["unheard_nodes"]:
        detail += f"; they may be waiting for {counted(evidence['unheard_nodes'], 'node')} that went quiet"
    elif gpus > 1:
        detail += "; they wait in a collective, and the data does not show for which rank"
    return detail, f"See whether the job's log still moves. {_RESTART}"


def _explain_odd(evidence: Evidence) -> tuple[str, str]:
    which = phrase("GPU {idle_gpu} of ", evidence) if evidence["idle_gpus"] == 1 else ""
    return (
        _look_busy(evidence["spinning_gpus"])
        + f"; the job waits for {which}{evidence['idle_node']}, which is idle; the data does not show why",
        f"Look at the idle rank's process first: it may be blocked, dead or saving a checkpoint. {_RESTART}",
    )
