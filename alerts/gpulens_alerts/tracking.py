"""Keeps the findings that matter to alerting as the store has them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from gpulens_alerts.follower import News
from gpulens_alerts.notification import Finding
from gpulens_alerts.state import RANK, State, Tracked, thread, total
from gpulens_core.findings import evidence_of, members, place, runbook_of
from gpulens_core.settings.alerts import AlertSettings

# What an incident explains clears a little later than it does, and must not be told of in between.
LINGER_S = 300.0
MOST_ENDED = 100  # kept in one alert, which a long run or a storm may hold open for weeks
_BACKLOG_S = 120.0  # live, a finding is committed within some 35 s of its evidence


def track(state: State, news: News, settings: AlertSettings, now: float, *, first: bool = False) -> None:
    state.cursors.update(news.cursors)
    _learn_namespaces(state, news.jobs)
    for row in sorted(news.findings, key=lambda row: row["revision"]):
        known = state.findings.get(row["id"])
        if known and row["revision"] < known.revision:
            continue
        namespace = state.namespaces.get(_job_id(row["cluster"], row["run_id"]))
        finding = _finding(row, namespace or (known.finding.namespace if known else None))
        if known and (known.ended is None or finding.end or known.alert in state.alerts):
            ended = (known.ended or now) if finding.end else None
            state.findings[finding.id] = replace(
                known, finding=finding, revision=row["revision"], ended=ended
            )
        elif finding.end is None:
            backlog = not first and _is_backlog(row)
            wait_s = max(settings.group_wait_s, settings.backlog_wait_s if backlog else 0)
            state.findings[finding.id] = Tracked(finding, row["revision"], now + wait_s, forgettable=backlog)
    for job in news.jobs:
        if job["end"]:
            state.namespaces.pop(job["id"], None)


def forget_ended(state: State, now: float) -> None:
    """An alert keeps its first findings for its resolution, and of the rest only their count and cost."""
    kept: Counter[str | None] = Counter()
    for name, tracked in list(state.findings.items()):
        if not tracked.ended or now - tracked.ended < LINGER_S:
            continue
        if tracked.alert in state.alerts and kept[tracked.alert] < MOST_ENDED:
            kept[tracked.alert] += 1
            continue
        del state.findings[name]
        for key in {
            thread(receiver, tracked.alert or "") for receiver in tracked.receivers
        } & state.told.keys():
            told = state.told[key]
            cost = total([told.forgotten_cost, tracked.finding.lost_gpu_seconds])
            state.told[key] = replace(told, forgotten=told.forgotten + 1, forgotten_cost=cost)


def _learn_namespaces(state: State, jobs: list[dict[str, Any]]) -> None:
    """Findings do not say which namespace they are in. Their jobs do, and may be written later."""
    learnt = {job["id"]: job["namespace"] for job in jobs if job["namespace"]}
    state.namespaces.update(learnt)
    for name, tracked in state.findings.items() if learnt else ():
        finding = tracked.finding
        if not finding.namespace and (namespace := learnt.get(_job_id(finding.cluster, finding.run_id))):
            state.findings[name] = replace(tracked, finding=replace(finding, namespace=namespace))


def _job_id(cluster: str, run_id: str | None) -> str:
    return f"{cluster}/{run_id}"


def _is_backlog(row: Mapping[str, Any]) -> bool:
    """History that is played fast, or a spool that drains, may end the finding within moments."""
    return bool(row["detected"] and abs(row["revision"] / 1e6 - row["detected"].timestamp()) > _BACKLOG_S)


def _finding(row: Mapping[str, Any], namespace: str | None) -> Finding:
    copied = ("id", "kind", "cluster", "start", "end", "node", "gpu", "gpu_uuid", "job", "run_id", "user")
    return Finding(
        **{name: row[name] for name in copied},
        severity=row["severity"] if row["severity"] in RANK else "warning",
        summary=row["summary"] or "",
        action=row["action"] or "",
        place=place(row),
        namespace=namespace,
        nodes=tuple(members(row, "node")),
        gpus=tuple(members(row, "gpu")),
        jobs=tuple(members(row, "job")),
        lost_gpu_seconds=row["lost_gpu_seconds"],
        evidence=evidence_of(row),
        simulated=bool(row["simulated"]),
        runbook=row["runbook"] or runbook_of(row["kind"]),
    )
