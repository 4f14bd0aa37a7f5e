"""An incident as a row of `findings`."""

from typing import Any

import msgspec

from gpulens_core.findings import SEVERITIES, counted, runbook_of
from gpulens_core.text import printable
from gpulens_detectors.rule import Evidence
from gpulens_pipeline.causes import standing
from gpulens_pipeline.incidents import Incident, Span
from gpulens_pipeline.verdicts import Verdict

# These count the same waiting as the rest of an incident's effects do, from the other side.
_SEEN_BY_THE_GANG = ("straggler", "hang")


def finding_row(incident: Incident) -> dict[str, Any]:
    layers = incident.layers()
    main, *effects = sorted(
        (span for span in layers if span.lead.role != "aside"), key=lambda span: standing(span.lead)
    )
    asides = [span for span in layers if span.lead.role == "aside"]
    lead, told = main.lead, [main, *effects]
    lost_s, waited_s = _costs(main, [*effects, *asides])
    evidence, remarks, action = _story(main, [*effects, *asides])
    if waited_s >= 1:
        evidence["waiting_gpu_seconds"] = round(waited_s)
    detail = "; ".join([lead.detail + _whose_figures(main), *remarks])
    one_gpu = lead.per_gpu or len(main.gpus) == 1
    return {
        **{name: getattr(lead, name) for name in ("kind", "cluster", "node", "simulated")},
        **{name: getattr(lead, name) if one_gpu else None for name in ("gpu", "gpu_uuid")},
        **{name: getattr(main.owner, name) for name in ("job", "run_id", "user")},
        "id": incident.id,
        "severity": SEVERITIES[max(span.level for span in told) - 1],
        "start": min(span.start_us for span in told),
        "end": None if incident.is_open else max(span.until_us for span in told),
        "detected": (main.opened_ms or lead.opened_ms) * 1000,
        "summary": printable(f"{lead.headline} on {_place(main)}{_owned_by(main)}: {detail}."),
        "evidence": msgspec.json.encode(evidence).decode(),
        "lost_gpu_seconds": None if lost_s is None else round(lost_s, 1),
        "action": printable(action),
        "runbook": runbook_of(lead.kind),
        **{name: sorted(getattr(main, name)) for name in ("nodes", "gpus", "gpu_uuids", "jobs")},
    }


def _costs(main: Span, others: list[Span]) -> tuple[float | None, float]:
    """All that the incident has cost, and the part that GPUs lost by waiting for those at fault."""
    if all(span.lost_s is None for span in (main, *others)):
        return None, 0
    effects = [span for span in (main, *others) if span.lead.role in ("effect", "aside")]
    gang = [span for span in effects if span.lead.kind in _SEEN_BY_THE_GANG]
    alone_s = sum(span.lost_s or 0 for span in effects if span.lead.kind not in _SEEN_BY_THE_GANG)
    indirect_s = max(sum(span.lost_s or 0 for span in gang), alone_s)
    if main.lead.role == "effect":
        return indirect_s, sum(span.waited_s for span in gang)
    return (main.lost_s or 0) + indirect_s, indirect_s


def _story(main: Span, others: list[Span]) -> tuple[Evidence, list[str], str]:
    """The lead's evidence and action, with what the rest of the incident adds to them and to its summary."""
    evidence, remarks, action = dict(main.lead.evidence), [], main.lead.action
    hung = next((span.lead for span in others if span.lead.kind == "hang"), None)
    waiting = [span.lead.evidence["waiting_gpus"] for span in others if span.waited_s >= 1]
    if hung:
        evidence["waiting_gpus"] = hung.evidence["spinning_gpus"]
        remarks.append(f"the job hangs, with {counted(evidence['waiting_gpus'], 'GPU')} waiting")
        action += " Restart the job from its last checkpoint if it does not move again."
    elif waiting and "waiting_gpus" not in evidence:
        evidence["waiting_gpus"] = round(max(waiting))
        remarks.append(f"it holds {counted(evidence['waiting_gpus'], 'other GPU')} of the job back")
    suspect = next((span.lead for span in others if "load_bytes" in span.lead.evidence), None)
    own_fault = max(evidence.get("at_limit_pct", 0), evidence.get("own_link_pct", 0)) >= 50
    if suspect and "competing_job" not in evidence:
        job = suspect.evidence.get("competing_job")
        evidence |= {"competing_node": suspect.node} | ({"competing_job": job} if job else {})
        who = f"{f'job {job}' if job else 'a job'} on {suspect.node}"
        remarks.append(f"the likely cause is {who}, whose traffic rose at that time")
        action = f"Pause or limit {who}, and see whether that ends it. Otherwise: {action}"
    elif main.lead.kind.endswith("_contention") and "competing_job" not in evidence and not own_fault:
        evidence["cause_known"] = False
        remarks.append("no competing job was seen")
    return evidence, remarks, action


def _place(span: Span) -> str:
    lead, gpus = span.lead, sorted(span.gpus)
    if len(span.nodes) > 1:
        return f"{lead.node} and {counted(len(span.nodes) - 1, 'other node')}"
    if len(gpus) > 2 and gpus[-1] - gpus[0] == len(gpus) - 1:
        return f"{lead.node}, GPUs {gpus[0]}-{gpus[-1]}"
    if len(gpus) > 1:
        return f"{lead.node}, GPUs {', '.join(map(str, gpus))}"
    name = gpus[0] if gpus else lead.pci_bus_id or lead.gpu_uuid
    return lead.node if name is None else f"{lead.node}, GPU {name}"


def _whose_figures(span: Span) -> str:
    lead = span.lead
    if not lead.per_gpu or lead.gpu is None or "idle_node" in lead.evidence:
        return ""
    if len(span.nodes) > 1:
        return f" (figures for {lead.node}, GPU {lead.gpu})"
    return f" (figures for GPU {lead.gpu})" if len(span.gpus) > 1 else ""


def _owned_by(span: Span) -> str:
    owner: Verdict = span.owner
    if owner.job is None:
        return ""
    others = f" and {counted(len(span.jobs) - 1, 'other job')}" if len(span.jobs) > 1 else ""
    return f" (job {owner.job}{f' of {owner.user}' if owner.user else ''}{others})"
