"""One piece of advice."""

import math
from collections.abc import Sequence

import msgspec

from gpulens_planner.advice.history import Run


class Advice(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    cluster: str
    job: str
    user: str | None
    namespace: str | None
    simulated: bool
    summary: str
    runs: int  # that are its evidence
    evidence: dict[str, float]
    saving: dict[str, float]  # for one run; empty where no figure can be given
    method: str  # how the saving was arrived at, and what it assumes
    change: list[str]  # for the batch script or the pod. It holds no text of a user's.


def advice(
    kind: str,
    runs: Sequence[Run],
    summary: str,
    *,
    evidence: dict[str, float | None],
    saving: dict[str, float],
    method: str,
    slurm: Sequence[str] = (),
    kubernetes: Sequence[str] = (),
) -> Advice:
    run = runs[-1]
    return Advice(
        kind=kind,
        cluster=run.cluster,
        job=run.job,
        user=run.user,
        namespace=run.namespace,
        simulated=run.simulated,
        summary=summary,
        runs=len(runs),
        evidence={name: round(value, 3) for name, value in evidence.items() if value is not None},
        saving={name: round(value, 3) for name, value in saving.items()},
        method=method,
        change=list({"slurm": slurm, "kubernetes": kubernetes}.get(run.scheduler or "", ())),
    )


def pod_resources(resource: str, amount: object, remark: str = "") -> list[str]:
    line = f"    {resource}: {amount}"
    return [f"resources:  # {remark or 'for one pod on each node'}", "  requests:", line, "  limits:", line]


def round_up(value: float, step: int) -> int:
    return step * math.ceil(value / step)
