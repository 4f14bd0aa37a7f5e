"""Which findings ask for an action, and what stands in its way. It does no I/O and reads no clock."""

from collections.abc import Collection
from typing import NamedTuple

from gpulens_alerts.actions.audit import Action, Step
from gpulens_alerts.actions.scheduler import Nodes
from gpulens_alerts.notification import Finding
from gpulens_alerts.routing import matches
from gpulens_alerts.state import RANK, digest
from gpulens_core.settings.actions import ActionSettings, SchedulerName
from gpulens_core.settings.alerts import Match


class Fault(NamedTuple):
    """An open finding of real hardware in this cluster."""

    finding: Finding
    due: float = 0  # one from old data may turn out to be over
    silenced_by: str | None = None


class Obstacle(NamedTuple):
    step: Step
    cause: str
    detail: str


def is_fault(finding: Finding, cluster: str) -> bool:
    """Alerting never sees what was imported or replayed."""
    is_real = finding.cluster == cluster and not finding.simulated
    return is_real and finding.kind == "hardware_fault" and finding.end is None and bool(finding.node)


def is_chosen(finding: Finding, settings: ActionSettings) -> bool:
    if finding.evidence.get("early_warning"):
        return settings.early_warnings
    xids = (finding.evidence.get("xid"), finding.evidence.get("latest_xid"))
    return RANK[finding.severity] >= RANK[settings.severity] or any(xid in settings.xids for xid in xids)


def action_for(finding: Finding, scheduler: SchedulerName) -> Action:
    """On the node with the fault, never on those that wait for it."""
    node = finding.node or ""
    name = digest(finding.cluster, finding.id, node, scheduler)[:12]
    return Action(name, finding.cluster, scheduler, node, finding.id, finding.summary)


def obstacle(
    fault: Fault, nodes: Nodes, also_out: Collection[str], settings: ActionSettings
) -> Obstacle | None:
    """`also_out` are nodes that count as out, though the scheduler does not show it."""
    finding = fault.finding
    if (node := nodes.get(finding.node or "")) is None:
        detail = "the scheduler has no node of exactly that name. Set agent.node to the scheduler's name"
        return Obstacle("refused", "unknown", detail)
    if node.withheld:
        why = f" ({node.mark[:200]})" if node.mark and node.mark_holds else ""
        return Obstacle("skipped", "withheld", f"it is out of service already{why}")
    if node.keeps_reason:
        return Obstacle("refused", "down", "it is down. It will be looked at again when it is back")
    if settings.exclude_nodes and matches(Match(nodes=settings.exclude_nodes), finding):
        return Obstacle("refused", "excluded", "it is in actions.exclude_nodes")
    if fault.silenced_by:
        return Obstacle("refused", "silenced", f"silence {fault.silenced_by} covers the finding")
    return _over_cap(node.name, nodes, also_out, settings.max_out_pct)


def _over_cap(name: str, nodes: Nodes, also_out: Collection[str], most_pct: float) -> Obstacle | None:
    # A scheduler that has not been told of any GPU has only nodes to count.
    counted = {each.name for each in nodes.values() if each.has_gpus} or {*nodes}
    counted |= {name}
    out = sum(nodes[each].unavailable or each in also_out or each == name for each in counted)
    if 100 * out <= most_pct * len(counted):
        return None
    share = f"{out:,} of {len(counted):,} GPU nodes would be out"
    return Obstacle("refused", "cap", f"{share}, over actions.max_out_pct ({most_pct:g}%)")
